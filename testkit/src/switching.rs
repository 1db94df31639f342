//! What the offloads must do on any network that has a switch. The caller places the ranks, and spoils the
//! network or counts its bytes.

use std::env;

use proptest::prelude::*;
use unisono::{Context, Kind, Offload, Op, Team};

use crate::{Job, Suite, Traffic, assert_sums, calls, rank, report};

/// The percentages of packets that are lost. As many are repeated, and as many delayed.
pub const LOSSES: [u32; 3] = [0, 1, 10];
/// A node for each rank.
pub const EIGHT_NODES: [u32; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

/// The calls in which a rank sends its block only once.
pub const SENT_ONCE: [(Offload, Kind); 3] = [
    (Offload::Multicast, Kind::Broadcast),
    (Offload::Multicast, Kind::Allgather),
    (Offload::Aggregate, Kind::Allreduce),
];

/// The block whose cost on the wire is measured, and the most that a rank may send for each of its bytes.
const BLOCK: usize = 256 << 10;
const BOUND: f64 = 1.15;
const MEASURED_CALLS: usize = 4;

/// Whether the slow tiers try every combination at full size.
pub fn is_thorough() -> bool {
    env::var_os("TEST_THOROUGHLY").is_some()
}

/// Runs the conformance suite on an offload's routes, with blocks of up to about `most` bytes.
pub fn conform(context: &Context, offload: Offload, repeats: usize, most: usize, seed: u64) {
    let sizes = prop_oneof![1..100_usize, 1..9000_usize, most / 2..most].boxed();
    Suite::new(context).seeded(seed).on_offload(offload, repeats, |_| sizes.clone());
    Traffic::of(context).assert_used(&[offload.into()]);
}

/// Sends long messages by an offload until it has had to repair one. The job's deadline ends this if it never does.
pub fn await_repairs(context: &Context, offload: Offload) {
    let (world, repairs) = (context.world(), format!("{offload}/repairs"));
    while Traffic::of(context).messages(&repairs) == 0 {
        on_route(&world, offload.into(), || assert_sums(&world, BLOCK / size_of::<u32>()));
    }
}

pub fn on_route<T>(team: &Team, route: &str, work: impl FnOnce() -> T) -> T {
    team.force_route(Some(route)).unwrap();
    let outcome = work();
    team.force_route(None).unwrap();
    outcome
}

/// Makes a broadcast, an allgather or an allreduce of blocks of that size, and checks its result.
pub fn assert_delivers(team: &Team, kind: Kind, bytes: usize) {
    let block = |rank: u32| (0..bytes).map(move |at| (at % 251) as u8 ^ rank as u8);
    let mut mine: Vec<_> = block(team.rank()).collect();
    match kind {
        Kind::Broadcast => {
            team.broadcast(&mut mine, 0).unwrap();
            assert!(mine.into_iter().eq(block(0)));
        }
        Kind::Allgather => {
            let mut all = vec![0; bytes * team.size() as usize];
            team.allgather(&mine, &mut all).unwrap();
            assert!(all.into_iter().eq((0..team.size()).flat_map(block)));
        }
        _ => assert_sums(team, bytes / size_of::<u32>()),
    }
}

/// Fails unless each rank's block crosses its link about once, and prints a ring's figures beside the offloads'.
/// The job has an aggregator, and `sent` reads the counter of a rank's link.
pub fn blocks_are_sent_once(job: Job, sent: impl Fn() -> u64) {
    job.run_and_check(
        |context| SENT_ONCE.into_iter().for_each(|(offload, kind)| measure(context, offload, kind, &sent)),
        |outputs| report(outputs[0].stderr.trim_end()),
    );
}

fn measure(context: &Context, offload: Offload, kind: Kind, sent: impl Fn() -> u64) {
    let world = context.world();
    let [offloaded, ring] = [offload.into(), "ring"].map(|route: &str| {
        let count_after = |repeats| {
            on_route(&world, route, || (0..repeats).for_each(|_| assert_delivers(&world, kind, BLOCK)));
            world.barrier().unwrap();
            sent()
        };
        let before = count_after(1);
        let mut most = [count_after(MEASURED_CALLS) - before];
        assert!(calls(context, kind, Some(route)) > MEASURED_CALLS as u64);
        world.allreduce_in_place(&mut most, Op::Max).unwrap();
        most[0] as f64 / (MEASURED_CALLS * BLOCK) as f64
    });
    if rank() == 0 {
        eprintln!("{kind}: a rank sends {offloaded:.3} blocks by {offload}, and {ring:.3} by ring");
    }
    assert!((1.0..=BOUND).contains(&offloaded), "{offloaded} blocks; {:?}", context.stats().traffic);
}
