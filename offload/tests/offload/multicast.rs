//! The multicast protocol, with programs that make calls, on a simulated clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use unisono_core::{Channel, ContextRank, Datagrams, Envelope, Key, Kind, Piece, RankMap, Signature, Snag};
use unisono_offload::multicast::{Charter, Member};
use unisono_offload::seal::Secret;
use unisono_offload::station::{Group, Tenant};
use unisono_offload::stream::{Counts, sooner};

use crate::network::{Endpoint, Network, Weather};

const KIB: usize = 1 << 10;

/// A broadcast, or without a root an allgather.
#[derive(Clone, Copy)]
struct Call {
    key: Key,
    root: Option<usize>,
    bytes: usize,
    fragment_bytes: usize,
}

impl Call {
    fn new(sequence: u32, root: Option<usize>, bytes: usize, fragment_bytes: usize) -> Self {
        Self { key: Key { channel: Channel(5), sequence, ..Key::default() }, root, bytes, fragment_bytes }
    }

    fn piece(&self, fragment: usize) -> Option<Piece> {
        let (start, root) = (fragment * self.fragment_bytes, self.root.unwrap_or(0));
        let kind = if self.root.is_some() { Kind::Broadcast } else { Kind::Allgather };
        let signature = Signature::new(kind, root as u16, None);
        (start < self.bytes.max(1)).then(|| Piece {
            envelope: Envelope { key: self.key, signature, bytes: self.bytes as u64 },
            root: ContextRank(root as u32),
            fragment: fragment as u64,
            len: self.fragment_bytes.min(self.bytes - start),
            is_last: start + self.fragment_bytes >= self.bytes,
        })
    }
}

