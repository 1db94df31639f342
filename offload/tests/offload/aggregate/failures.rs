//! Refusals, strangers, and those who die or stop.

use std::time::Duration;

use fastrand::Rng;
use unisono_core::{ContextRank, Datagrams, Op, Snag};
use unisono_offload::aggregate::{Options, Quotas, Terms};

use super::calls::Call;
use super::world::{World, key, options};
use super::{PAIR, UNEVEN, weather};
use crate::network::Weather;

const MINUTE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn assert_refused(outcome: Result<usize, String>, words: &str) {
    assert!(
        outcome.as_ref().is_err_and(|reason| reason.contains(words)),
        "expected {words:?} in {outcome:?}"
    );
}

/// What each rank has failed with.
fn complaints(world: &World) -> Vec<String> {
    world.ranks.iter().map(|rank| format!("{:?}", rank.failure)).collect()
}

#[test]
fn a_dead_aggregator_is_named_within_ten_seconds_at_any_level() {
    for seed in 0..24 {
        let (mut rng, victim) = (Rng::with_seed(seed), seed as usize % 4);
        let mut world = World::with_session(Weather::FAIR, &UNEVEN);
        world.network.set_weather(Weather { burst: 0, depth: 64, ..weather(&mut rng) });
        world.begin(0, &UNEVEN, Call::sum(0, 20_000, 1000));
        world.run_for(Duration::from_micros(rng.u64(..60)));
        world.servers[victim] = None;
        world.run_for(Duration::from_secs(10));
        let is_below = |rank: usize| {
            std::iter::successors(Some(UNEVEN.nearest[rank]), |&one| UNEVEN.parents[one])
                .any(|one| one == victim)
        };
        for (rank, complaint) in complaints(&world).iter().enumerate().filter(|&(rank, _)| is_below(rank)) {
            let name = format!(
                "at host{victim} {}does not answer",
                if UNEVEN.nearest[rank] == victim { "" } else { "that " }
            );
            assert!(complaint.contains(&name), "with seed {seed}, rank {rank} says {complaint}");
        }
    }
}

#[test]
fn a_restarted_aggregator_says_so() {
    let mut world = World::with_session(Weather::FAIR, &UNEVEN);
    world.servers[0] = Some(world.server(world.network.reopen(0), None, &options()));
    world.begin(0, &UNEVEN, Call::sum(0, 10, 10));
    assert!(world.run() < Duration::from_secs(1));
    for complaint in complaints(&world) {
        assert!(complaint.contains("at host0") && complaint.contains("has been restarted"), "{complaint}");
    }
}

#[test]
fn a_way_that_drops_only_data_is_an_error() {
    let mut world = World::with_session(Weather::FAIR, &PAIR);
    world.ranks[1].longest_heard = 1000;
    world.begin(0, &PAIR, Call::sum(0, 10_000, 10_000));
    assert!(world.run() < Duration::from_secs(12));
    assert!(complaints(&world)[1].contains("check the MTU"), "{:?}", complaints(&world));
}

#[test]
fn a_stopped_rank_is_named_as_missing_and_its_session_survives() {
    let mut world = World::with_session(Weather { loss: 10, ..Weather::FAIR }, &UNEVEN);
    let call = Call::sum(0, 1000, 1000);
    world.begin(0, &UNEVEN, call);
    world.ranks[3].is_stopped = true;
    world.run_for(MINUTE / 60);
    let pulse = world.ranks[0].member.as_mut().unwrap().wonder_about(&call.envelope().key);
    world.run_for(MINUTE);
    assert_eq!(world.ranks[0].caller.missing(pulse), [ContextRank(3)]);
    world.ranks.iter_mut().for_each(|rank| rank.is_stopped = true);
    world.run_for(10 * MINUTE);
    world.ranks.iter_mut().for_each(|rank| rank.is_stopped = false);
    world.succeed();
}

#[test]
fn sessions_of_dead_and_silent_jobs_are_reclaimed_but_not_those_of_idle_ones() {
    let mut world = World::new(Weather::FAIR, 1, &[None], &Options { patience: 5 * MINUTE, ..options() });
    let [idle, dead, silent] = [1, 2, 3].map(|job| world.open(PAIR.nearest, 0, job, None).unwrap());
    for member in 0..2 {
        world.kill(dead + member);
        world.ranks[silent + member].is_stopped = true;
    }
    world.run_for(MINUTE / 10);
    assert!(world.sessions() == 2 && world.log().contains("session 2 reclaimed"), "{}", world.log());
    world.run_for(10 * MINUTE);
    assert_eq!(world.sessions(), 1);
    world.begin(idle, &PAIR, Call::sum(0, 10, 10));
    world.succeed();
    world.ranks[silent].is_stopped = false;
    world.begin(silent, &PAIR, Call::sum(0, 10, 10));
    world.run();
    assert!(complaints(&world)[silent].contains("--patience"), "{:?}", complaints(&world));
}

