//! Messages that come long before they are wanted, or are never wanted.

use std::thread;
use std::time::Duration;

use unisono::{Collective, ErrorKind};

use crate::harness::{Job, allocator, assert_fails, assert_works, duplicate, rank, signals};

const MIB: usize = 1 << 20;

#[test]
fn a_rank_that_runs_ahead_of_a_pending_call_is_held_back() {
    Job::new(2).run(|context| {
        let (world, mut buffer) = (context.world(), vec![0_u8; MIB]);
        let aside = duplicate(&world);
        let mut broadcasts = || {
            for round in 0..250 {
                match rank() {
                    0 => buffer.fill(round),
                    _ => (0..20).for_each(|_| {
                        thread::sleep(Duration::from_micros(50));
                        context.progress();
                    }),
                }
                world.broadcast(&mut buffer, 0).unwrap();
                assert_eq!([buffer[0], buffer[MIB - 1]], [round; 2]);
            }
        };
        if rank() == 0 {
            broadcasts();
            return aside.barrier().unwrap();
        }
        let usage = allocator::measure(|| {
            context.scope(|scope| scope.post(&aside, Collective::barrier()).map(|_| broadcasts())).unwrap()
        });
        assert!(usage.peak_bytes < 80 * MIB as isize, "{usage:?}");
    });
}

#[test]
fn a_wanted_message_is_reached_behind_any_backlog() {
    // After the shorter one, the sender leaves while the wanted message is still in the transport.
    for backlog_mib in [70, 17] {
        Job::new(2).run(|context| {
            let (world, mut buffer) = (context.world(), vec![0_u8; MIB]);
            let aside = duplicate(&world);
            if rank() == 1 {
                aside.fanout(0).unwrap();
            }
            for round in 0..backlog_mib {
                buffer.fill(if rank() == 0 { round } else { u8::MAX });
                world.broadcast(&mut buffer, 0).unwrap();
                assert!(buffer == vec![round; MIB]);
            }
            if rank() == 0 {
                aside.fanout(0).unwrap();
            }
        });
    }
}

#[test]
fn failed_teams_leave_no_messages_behind() {
    Job::new(2).run(|context| {
        let world = context.world();
        let usage = allocator::measure(|| {
            for _ in 0..200 {
                let (team, count) = (duplicate(&world), 100_000 + rank() as usize);
                let outcome = team.allgather(&vec![0_u8; count], &mut vec![0_u8; 2 * count]);
                assert_fails(outcome, ErrorKind::Mismatch, &["100001"]);
                drop(team);
                assert_works(&world);
            }
        });
        assert!(usage.peak_bytes < 4 * MIB as isize, "{usage:?}");
    });
}

#[test]
fn many_stalled_calls_of_a_team_give_one_warning() {
    Job::new(2).env("UNISONO_STALL_WARNING", "50ms").run_and_check(
        |context| {
            let world = context.world();
            if rank() == 1 {
                signals::until(|| signals::wait("0.stderr").find("has waited"));
                thread::sleep(Duration::from_millis(200));
            }
            let post_all = context
                .scope(|scope| (0..20).try_for_each(|_| scope.post(&world, Collective::barrier()).map(drop)));
            post_all.unwrap();
        },
        |outputs| assert_eq!(outputs[0].stderr.matches("has waited").count(), 1, "{}", outputs[0].stderr),
    );
}