fn contents(origin: usize, piece: &Piece) -> Vec<u8> {
    let mut bytes = vec![0; piece.len];
    let seed = u64::from(piece.envelope.key.sequence) << 32 | piece.fragment << 8 | origin as u64;
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// One member's progress in a call.
struct Task {
    call: Call,
    /// By origin, the next fragment.
    fragments: Vec<(usize, usize)>,
    /// It is held back until this time, and until all tasks before it in the list have ended.
    not_before: Instant,
    follows: bool,
}

struct Rank {
    me: usize,
    wire: Endpoint,
    member: Member,
    tasks: Vec<Task>,
    /// Nothing of it runs before this.
    stopped_until: Instant,
    /// It drops its conduit after its last call.
    leaves: bool,
    due: Option<Instant>,
    counts: Counts,
    most_unread: usize,
}

impl Rank {
    fn turn(&mut self, now: Instant) -> Result<(), Snag> {
        if now < self.stopped_until {
            self.due = Some(self.stopped_until);
            return Ok(());
        }
        let arrivals = self.wire.receive(&mut |from, packet| {
            if !self.member.receive(from, packet, now) {
                self.counts.ignored.add(packet.len());
            }
        });
        if arrivals == 0 && self.due.is_none_or(|due| now < due) {
            return Ok(());
        }
        self.most_unread = self.most_unread.max(self.member.unread_bytes());
        self.member.flush(&mut self.wire, now, &mut self.counts);
        let has_moved = self.work(now)?;
        if self.tasks.is_empty() && std::mem::take(&mut self.leaves) {
            self.member.close(now);
        }
        let starts = self.tasks.iter().map(|task| task.not_before).filter(|&start| start > now);
        let program = starts.chain(has_moved.then_some(now)).min();
        self.due = sooner(self.member.flush(&mut self.wire, now, &mut self.counts), program);
        Ok(())
    }

    /// Gives or takes one fragment of each message that is under way. True if it could.
    fn work(&mut self, now: Instant) -> Result<bool, Snag> {
        let (mut has_moved, mut taken) = (false, Vec::new());
        for (place, Task { call, fragments, not_before, follows }) in self.tasks.iter_mut().enumerate() {
            if now < *not_before || (*follows && place > 0) {
                continue;
            }
            for (origin, fragment) in fragments.iter_mut() {
                let piece = call.piece(*fragment).unwrap();
                if *origin == self.me && self.member.has_room(&piece.envelope, now)? {
                    self.member.give(&piece.envelope, &contents(*origin, &piece));
                } else if *origin != self.me
                    && self.member.take(ContextRank(*origin as u32), &piece, &mut taken, now)?
                {
                    assert!(taken == contents(*origin, &piece), "rank {} took wrong bytes", self.me);
                } else {
                    continue;
                }
                (*fragment, has_moved) = (*fragment + 1, true);
            }
            fragments.retain(|&(_, fragment)| call.piece(fragment).is_some());
        }
        let ended = self.tasks.extract_if(.., |task| task.fragments.is_empty());
        ended.for_each(|task| self.member.finish(&task.call.key));
        Ok(has_moved)
    }
}

struct Party {
    network: Network,
    charter: Charter,
    group: Arc<Group>,
    ranks: Vec<Rank>,
}

impl Party {
    fn new(size: usize, weather: Weather, seed: u64, [backlog_bytes, unread_bytes]: [usize; 2]) -> Self {
        let network = Network::new(weather, seed);
        let mut wires: Vec<_> = (0..size).map(|_| network.endpoint()).collect();
        let addresses: Vec<_> = wires.iter_mut().map(|wire| wire.join(1).unwrap()).collect();
        let group = Arc::new(Group { number: 1, address: addresses[0], members: size });
        let charter = Charter {
            conduit: 9,
            secret: Secret(bytemuck::cast([seed, 0])),
            members: RankMap::whole(size as u32),
            addresses: wires.iter().map(Endpoint::address).collect(),
            longest: weather.longest,
            depth: weather.depth,
            backlog_bytes,
            unread_bytes,
        };
        let rank = |(me, wire)| Rank {
            me,
            wire,
            member: Member::new(charter.clone(), me, group.clone()),
            tasks: Vec::new(),
            stopped_until: network.now(),
            leaves: false,
            due: None,
            counts: Counts::default(),
            most_unread: 0,
        };
        let ranks = wires.into_iter().enumerate().map(rank).collect();
        Self { network, charter, group, ranks }
    }

    fn roomy(size: usize, weather: Weather) -> Self {
        Self::new(size, weather, 0, [1024 * KIB, 4096 * KIB])
    }

    fn begin(&mut self, rank: usize, call: Call) -> &mut Task {
        let origins = call.root.map_or(0..self.ranks.len(), |root| root..root + 1);
        let (rank, now) = (&mut self.ranks[rank], self.network.now());
        rank.due = Some(now);
        let fragments = origins.map(|origin| (origin, 0)).collect();
        rank.tasks.push(Task { call, fragments, not_before: now, follows: false });
        rank.tasks.last_mut().unwrap()
    }

    fn begin_on_all(&mut self, call: Call) {
        (0..self.ranks.len()).for_each(|rank| _ = self.begin(rank, call));
    }

    /// Runs until the network is silent and no timer is left, and returns how long the calls took.
    fn run(&mut self) -> Result<Duration, Snag> {
        let (start, mut time) = (self.network.now(), None);
        loop {
            let now = self.network.now();
            assert!(now - start < Duration::from_secs(300), "it does not end");
            self.ranks.iter_mut().try_for_each(|rank| rank.turn(now))?;
            if self.ranks.iter().all(|rank| rank.tasks.is_empty()) {
                time.get_or_insert(now - start);
            }
            if !self.network.advance(self.ranks.iter().filter_map(|rank| rank.due).min()) {
                assert!(self.ranks.iter().all(|rank| rank.member.is_settled()), "a stream has stalled");
                return Ok(time.expect("a call has stalled"));
            }
        }
    }

    /// Another party's first member sends its own version of a call to this one's group.
    fn add_stranger(&self, conduit: u64, call: &Call) {
        let charter = Charter { conduit, secret: Secret([0xff; 16]), ..self.charter.clone() };
        let (mut stranger, piece) = (Member::new(charter, 0, self.group.clone()), call.piece(0).unwrap());
        stranger.give(&piece.envelope, &vec![0; piece.len]);
        stranger.flush(&mut self.network.endpoint(), self.network.now(), &mut Counts::default());
    }
}

fn run_seed(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    // Most runs are small, so that there can be many.
    let (size, longest) = (rng.usize(2..=8).min(rng.usize(2..=8)), 1 << rng.usize(4..10));
    let limits = [[1, 400][rng.usize(..2)], [0, 500, 64 * KIB][rng.usize(..3)]];
    let mut party = Party::new(size, Weather::draw(rng), seed, limits);
    let draw_call = |later| {
        let root = (rng.usize(..size + 1) > 0).then(|| rng.usize(..size));
        // The calls' numbers wrap.
        Call::new(u32::MAX.wrapping_add(later), root, rng.usize(..longest), 100 << rng.usize(..2))
    };
    let calls: Vec<_> = (0..1 + seed as u32 % 3).map(draw_call).collect();
    if rng.usize(..8) == 0 {
        party.add_stranger(rng.u64(8..=9), &calls[0]);
    }
    // Ranks that hold calls back agree on which come first, as a correct program does.
    let mut order = calls.clone();
    rng.shuffle(&mut order);
    for rank in 0..size {
        let (mut mine, follows) = (order.clone(), rng.usize(..4) == 0);
        if !follows {
            rng.shuffle(&mut mine);
        }
        let mut delay = || Duration::from_micros([0, 0, 0, 0, 0, 30, 700, 5000][rng.usize(..8)]);
        for call in mine {
            let task = party.begin(rank, call);
            (task.follows, task.not_before) = (follows, task.not_before + delay());
        }
        party.ranks[rank].stopped_until += delay();
        party.ranks[rank].leaves = rng.usize(..8) == 0;
    }
    party.run().unwrap();
}

#[test]
fn a_hundred_thousand_seeded_runs_deliver_exact_bytes_and_fall_silent() {
    for seed in 0..100_000 {
        assert!(std::panic::catch_unwind(|| run_seed(seed)).is_ok(), "with seed {seed}");
    }
}

#[test]
fn a_giver_sends_little_more_than_its_payload() {
    let shaped = Some((Duration::from_nanos(80), Duration::from_millis(50)));
    for (longest, depth) in [(1472, 2700), (1472, 140), (4096, 512)] {
        for (root, shaping) in [(Some(0), None), (Some(0), shaped), (None, None), (None, shaped)] {
            // The network shows a sender its own multicast too.
            let mut party = Party::roomy(8, Weather { longest, depth: 2 * depth, shaping, ..Weather::FAIR });
            for rank in &mut party.ranks {
                rank.member =
                    Member::new(Charter { depth, ..party.charter.clone() }, rank.me, party.group.clone());
            }
            party.begin_on_all(Call::new(0, root, 256 * KIB, 64 * KIB));
            party.run().unwrap();
            let most = (0..8).map(|rank| party.network.sent_bytes(rank)).max().unwrap();
            let (ratio, counts) = (most as f64 / (256 * KIB) as f64, party.ranks[0].counts);
            assert!(ratio <= 1.15, "{ratio} with {longest}, {depth}, {root:?}, {shaping:?}: {counts:?}");
        }
    }
}

#[test]
fn a_long_message_that_is_held_back_fills_no_memory_and_holds_up_no_other() {
    for loss in [0, 10] {
        let weather = Weather { loss, depth: 32, ..Weather::FAIR };
        let mut party = Party::new(3, weather, 0, [16 * KIB, 64 * KIB]);
        let [long, short] = [(0, 4096), (1, 256)].map(|(at, kib)| Call::new(at, Some(0), kib * KIB, 8 * KIB));
        party.begin(0, long);
        party.begin(0, short).not_before += Duration::from_secs(2);
        party.begin(1, long);
        party.begin(1, short);
        party.begin(2, short);
        party.begin(2, long).follows = true;
        party.run().unwrap();
        let unread = party.ranks[2].most_unread;
        assert!((64 * KIB..256 * KIB).contains(&unread), "it kept {unread} bytes");
    }
}

#[test]
fn many_empty_messages_fill_no_memory_either() {
    let mut party = Party::new(2, Weather { depth: 32, ..Weather::FAIR }, 0, [16 * KIB, 4 * KIB]);
    for call in (0..500).map(|sequence| Call::new(sequence, Some(0), 0, 1)) {
        party.begin(0, call).follows = true;
        party.begin(1, call).not_before += Duration::from_secs(1);
    }
    party.run().unwrap();
    assert!(party.ranks[1].most_unread < 16 * KIB);
}

#[test]
fn packets_of_another_job_or_an_earlier_conduit_are_ignored() {
    let (mut party, call) = (Party::roomy(3, Weather::FAIR), Call::new(0, Some(0), 100, 100));
    [8, 9].into_iter().for_each(|conduit| party.add_stranger(conduit, &call));
    party.begin_on_all(call);
    party.run().unwrap();
    assert_eq!(party.ranks[1].counts.ignored.packets, 2);
}

#[test]
fn a_member_that_multicast_stops_reaching_is_served_by_repairs() {
    let mut party = Party::roomy(4, Weather { deaf: Some((2, 0)), ..Weather::FAIR });
    party.begin_on_all(Call::new(0, None, 300 * KIB, 64 * KIB));
    party.run().unwrap();
    assert!(party.ranks[0].counts.repairs.bytes >= 300 * KIB as u64);
}

#[test]
fn members_that_disagree_on_a_length_or_a_root_are_told() {
    let given = Call::new(0, Some(0), 100, 100);
    for expected in
        [Call { bytes: 99, ..given }, Call { fragment_bytes: 50, ..given }, Call { root: Some(2), ..given }]
    {
        let mut party = Party::roomy(3, Weather::FAIR);
        party.begin(0, given);
        party.begin(1, expected);
        assert_eq!(party.run(), Err(Snag::Mismatch(ContextRank(0), given.piece(0).unwrap().envelope)));
    }
}
