//! Real engines in one thread, on a simulated network, device and clock. A seed decides all that varies.

mod device;
mod network;
mod nodes;
mod offloads;
mod roll_calls;
mod switch;

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use unisono_core::{
    Bootstrap, Call, Channel, ContextRank, Data, Datatype, ErrorKind, Kind, MemoryKind, RankMap, Result,
    Scalar, Settings, TeamRank,
};

use crate::directory::Directory;
use crate::engine::{Engine, TeamState};
use device::Device;
use network::{FRAGMENT_BYTES, Network, Port};

const KINDS: [Kind; 4] = [Kind::Allreduce, Kind::Allgather, Kind::Broadcast, Kind::Gather];
const SHORT: usize = 3;
/// Enough fragments that senders need credit, and a ragged last one.
const LONG: usize = 90 * FRAGMENT_BYTES / size_of::<u32>() + 5;

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn fork(&mut self) -> Self {
        Self(self.below(usize::MAX) as u64)
    }
}

/// Microseconds. It is atomic only because an engine's clock must be `Send`.
#[derive(Clone, Default)]
struct Time(Arc<AtomicU64>);

impl Time {
    fn now(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }
}

/// A job in which every rank says what this one does.
struct Echo {
    rank: ContextRank,
    size: u32,
}

impl Bootstrap for Echo {
    fn rank(&self) -> ContextRank {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        Ok(mine.repeat(self.size as usize))
    }
}

struct Job {
    ranks: Vec<(Engine<Port, Device>, TeamState)>,
    network: Rc<RefCell<Network>>,
    busy_polls: Rc<Cell<usize>>,
    time: Time,
    dice: Dice,
    /// A bit for each rank that says that its buffers are on a device.
    on_device: usize,
}

impl Job {
    fn new(size: u32, route: &str, seed: u64) -> Self {
        Self::on(Network::default(), size, route, seed)
    }

    fn on(network: Network, size: u32, route: &str, seed: u64) -> Self {
        let (network, (ranks, busy_polls, time)) = (Rc::new(RefCell::new(network)), Default::default());
        let mut job = Self { ranks, network, busy_polls, time, dice: Dice(seed), on_device: 0 };
        for rank in (0..size).map(ContextRank) {
            let mut settings = Settings::default();
            settings.set("UNISONO_ROUTE", route).unwrap();
            let (directory, _) = Directory::exchange(&mut Echo { rank, size }, &settings, ()).unwrap();
            let (network, time) = (job.network.clone(), job.time.clone());
            let port = Port { me: rank, network, time: time.clone(), dice: job.dice.fork() };
            let device = Device::new(job.dice.fork(), job.busy_polls.clone());
            let engine = Engine::new(port, device, Box::new(move || time.now()), directory, settings);
            let world = engine.make_team("world".into(), RankMap::whole(size), Channel::default()).unwrap();
            job.ranks.push((engine, world));
        }
        job
    }

    /// Makes one call on every living rank, and returns their destinations. The ranks take turns at random,
    /// and all must end within a second.
    fn run(&mut self, kind: Kind, count: usize, root: usize) -> Vec<Result<Vec<u32>>> {
        let (size, dead) = (self.ranks.len(), self.network.borrow().dead.map(ContextRank::index));
        let [sources, destinations] = widths(kind, size);
        let mut buffers = Vec::from_iter((0..size).map(|rank| match kind {
            Kind::Broadcast if rank == root => [Vec::new(), input(rank, count)],
            _ => [input(rank, sources * count), vec![0; destinations * count]],
        }));
        let data = |buffer: &mut Vec<u32>, rank: usize| Data {
            memory: if self.on_device >> rank & 1 == 1 { MemoryKind::Cuda } else { MemoryKind::Host },
            ..Data::new(buffer.as_mut_ptr().cast(), Datatype::Scalar(Scalar::U32), buffer.len())
        };
        let calls = Vec::from_iter(buffers.iter_mut().enumerate().map(|(rank, [source, destination])| {
            Call { root: root as u64, ..Call::new(kind, data(source, rank), data(destination, rank)) }
        }));
        let mut places = Vec::from_iter((0..size).map(|_| MaybeUninit::uninit()));
        let (mut tasks, mut outcomes) = (vec![None; size], vec![None; size]);
        let mut unused_places = Vec::from_iter(places.iter_mut().map(Some));
        let (deadline, mut idle_turns) = (self.time.now() + Duration::from_secs(1), 0);
        while (0..size).any(|rank| outcomes[rank].is_none() && Some(rank) != dead) {
            assert!(self.time.now() < deadline, "{kind} of {count} at {size} ranks hangs");
            // Time speeds up while nothing moves, so that a long wait takes few turns.
            self.time.0.fetch_add(1 + idle_turns / 16, Relaxed);
            idle_turns += 1;
            let rank = self.dice.below(size);
            let (engine, world) = &mut self.ranks[rank];
            if Some(rank) == dead {
                continue;
            }
            // SAFETY: the team, call, buffers and task stay in place until the task has ended.
            unsafe {
                if let Some(place) = unused_places[rank].take() {
                    let task = engine.prepare(world, &calls[rank], place).unwrap();
                    let (started, task) = (engine.start(task, 0), NonNull::from(task));
                    tasks[rank] = Some(task);
                    match started {
                        Poll::Ready(outcome) => outcomes[rank] = Some(outcome),
                        Poll::Pending => engine.enqueue(task, None, None),
                    }
                } else if engine.progress(0) {
                    idle_turns = 0;
                    outcomes[rank] = tasks[rank].and_then(|task| engine.collect(task));
                }
            }
        }
        // SAFETY: each task has ended, and is not used again.
        tasks.into_iter().flatten().for_each(|task| unsafe { task.drop_in_place() });
        let results = outcomes.into_iter().zip(buffers);
        results.filter_map(|(outcome, [_, destination])| Some(outcome?.map(|()| destination))).collect()
    }

