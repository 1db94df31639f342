//! What collectives on a symmetric heap must do, on any transport. All members call each function.

use unisono::{Collective, Kind, Medium, Op, Team, Window};

/// Elements that a buffer may lie further into its block on one member than on another.
const SLACK: usize = 9;
const UNTOUCHED: u32 = 0xdead_beef;

pub const KINDS: [Kind; 7] = [
    Kind::Broadcast,
    Kind::Allgather,
    Kind::Allgatherv,
    Kind::Alltoall,
    Kind::Allreduce,
    Kind::Scan,
    Kind::Exscan,
];

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    /// Elements in a block. An allgatherv's blocks have about so many.
    pub count: usize,
    /// Decides the root, the values, where each member's buffers lie, and which members work in place.
    pub seed: u32,
}

impl Case {
    fn draw(self, rank: u32, index: usize) -> u32 {
        unisono_core::Channel(self.seed.into()).derive(rank.into()).derive(index as u64).0 as u32
    }

    fn count_of(self, rank: u32) -> usize {
        match self.kind {
            Kind::Allgatherv if self.draw(rank, 0).is_multiple_of(4) => 0,
            Kind::Allgatherv => self.count + self.draw(rank, 1) as usize % self.count,
            _ => self.count,
        }
    }

    fn source(self, rank: u32, size: u32) -> Vec<u32> {
        let len = if self.kind == Kind::Alltoall { self.count * size as usize } else { self.count_of(rank) };
        (0..len).map(|index| self.draw(rank, index)).collect()
    }

    /// `None` where the destination is to be left alone.
    fn result(self, me: u32, size: u32) -> Option<Vec<u32>> {
        let sources = (0..size).map(|rank| self.source(rank, size));
        let add =
            |sums: Vec<u32>, more: Vec<u32>| sums.iter().zip(more).map(|(a, b)| a.wrapping_add(b)).collect();
        match self.kind {
            Kind::Broadcast => Some(self.source(self.seed % size, size)),
            Kind::Alltoall => {
                Some(sources.flat_map(|all| all[me as usize * self.count..][..self.count].to_vec()).collect())
            }
            Kind::Allreduce => sources.reduce(add),
            Kind::Scan => sources.take(me as usize + 1).reduce(add),
            Kind::Exscan => sources.take(me as usize).reduce(add),
            _ => Some(sources.flatten().collect()),
        }
    }

    /// Runs it on two blocks of a heap, and checks every element of the destination's block.
    fn check(self, team: &Team, [sources, destinations]: &mut [Window<u32>; 2]) {
        let (me, size) = (team.rank(), team.size());
        let [from, into] = [2, 3].map(|which| self.draw(me, which) as usize % SLACK);
        let (source, result) = (self.source(me, size), self.result(me, size));
        let counts: Vec<_> = (0..size).map(|rank| self.count_of(rank)).collect();
        let len = result.as_ref().map_or(self.count, Vec::len);
        let in_place = match self.kind {
            Kind::Broadcast => me == self.seed % size,
            kind => kind != Kind::Alltoall && self.draw(me, 4).is_multiple_of(3),
        };
        let mut expected = vec![UNTOUCHED; len + 2 * SLACK];
        if in_place {
            let own = if self.kind.has_wide_destination() { counts[..me as usize].iter().sum() } else { 0 };
            expected[into + own..][..source.len()].copy_from_slice(&source);
        }
        destinations.put(me, 0, &expected).unwrap();
        sources.put(me, from, &source).unwrap();

        let read = sources.source(from..from + source.len()).unwrap();
        let written = destinations.destination(into..into + len).unwrap();
        let collective = match (self.kind, in_place) {
            (Kind::Broadcast, _) => Collective::broadcast(written, self.seed % size),
            (Kind::Allgather, false) => Collective::allgather(read, written),
            (Kind::Allgather, true) => Collective::allgather_in_place(written),
            (Kind::Allgatherv, false) => {
                Collective::allgatherv(read, written.with_blocks(&counts, None).unwrap())
            }
            (Kind::Allgatherv, true) => {
                Collective::allgatherv_in_place(written.with_blocks(&counts, None).unwrap())
            }
            (Kind::Allreduce, false) => Collective::allreduce(read, written, Op::Sum),
            (Kind::Allreduce, true) => Collective::allreduce_in_place(written, Op::Sum),
            (Kind::Scan, false) => Collective::scan(read, written, Op::Sum),
            (Kind::Scan, true) => Collective::scan_in_place(written, Op::Sum),
            (Kind::Exscan, false) => Collective::exscan(read, written, Op::Sum),
            (Kind::Exscan, true) => Collective::exscan_in_place(written, Op::Sum),
            _ => Collective::alltoall(read, written),
        };
        team.run_symmetric(collective).unwrap();

        result.into_iter().for_each(|result| expected[into..][..len].copy_from_slice(&result));
        let mut seen = vec![0; expected.len()];
        destinations.get(me, 0, &mut seen).unwrap();
        assert!(seen == expected, "{self:?} on rank {me} of {size}");
    }
}

/// Runs the cases back to back, with nothing between them that would keep the members in step.
pub fn conform(team: &Team, cases: &[Case]) {
    let longest = cases.iter().map(|case| case.count).max().unwrap();
    let len = 2 * longest * team.size() as usize + 2 * SLACK;
    let heap = team.heap(2 * size_of::<u32>() * len + 4096, Medium::Host).unwrap();
    let mut blocks = [(); 2].map(|()| heap.allocate(len).unwrap().unwrap());
    cases.iter().for_each(|case| case.check(team, &mut blocks));
    blocks.into_iter().for_each(|block| block.close().unwrap());
    heap.close().unwrap();
}

/// Each kind at each count, with so many seeds.
pub fn cases(kinds: &[Kind], counts: &[usize], seeds: u32) -> Vec<Case> {
    let each = kinds.iter().flat_map(|&kind| counts.iter().map(move |&count| (kind, count)));
    (0..)
        .zip(each.flat_map(|pair| (0..seeds).map(move |_| pair)))
        .map(|(seed, (kind, count))| Case { kind, count, seed })
        .collect()
}
