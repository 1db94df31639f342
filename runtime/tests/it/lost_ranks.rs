//! Ranks that die, leave, stop or are slow.

use std::ffi::CString;
use std::time::Duration;
use std::{process, thread};

use unisono::{Collective, Context, ErrorKind, TeamRank};

use crate::harness::faults::{self, VICTIM};
use crate::harness::{Job, Mechanism, assert_fails, assert_works, directory, duplicate, rank, signals};

/// The child keeps all of this process's descriptors and mappings until the job is over.
fn fork_idle_child() {
    let directory = CString::new(directory().into_os_string().into_encoded_bytes()).unwrap();
    // SAFETY: the child makes only system calls.
    unsafe {
        if libc::fork() == 0 {
            libc::alarm(60);
            while libc::access(directory.as_ptr(), libc::F_OK) == 0 {
                libc::usleep(10_000);
            }
            libc::_exit(0);
        }
    }
}

fn lose_a_rank_amid_calls(mechanism: Mechanism, route: &str, bytes: usize, before_death: fn()) {
    mechanism.job(5).env("UNISONO_ROUTE", route).losing(VICTIM, libc::SIGKILL).run(|context| {
        let buffers = [(); 2].map(|()| mechanism.allocate(context, bytes));
        let delay = faults::kill_amid_calls(context, buffers, before_death);
        assert!(delay < Duration::from_secs(1), "it took {delay:?}");
    });
}

#[test]
fn a_killed_rank_is_an_error_on_all_others_within_a_second() {
    for route in ["direct", "knomial:2", "ring", "double-tree"] {
        for bytes in [8, 4 << 20] {
            lose_a_rank_amid_calls(Mechanism::Ring, route, bytes, || {});
        }
    }
}

#[test]
fn a_rank_killed_while_it_lends_is_named_too() {
    for mechanism in Mechanism::lending() {
        for route in ["direct", "split", "knomial:2"] {
            lose_a_rank_amid_calls(mechanism, route, 4 << 20, || {});
        }
    }
}

#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    lose_a_rank_amid_calls(Mechanism::Ring, "auto", 8, fork_idle_child);
}

#[test]
fn a_rank_that_leaves_early_fails_only_the_calls_that_need_it() {
    for closes_its_context in [true, false] {
        Job::new(3).run_bare(|| {
            let context = Context::new().unwrap();
            let (world, mut word) = (context.world(), [rank()]);
            if rank() == VICTIM {
                world.broadcast(&mut word, VICTIM).unwrap();
                signals::raise("sent");
                return if closes_its_context { drop((world, context)) } else { process::exit(0) };
            }
            signals::wait("sent");
            let outcome = duplicate(&world).barrier();
            let error = assert_fails(outcome, ErrorKind::PeerLost, &["rank 2 (", "has left"]);
            assert_eq!(error.rank(), Some(TeamRank(VICTIM)));
            world.broadcast(&mut word, VICTIM).unwrap();
            assert_eq!(word, [VICTIM]);
        });
    }
}

#[test]
fn a_rank_that_never_joins_fails_the_start() {
    Job::new(3).run_bare(|| {
        if rank() != 1 {
            assert_fails(Context::new().map(drop), ErrorKind::PeerLost, &["rank 1 ended before"]);
        }
    });
}

#[test]
fn a_stopped_rank_is_no_error_and_is_named_in_one_warning() {
    const WARNING: &str = "allreduce #2 on team \"world\" (2 ranks) has waited";
    Job::new(2).env("UNISONO_STALL_WARNING", "100ms").run_and_check(
        |context| {
            let world = context.world();
            world.broadcast(&mut [0_u8; 12], 1).unwrap();
            if rank() == 1 {
                faults::stop();
            } else {
                let sleeper = faults::wait_until_stopped();
                thread::spawn(move || {
                    signals::until(|| signals::own_stderr().find(WARNING));
                    thread::sleep(Duration::from_millis(400));
                    sleeper.resume();
                });
            }
            assert_works(&world);
        },
        |outputs| {
            let warnings: Vec<_> = outputs[0].stderr.lines().filter(|line| line.contains(WARNING)).collect();
            let [warning] = warnings[..] else { panic!("{warnings:?}") };
            assert!(warning.contains("for rank 1 ("), "{warning}");
            assert!(warning.ends_with("last call was #1, broadcast of 12 bytes with root 1"), "{warning}");
        },
    );
}

#[test]
fn a_timeout_names_the_rank_that_is_missing_and_tells_it() {
    for (setting, own) in [("50ms", None), ("1h", Some(Duration::from_millis(50)))] {
        Job::new(2).env_of(0, "UNISONO_TIMEOUT", setting).run(|context| {
            if rank() == 1 {
                signals::wait("gave up");
                context.world().fanin(0).unwrap();
            }
            let call = if rank() == 0 { Collective::fanin(0) } else { Collective::barrier() };
            let outcome =
                context.world().run(own.into_iter().filter(|_| rank() == 0).fold(call, Collective::timeout));
            let error = assert_fails(outcome, ErrorKind::TimedOut, &["50ms", "rank 1 (", "no collective"]);
            assert_eq!(error.rank(), Some(TeamRank(1)));
            signals::raise("gave up");
        });
    }
}
