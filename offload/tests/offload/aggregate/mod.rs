//! Software aggregation, from the first letter to the last sum.

mod calls;
mod failures;
mod neighbours;
mod world;

use std::time::Duration;

use fastrand::Rng;
use unisono_core::Kind;
use unisono_offload::aggregate::Terms;

use crate::network::Weather;
use calls::{Call, Shape};
use world::{World, options};

const KIB: usize = 1 << 10;
const RUNS_IN_A_SESSION: u32 = 100;
const FLAT: Shape = Shape { parents: &[None], nearest: &[0; 8] };
const PAIR: Shape = Shape { nearest: &[0, 0], ..FLAT };
/// The top has a rank and two aggregators as its children, and one of those a rank and an aggregator.
const UNEVEN: Shape = Shape { parents: &[None, Some(0), Some(0), Some(1)], nearest: &[3, 0, 2, 1, 3, 2] };

impl World {
    fn with_session(weather: Weather, shape: &Shape) -> Self {
        let mut world = Self::new(weather, 1, shape.parents, &options());
        world.open(shape.nearest, 0, 1, None).unwrap();
        world
    }

    /// On the ranks of the session that begins with that one.
    fn begin(&mut self, first: usize, shape: &Shape, call: Call) {
        self.ranks[first..].iter_mut().zip(shape.parts(call)).for_each(|(rank, part)| rank.calls.push(part));
    }
}

/// Letters are longer than the packets that it would draw.
fn weather(rng: &mut Rng) -> Weather {
    Weather { longest: 1472, ..Weather::draw(rng) }
}

/// A window is a chunk or a few, so any flaw in its sharing is a deadlock. An aggregator fails a session in which a
/// child exceeds it, so memory is bounded too.
fn run_session(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let aggregators = [1, 1, 1, 1, 1, 2, 2, 4][rng.usize(..8)];
    let parents: Vec<_> = (0..aggregators).map(|one| (one > 0).then(|| rng.usize(..one))).collect();
    let members = 2 + rng.u32(..7).min(rng.u32(..7)).min(rng.u32(..7));
    let nearest: Vec<_> = (0..members).map(|_| rng.usize(..aggregators)).collect();
    let shape = Shape { parents: &parents, nearest: &nearest };
    let terms = Terms { chunk_bytes: 16, chunks: rng.u32(1..6), openings: 12, contributors: members };
    let mut world =
        World::new(Weather { burst: 0, depth: 64, ..weather(&mut rng) }, seed, &parents, &options());
    world.open(&nearest, 0, 1, Some(terms)).unwrap();
    for run in 0..RUNS_IN_A_SESSION {
        world.network.set_weather(weather(&mut rng));
        world.ranks.iter_mut().for_each(|rank| rank.calls.clear());
        for number in 0..[1, 1, 1, 1, 2, 3][rng.usize(..6)] {
            world.begin(0, &shape, Call::draw(&mut rng, 4 * run + number, members));
        }
        for rank in &mut world.ranks {
            let first = &mut rank.calls[0];
            first.held_at = rng.bool().then(|| rng.usize(..first.call.fragments()));
            rng.shuffle(&mut rank.calls);
        }
        world.succeed();
    }
    (0..nearest.len()).for_each(|rank| world.close(rank));
    world.run_for(Duration::from_secs(30));
    assert_eq!(world.sessions(), 0, "{}", world.log());
}

#[test]
fn a_hundred_thousand_seeded_runs_give_exact_sums_in_any_order_of_calls() {
    for seed in 0..100_000 / u64::from(RUNS_IN_A_SESSION) {
        assert!(std::panic::catch_unwind(|| run_session(seed)).is_ok(), "with seed {seed}");
    }
}

#[test]
fn a_member_sends_little_more_than_its_payload() {
    let shaped = Some((Duration::from_nanos(80), Duration::from_millis(200)));
    for (longest, depth, shaping) in
        [(1472, 2700, None), (1472, 140, None), (1472, 2700, shaped), (4096, 512, None)]
    {
        let mut world = World::with_session(Weather { longest, depth, shaping, ..Weather::FAIR }, &FLAT);
        world.network.unshape(0);
        world.begin(0, &FLAT, Call::sum(0, 64 * KIB, 8 * KIB));
        world.succeed();
        let ratio =
            (1..=8).map(|rank| world.network.sent_bytes(rank)).max().unwrap() as f64 / (256 * KIB) as f64;
        assert!(ratio <= 1.15, "{ratio} with {longest}, {depth}, {shaping:?}: {:?}", world.ranks[0].counts);
    }
}

#[test]
fn only_the_root_of_a_reduce_is_sent_the_data() {
    let mut world = World::with_session(Weather::FAIR, &UNEVEN);
    world.begin(0, &UNEVEN, Call { kind: Kind::Reduce, root: 4, ..Call::sum(0, 64 * KIB, 16 * KIB) });
    world.succeed();
    for (me, rank) in world.ranks.iter().enumerate() {
        let received = rank.received_bytes;
        assert!(if me == 4 { received > 256 * KIB } else { received < 32 * KIB }, "{me} has {received}");
    }
}

#[test]
fn hundreds_of_calls_may_be_held_back_and_a_long_one_keeps_little() {
    let shape = PAIR;
    let mut world = World::with_session(Weather::FAIR, &shape);
    world.begin(0, &shape, Call::sum(0, 2048 * KIB, 16 * KIB));
    (1..700).for_each(|sequence| world.begin(0, &shape, Call::sum(sequence, 100, 100)));
    world.begin(0, &shape, Call::sum(700, 256 * KIB, 64 * KIB));
    let held: Vec<_> = world.ranks[1].calls.drain(..700).collect();
    world.run_for(Duration::from_millis(100));
    assert!(world.ranks.iter().all(|rank| rank.calls.last().unwrap().is_finished()));
    assert!(world.ranks[0].calls[0].given <= 10, "it keeps {} fragments", world.ranks[0].calls[0].given);
    world.ranks[1].calls = held;
    world.succeed();
}