#[test]
fn each_quota_refuses_with_its_name_until_a_session_closes() {
    let quotas = Quotas { memory: 14 << 20, memory_per_key: 10 << 20, memory_per_job: 5 << 20, sessions: 16 };
    let mut world = World::new(Weather::FAIR, 1, &[None], &Options { quotas, ..options() });
    let mut open = |tenant, job| world.open(PAIR.nearest, tenant, job, None);
    open(0, 1).unwrap();
    assert_refused(open(0, 1), "--memory-per-job allows");
    open(0, 2).unwrap();
    assert_refused(open(0, 3), "--memory-per-key allows");
    open(1, 1).unwrap();
    assert_refused(open(1, 2), "--memory allows");
    (0..2).for_each(|rank| world.close(rank));
    world.run_for(Duration::from_millis(1));
    world.open(PAIR.nearest, 1, 2, None).unwrap();
}

#[test]
fn a_parents_refusal_reaches_the_members_and_frees_the_levels_below() {
    let (parents, quotas) = ([None, Some(0), Some(0)], Quotas { sessions: 1, ..options().quotas });
    let mut world = World::new(Weather::FAIR, 1, &parents, &Options { quotas, ..options() });
    world.open(&[0, 0], 0, 1, None).unwrap();
    assert_refused(world.open(&[1, 2], 0, 2, None), "at host1 has a parent at host0 that has no room");
    assert_eq!(world.sessions(), 1);
    // Ranks that share an aggregator need nothing of its parent.
    world.open(&[1, 1], 0, 3, None).unwrap();
}

#[test]
fn a_tree_that_cannot_serve_is_a_reason() {
    let refusal = |parents: &[_], nearest: &[_], change: fn(&mut World)| {
        let mut world = World::new(Weather::FAIR, 1, parents, &options());
        change(&mut world);
        let (start, outcome) = (world.network.now(), world.open(nearest, 0, 1, None));
        assert!(world.network.now() - start < Duration::from_secs(5));
        outcome
    };
    let line = [None, Some(0), Some(1), Some(2), Some(3)];
    assert_refused(refusal(&[None, None], &[0, 1], |_| {}), "no common top");
    assert_refused(refusal(&[Some(1), Some(0)], &[0, 0], |_| {}), "closes a cycle");
    assert_refused(refusal(&[Some(0)], &[0, 0], |_| {}), "closes a cycle");
    assert_refused(refusal(&line, &[4, 0], |_| {}), "at most 4 levels");
    assert_refused(refusal(&[None], &[0; 129], |_| {}), "more than 128 children");
    assert_refused(
        refusal(&line, &[3, 0], |world| world.servers[1] = None),
        "parent at host1 that does not answer",
    );
    let with_other_key = |world: &mut World| {
        let options = Options { keys: vec![key(2)], ..options() };
        world.servers[0] = Some(world.server(world.network.reopen(0), None, &options));
    };
    assert_refused(
        refusal(&line, &[1, 1], with_other_key),
        "parent at host0 that does not have this job's key",
    );
}

#[test]
fn senseless_terms_are_refused() {
    let mut world = World::new(Weather::FAIR, 1, &[None], &options());
    let sound = Terms::new(1472, 2);
    for terms in [
        Terms { chunk_bytes: 9008, ..sound },
        Terms { chunk_bytes: 24, ..sound },
        Terms { chunks: 0, ..sound },
    ] {
        assert_refused(world.open(PAIR.nearest, 0, 1, Some(terms)), "cannot serve on the terms");
    }
    assert_refused(world.open(PAIR.nearest, 0, 1, Some(Terms { chunks: u32::MAX, ..sound })), "has no room");
}

#[test]
fn a_child_that_exceeds_its_room_ends_only_its_own_session() {
    /// The terms' chunks, among a letter's words.
    const CHUNKS: usize = 9;
    let mut world = World::with_session(Weather::FAIR, &PAIR);
    world.tamper = |letter| bytemuck::cast_slice_mut::<_, u32>(bytemuck::bytes_of_mut(letter))[CHUNKS] *= 4;
    let greedy = world.open(PAIR.nearest, 0, 2, None).unwrap();
    for first in [0, greedy] {
        world.begin(first, &PAIR, Call::sum(0, 300_000, 100_000));
    }
    world.ranks[greedy + 1].is_stopped = true;
    world.run();
    let complaints = complaints(&world);
    assert_eq!(complaints[..greedy], ["None"; 2]);
    assert!(complaints[greedy].contains("a child sent more than it has room for"), "{complaints:?}");
}