    /// Makes a call, checks its results, and returns its description. `setting` tells a failure apart.
    fn assert_results(&mut self, kind: Kind, count: usize, root: usize, setting: &str) -> String {
        let size = self.ranks.len();
        let case = format!("{kind} of {count} at {size} ranks {setting}");
        for (rank, result) in self.run(kind, count, root).into_iter().enumerate() {
            let result = result.unwrap_or_else(|error| panic!("{case}: {error}"));
            let is_right =
                !kind.has_destination(rank == root) || result == expected(kind, count, root, size, rank);
            assert!(is_right, "{case}: rank {rank} is wrong");
        }
        case
    }

    /// Also checks what the call leaves behind.
    fn assert_right(&mut self, kind: Kind, count: usize, root: usize, setting: &str) {
        let case = self.assert_results(kind, count, root, setting);
        assert!(self.network.borrow().is_drained(), "{case}: a piece was never released");
        assert!(
            self.busy_polls.take() > 0 || count == SHORT || !kind.moves_data(),
            "{case}: no work was deferred"
        );
    }
}

fn input(rank: usize, count: usize) -> Vec<u32> {
    let mut dice = Dice(rank as u64);
    (0..count).map(|_| dice.below(1 << 24) as u32).collect()
}

/// How many blocks a source and a destination have.
fn widths(kind: Kind, size: usize) -> [usize; 2] {
    [kind.has_wide_source(), kind.has_wide_destination()].map(|is_wide| if is_wide { size } else { 1 })
}

/// What a rank that has a destination finds there.
fn expected(kind: Kind, count: usize, root: usize, size: usize, rank: usize) -> Vec<u32> {
    let [sources, _] = widths(kind, size);
    let mut blocks =
        (0..size).map(|from| input(from, sources * count)[rank % sources * count..][..count].to_vec());
    let add =
        |sums: Vec<u32>, block: Vec<u32>| sums.iter().zip(block).map(|(sum, term)| sum + term).collect();
    match kind {
        _ if kind.reduces() => blocks.reduce(add).unwrap(),
        _ if kind.has_wide_destination() => blocks.flatten().collect(),
        _ => blocks.nth(root).unwrap(),
    }
}

fn assert_right_results(route: &str, kinds: &[Kind]) {
    for (size, seed) in (2..=5).flat_map(|size| (0..8).map(move |seed| (size, seed))) {
        let mut job = Job::new(size, route, seed);
        for (kind, count) in kinds.iter().flat_map(|&kind| [(kind, SHORT), (kind, LONG)]) {
            let root = job.dice.below(size as usize);
            job.assert_right(kind, count, root, &format!("on route {route} with seed {seed}"));
        }
        let network = job.network.borrow();
        assert!(network.partial_sends > 0 && network.refused_sends > 0, "the network was too kind");
    }
}

#[test]
fn default_routes_give_right_results() {
    assert_right_results("auto", &KINDS);
}

#[test]
fn forced_routes_give_right_results() {
    assert_right_results("direct", &KINDS);
    assert_right_results("ring", &[Kind::Allreduce, Kind::Allgather]);
    assert_right_results("split", &[Kind::Allreduce]);
    assert_right_results("knomial:2", &[Kind::Allreduce, Kind::Broadcast, Kind::Gather]);
}

#[test]
fn a_dead_peer_is_named_within_a_second() {
    for (size, count) in (2..=5).flat_map(|size| [(size, SHORT), (size, LONG)]) {
        for dead in 0..size {
            let mut job = Job::new(size, "auto", dead.into());
            job.network.borrow_mut().dead = Some(ContextRank(dead));
            let errors =
                Vec::from_iter(job.run(Kind::Allreduce, count, 0).into_iter().filter_map(Result::err));
            assert_eq!(errors.len(), size as usize - 1);
            assert!(job.time.now() < Duration::from_secs(1));
            for error in errors {
                assert_eq!(
                    (error.kind(), error.rank()),
                    (ErrorKind::PeerLost, Some(TeamRank(dead))),
                    "{error}"
                );
                assert!(error.to_string().contains(&format!("rank {dead} (")), "{error}");
            }
        }
    }
}
