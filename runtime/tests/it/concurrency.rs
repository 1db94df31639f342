//! Many calls at once, and ranks that are out of step.

use proptest::prelude::*;
use unisono::{Collective, Context, Kind, Op};

use crate::harness::{Job, Mechanism, allocator, assert_sums, duplicate, rank, signals, team_of};
use crate::model::hash;

const OUTSTANDING: u32 = 300;

fn post_all_at_once(context: &Context, mechanism: Mechanism, place: impl Fn(u32) -> u64, is_tagged: bool) {
    let bytes = prop_oneof![20 => 1..100_usize, 10 => 1..200_000_usize, 1 => 2_200_000..2_400_000_usize];
    mechanism.suite(context).post_all_at_once(OUTSTANDING, bytes, place, is_tagged);
}

#[test]
fn hundreds_of_calls_run_at_once_on_overlapping_teams() {
    for mechanism in Mechanism::available() {
        mechanism.job(4).run(|context| post_all_at_once(context, mechanism, u64::from, false));
    }
}

#[test]
fn tagged_calls_may_be_posted_in_any_order() {
    for mechanism in Mechanism::available() {
        let shuffled = |number: u32| hash(&[rank().into(), number.into()]);
        mechanism.job(4).run(|context| post_all_at_once(context, mechanism, shuffled, true));
    }
}

#[test]
fn calls_with_one_tag_match_in_the_order_posted() {
    Job::new(2).run(|context| {
        let (world, tags) = (context.world(), [[7, 7, 9, 9], [9, 7, 9, 7]][rank() as usize]);
        let mut values = [[[1], [2], [3], [4]], [[0_u32]; 4]][rank() as usize];
        let posted = context.scope(|scope| {
            let mut calls =
                values.iter_mut().zip(tags).map(|(value, tag)| Collective::broadcast(value, 0).tag(tag));
            calls.try_for_each(|call| scope.post(&world, call).map(drop))
        });
        posted.unwrap();
        assert_eq!(values, [[[1], [2], [3], [4]], [[3], [1], [4], [2]]][rank() as usize]);
    });
}

#[test]
fn posting_never_waits_for_a_peer() {
    Job::new(2).run(|context| {
        let world = context.world();
        // More than the slots, the pool and the ledger hold.
        let mut buffers: Vec<_> =
            (0..1500).map(|number| vec![1_u8; [1, 5000, 300_000][number % 3]]).collect();
        if rank() == 1 {
            signals::wait("posted");
        }
        let outcome = context.scope(|scope| {
            for buffer in &mut buffers {
                scope.post(&world, Collective::allreduce_in_place(buffer, Op::Sum))?;
            }
            signals::raise("posted");
            Ok(())
        });
        outcome.unwrap();
        assert!(buffers.iter().all(|buffer| *buffer == vec![2; buffer.len()]));
    });
}

#[test]
fn a_stalled_team_that_holds_the_whole_pool_blocks_no_other() {
    // The other team's second member is a bystander, and then the very rank that stalls.
    for partner in [2, 1] {
        Mechanism::Ring.job(3).run(|context| {
            let use_other_team = || assert_sums(&team_of(context, &[0, partner]), 1 << 20);
            let mut buffers = vec![vec![u8::from(rank() == 0); 4 << 20]; 4];
            let stalled = (rank() < 2).then(|| team_of(context, &[0, 1]));
            if rank() == partner {
                signals::wait("the pool is full");
                use_other_team();
            }
            let Some(stalled) = stalled else { return };
            if rank() == 1 {
                signals::wait("the other team is done");
            }
            let outcome = context.scope(|scope| {
                for buffer in &mut buffers {
                    scope.post(&stalled, Collective::broadcast(buffer, 0))?;
                }
                if rank() == 0 {
                    let pool = unisono_shm::capabilities(1.0).buffered_bytes as u64;
                    while context.stats().traffic.iter().map(|row| row.bytes).sum::<u64>() < pool {
                        context.progress();
                    }
                    signals::raise("the pool is full");
                    use_other_team();
                    signals::raise("the other team is done");
                }
                Ok(())
            });
            outcome.unwrap();
            assert!(buffers == vec![vec![1; 4 << 20]; 4]);
        });
    }
}

#[test]
fn a_late_receivers_memory_does_not_grow_with_the_message() {
    Mechanism::Ring.job(2).run(|context| {
        let (world, mut buffer) = (context.world(), vec![u8::from(rank() == 0); 128 << 20]);
        let busy = duplicate(&world);
        // Each of these makes the receiver move aside whatever has come of the message.
        let work_elsewhere = || (0..3000).try_for_each(|_| busy.barrier());
        let usage = allocator::measure(|| {
            let outcome = match rank() {
                0 => context.scope(|scope| {
                    scope.post(&world, Collective::broadcast(&mut buffer, 0)).and_then(|_| work_elsewhere())
                }),
                _ => work_elsewhere().and_then(|()| world.broadcast(&mut buffer, 0)),
            };
            outcome.unwrap();
        });
        assert!(usage.peak_bytes < 8 << 20, "{usage:?}");
        assert!(buffer.chunks(4096).all(|page| page == [1; 4096]));
    });
}

#[test]
fn signals_hold_ranks_back_until_the_last_has_entered() {
    Job::new(5).run(|context| {
        let world = context.world();
        for (number, (kind, route)) in
            crate::model::routes().filter(|(kind, _)| !kind.moves_data()).enumerate()
        {
            world.force_route(route.map(|route| route.to_string()).as_deref()).unwrap();
            let (late, entered) = (number as u32 % world.size(), format!("entered-{number}"));
            let other = (late + 2) % world.size();
            if rank() == late {
                std::thread::sleep(std::time::Duration::from_millis(15));
                signals::raise(&entered);
            }
            match kind {
                Kind::Barrier => world.barrier(),
                Kind::Fanin => world.fanin(other),
                _ => world.fanout(late),
            }
            .unwrap();
            assert!(signals::peek(&entered).is_some() || kind == Kind::Fanin && rank() != other, "{route:?}");
        }
    });
}
