//! Calls as the executor makes them, and what they must give.

use fastrand::Rng;
use unisono_core::{Channel, ContextRank, Envelope, Key, Kind, Op, Piece, Scalar, Signature, Snag};
use unisono_offload::aggregate::Member;

#[derive(Clone, Copy)]
pub struct Call {
    pub sequence: u32,
    pub kind: Kind,
    pub op: Op,
    pub root: u32,
    /// Of `f32`, in all and in a fragment.
    pub count: usize,
    pub fragment: usize,
}

impl Call {
    pub fn sum(sequence: u32, count: usize, fragment: usize) -> Self {
        Self { sequence, kind: Kind::Allreduce, op: Op::Sum, root: 0, count, fragment }
    }

    pub fn draw(rng: &mut Rng, sequence: u32, members: u32) -> Self {
        let kind = [Kind::Allreduce, Kind::Allreduce, Kind::Reduce, Kind::Barrier][rng.usize(..4)];
        let count = if kind == Kind::Barrier { 0 } else { rng.usize(..14) };
        let op = if rng.bool() { Op::Sum } else { Op::Avg };
        Self { sequence, kind, op, root: rng.u32(..members), count, fragment: rng.usize(6..20) }
    }

    pub fn envelope(&self) -> Envelope {
        let reduction = self.kind.reduces().then_some((Scalar::F32, self.op));
        Envelope {
            key: Key { channel: Channel(7), sequence: self.sequence, ..Key::default() },
            signature: Signature::new(self.kind, self.root as u16, reduction),
            bytes: 4 * self.count as u64,
        }
    }

    pub fn fragments(&self) -> usize {
        self.count.div_ceil(self.fragment).max(1)
    }

    fn piece(&self, fragment: usize) -> (Piece, std::ops::Range<usize>) {
        let place = 4 * fragment * self.fragment..4 * self.count.min((fragment + 1) * self.fragment);
        let (envelope, root, is_last) =
            (self.envelope(), ContextRank(self.root), fragment + 1 == self.fragments());
        (Piece { envelope, root, fragment: fragment as u64, len: place.len(), is_last }, place)
    }

    /// Of such different sizes that their sum depends on its order.
    fn input(&self, rank: usize) -> Vec<f32> {
        let mut rng = Rng::with_seed(u64::from(self.sequence) << 8 | rank as u64);
        (0..self.count).map(|_| (rng.f32() - 0.5) * (1 << rng.u32(..24)) as f32).collect()
    }
}

/// Which aggregator is above which, and above each member.
pub struct Shape<'a> {
    pub parents: &'a [Option<usize>],
    pub nearest: &'a [usize],
}

impl Shape<'_> {
    /// The first member below an aggregator, and its sum: of its children, in the order of their first members.
    fn sum(&self, aggregator: usize, inputs: &[Vec<f32>]) -> Option<(usize, Vec<f32>)> {
        let ranks = (0..inputs.len()).filter(|&rank| self.nearest[rank] == aggregator);
        let below = (0..self.parents.len()).filter(|&other| self.parents[other] == Some(aggregator));
        let mut children: Vec<_> = ranks
            .map(|rank| (rank, inputs[rank].clone()))
            .chain(below.filter_map(|other| self.sum(other, inputs)))
            .collect();
        children.sort_by_key(|(first, _)| *first);
        children.into_iter().reduce(|(first, mut sum), (_, next)| {
            sum.iter_mut().zip(next).for_each(|(sum, next)| *sum += next);
            (first, sum)
        })
    }

    /// Each member's part in a call. The first aggregator is the top.
    pub fn parts(&self, call: Call) -> impl Iterator<Item = Progress> {
        let inputs: Vec<_> = (0..self.nearest.len()).map(|rank| call.input(rank)).collect();
        let divisor = if call.op == Op::Avg { inputs.len() as f32 } else { 1.0 };
        let result: Vec<_> = self.sum(0, &inputs).unwrap().1.into_iter().map(|sum| sum / divisor).collect();
        (0..).zip(inputs).map(move |(rank, input)| {
            let taken = if call.kind == Kind::Reduce && rank != call.root { call.fragments() } else { 0 };
            Progress {
                call,
                input,
                result: result.clone(),
                given: 0,
                taken,
                held_at: None,
                is_finished: false,
            }
        })
    }
}

/// How far one member has come in a call.
pub struct Progress {
    pub call: Call,
    input: Vec<f32>,
    result: Vec<f32>,
    pub given: usize,
    taken: usize,
    /// The fragment that it does not give until its other calls have finished.
    pub held_at: Option<usize>,
    is_finished: bool,
}

impl Progress {
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn take_nothing(&mut self) {
        self.taken = self.call.fragments();
    }

    /// Takes each call as far as it goes. A wrong result is a panic.
    pub fn advance(calls: &mut [Self], member: &mut Member) -> Result<(), Snag> {
        for _ in 0..2 {
            let is_alone = calls.iter().filter(|call| !call.is_finished).count() == 1;
            for progress in calls.iter_mut().filter(|call| !call.is_finished) {
                progress.held_at.take_if(|_| is_alone);
                progress.turn(member)?;
            }
        }
        Ok(())
    }

    fn turn(&mut self, member: &mut Member) -> Result<(), Snag> {
        let fragments = self.call.fragments();
        while self.taken < self.given {
            let (piece, place) = self.call.piece(self.taken);
            let mut check = |result: &[u8]| {
                assert!(*result == bytemuck::cast_slice(&self.result)[place.clone()], "a wrong result");
                Ok(())
            };
            if !member.take(&piece, &mut check)? {
                break;
            }
            self.taken += 1;
        }
        while self.given < self.held_at.unwrap_or(fragments) {
            let (piece, place) = self.call.piece(self.given);
            let mut fill = |into: &mut [u8]| {
                into.copy_from_slice(&bytemuck::cast_slice(&self.input)[place.clone()]);
                Ok(())
            };
            if !member.give(&piece, &mut fill)? {
                break;
            }
            self.given += 1;
        }
        self.is_finished =
            self.given.min(self.taken) == fragments && member.finish(&self.call.envelope().key)?;
        Ok(())
    }
}