#[test]
fn a_rank_is_waited_for_beyond_the_patience_while_another_runs() {
    let mut world = World::new(Weather::FAIR, 1, &[None], &Options { patience: MINUTE / 6, ..options() });
    world.open(PAIR.nearest, 0, 1, None).unwrap();
    world.begin(0, &PAIR, Call::sum(0, 10, 10));
    world.ranks[1].is_stopped = true;
    world.run_for(MINUTE / 2);
    world.ranks[1].is_stopped = false;
    world.succeed();
    // One that is wrongly taken for dead is told so.
    world.kill(1);
    world.run_for(MINUTE / 10);
    world.ranks[1].is_stopped = false;
    world.begin(0, &PAIR, Call::sum(1, 10, 10));
    world.run();
    assert!(complaints(&world).iter().all(|complaint| complaint.contains("took a child for dead")));
}

#[test]
fn a_job_that_is_wrongly_taken_for_dead_is_told_why() {
    let mut world = World::with_session(Weather::FAIR, &PAIR);
    (0..2).for_each(|rank| world.kill(rank));
    world.run_for(MINUTE / 10);
    world.ranks[0].is_stopped = false;
    world.begin(0, &PAIR, Call::sum(0, 10, 10));
    world.run();
    assert!(complaints(&world)[0].contains("firewall"), "{:?}", complaints(&world));
}

#[test]
fn all_members_hear_of_a_mismatch_and_none_gets_a_sum() {
    for odd in 0..UNEVEN.nearest.len() {
        for change in [|call| Call { op: Op::Max, ..call }, |call| Call { count: 5, ..call }] {
            let (mut world, call) = (World::with_session(Weather::FAIR, &UNEVEN), Call::sum(0, 5000, 2000));
            world.begin(0, &UNEVEN, call);
            world.ranks[odd].calls[0].call = change(call);
            world.run();
            for (me, rank) in world.ranks.iter().enumerate() {
                let Some(Snag::Mismatch(peer, theirs)) = rank.failure else { panic!("{:?}", rank.failure) };
                assert_eq!(theirs, world.ranks[peer.index()].calls[0].call.envelope());
                assert!((peer.index() == odd) != (me == odd));
            }
        }
    }
}

#[test]
fn late_and_foreign_packets_change_nothing() {
    let mut world = World::new(Weather::FAIR, 1, &[None], &options());
    let (ours, theirs) =
        (world.open(PAIR.nearest, 0, 1, None).unwrap(), world.open(PAIR.nearest, 1, 2, None).unwrap());
    world.network.record();
    // Both jobs number their calls alike.
    world.begin(ours, &PAIR, Call::sum(0, 3000, 1000));
    world.begin(theirs, &PAIR, Call { op: Op::Avg, ..Call::sum(0, 3000, 1000) });
    world.succeed();
    let old = world.network.recorded();
    let everybody: Vec<_> =
        world.ranks.iter().map(|rank| rank.wire.address()).chain([world.address(0)]).collect();
    for first in [ours, theirs] {
        world.begin(first, &PAIR, Call::sum(1, 3000, 1000));
    }
    world.run_for(Duration::from_micros(1));
    let mut stranger = world.network.endpoint();
    for to in &everybody {
        stranger.send(to, &old.iter().map(Vec::as_slice).collect::<Vec<_>>());
    }
    world.succeed();
    assert_eq!(world.sessions(), 2);
}

#[test]
fn a_request_for_a_seat_opens_nothing_when_it_comes_again_or_from_elsewhere() {
    let mut world = World::new(Weather::FAIR, 1, &[None], &options());
    world.network.record();
    world.open(PAIR.nearest, 0, 1, None).unwrap();
    let letters = world.network.recorded();
    (0..2).for_each(|rank| world.close(rank));
    let (mut stranger, aggregator) = (world.network.endpoint(), world.address(0));
    for pause in [Duration::from_millis(1), MINUTE] {
        world.run_for(pause);
        let before = [0, 1, 3].map(|endpoint| world.network.sent_bytes(endpoint));
        for letter in &letters {
            stranger.send(&aggregator, &[letter]);
            world.ranks[0].wire.send(&aggregator, &[letter]);
        }
        world.run_for(Duration::from_millis(1));
        let after = [0, 1, 3].map(|endpoint| world.network.sent_bytes(endpoint));
        assert!(after[0] - before[0] <= after[1] - before[1] + after[2] - before[2], "it amplifies");
        assert_eq!(world.log().matches("opened").count(), 1);
    }
}
