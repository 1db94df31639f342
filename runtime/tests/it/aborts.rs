//! Requests that end early, and the memory that they leave behind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr};

use unisono::{Collective, Context, Custom, ErrorKind, Op, Team, TeamRank};

use crate::harness::endings::{self, abandon};
use crate::harness::{Job, Mechanism, assert_fails, assert_works, duplicate, messages, rank, signals, xpmem};

const LONG: usize = 8 << 20;

fn assert_never_written(give_up: fn(&Context, &Team, &mut [u8])) {
    for mechanism in Mechanism::available() {
        mechanism.job(2).run(|context| {
            for len in [8, 5000, LONG] {
                endings::assert_never_written(context, mechanism.allocate(context, len), give_up);
            }
        });
    }
}

#[test]
fn a_scope_that_fails_leaves_its_buffers_alone() {
    assert_never_written(|context, team, buffer| abandon(context, team, Collective::broadcast(buffer, 1)));
}

#[test]
fn a_request_forgotten_in_a_scope_that_panics_leaves_its_buffers_alone() {
    assert_never_written(|context, team, buffer| {
        let body = AssertUnwindSafe(|| {
            context.scope::<()>(|scope| {
                mem::forget(scope.post(team, Collective::broadcast(buffer, 1)));
                panic!("on purpose")
            })
        });
        catch_unwind(body).unwrap_err();
    });
}

#[test]
fn a_dropped_persistent_collective_leaves_its_buffers_alone() {
    assert_never_written(|_, team, buffer| {
        let mut persistent = team.persistent(ptr::from_mut(buffer), |&mut buffer| {
            // SAFETY: the buffer outlives the collective, and nothing else uses it meanwhile.
            Ok(Collective::broadcast(unsafe { &mut *buffer }, 1))
        });
        persistent.start().unwrap();
    });
}

#[test]
fn a_forgotten_persistent_collective_still_finishes() {
    Job::new(2).run(|context| {
        let world = context.world();
        let mut persistent =
            world.persistent(vec![1_u8; LONG], |sums| Ok(Collective::allreduce_in_place(sums, Op::Sum)));
        let ended = persistent.start().unwrap();
        mem::forget(persistent);
        context.scope(|scope| scope.post_after(&world, &[ended], Collective::barrier())?.wait()).unwrap();
    });
}

#[test]
fn the_reader_of_a_revoked_loan_gets_an_error() {
    for mechanism in Mechanism::lending() {
        mechanism.job(2).env("UNISONO_ROUTE", "direct").run(|context| {
            let (world, team) = (context.world(), duplicate(&context.world()));
            let mut memory = mechanism.allocate(context, LONG);
            // Both have now shown what they can read.
            world.barrier().unwrap();
            if rank() == 0 {
                abandon(context, &team, Collective::broadcast((*memory).as_mut(), 0));
                assert_eq!(messages(context, mechanism.name()), 1);
                (*memory).as_mut().fill(0xee);
                signals::raise("reused");
            } else {
                signals::wait("reused");
                assert_fails(team.broadcast((*memory).as_mut(), 0), ErrorKind::Aborted, &["rank 0 ("]);
            }
            assert_works(&world);
        });
    }
}

#[test]
fn the_reader_of_a_revoked_loan_hears_why_the_lender_failed() {
    for mechanism in Mechanism::lending() {
        mechanism.job(2).env("UNISONO_ROUTE", "direct").run(|context| {
            let (world, mut memory) = (context.world(), mechanism.allocate(context, LONG));
            world.barrier().unwrap();
            if rank() == 1 {
                signals::wait("timed out");
            }
            let patience = Duration::from_millis(if rank() == 0 { 20 } else { 60_000 });
            let outcome = world.run(Collective::broadcast((*memory).as_mut(), 0).timeout(patience));
            assert_fails(outcome, ErrorKind::TimedOut, &["timed out after 20ms"]);
            assert_eq!(messages(context, mechanism.name()), u64::from(rank() == 0));
            signals::raise("timed out");
            signals::meet("done", 2);
        });
    }
}

#[test]
fn a_panicking_operation_fails_the_call_on_every_rank_that_needs_it() {
    Job::new(3).env("UNISONO_ROUTE", "knomial:2").run(|context| {
        let faulty = Custom::commutative(|_: u32, _| panic!("on purpose"));
        let outcome = duplicate(&context.world()).allreduce_in_place(&mut [1], &faulty);
        assert_fails(outcome, ErrorKind::Callback, &["operation panicked"]);
        assert_works(&context.world());
    });
}

/// Rank 0 lends a buffer through XPMEM, and `then` runs before rank 1 reads it.
fn broadcast_by_xpmem(context: &Context, then: fn()) -> unisono::Result<()> {
    let (team, mut buffer) = (duplicate(&context.world()), xpmem::Buffer::new(LONG));
    team.barrier()?;
    if rank() == 1 {
        signals::wait("lent");
    }
    context.scope(|scope| {
        scope.post(&team, Collective::broadcast(&mut buffer, 0).tag(0))?;
        if rank() == 0 {
            assert_eq!(messages(context, "xpmem"), 1);
            then();
            signals::raise("lent");
        }
        Ok(())
    })
}

#[test]
fn reading_xpmem_pages_that_are_gone_is_an_error_and_no_crash() {
    if Mechanism::Xpmem.is_available() {
        Mechanism::Xpmem.job(2).run(|context| {
            // SAFETY: the root only lends its buffer, and never looks at it.
            let outcome = broadcast_by_xpmem(context, || unsafe { xpmem::unmap_all() });
            if rank() == 1 {
                assert_eq!(outcome.unwrap_err().rank(), Some(TeamRank(0)));
            }
            assert_works(&context.world());
        });
    }
}

fn sigbus_handler() -> usize {
    // SAFETY: all zeros is a valid `sigaction`, and the action is only read.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

#[test]
fn a_foreign_sigbus_goes_to_the_programs_handler() {
    static CAUGHT: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: i32) {
        CAUGHT.fetch_add(1, SeqCst);
    }
    if Mechanism::Xpmem.is_available() {
        Mechanism::Xpmem.job(2).run_bare(|| {
            let own = count as extern "C" fn(i32) as usize;
            // SAFETY: the handler touches only an atomic.
            unsafe { libc::signal(libc::SIGBUS, own) };
            let context = Context::new().unwrap();
            broadcast_by_xpmem(&context, || {}).unwrap();
            assert_eq!(sigbus_handler() != own, rank() == 1, "only a rank that has attached needs ours");
            // SAFETY: it takes no pointer.
            unsafe { libc::raise(libc::SIGBUS) };
            assert_eq!(CAUGHT.load(SeqCst), 1);
            drop(context);
            assert_eq!(sigbus_handler(), own);
        });
    }
}

#[test]
fn a_foreign_sigbus_without_a_handler_still_kills() {
    if Mechanism::Xpmem.is_available() {
        Mechanism::Xpmem.job(2).losing(1, libc::SIGBUS).run(|context| {
            // SAFETY: these take no pointer. A process that is not dumpable leaves no core file.
            unsafe {
                libc::signal(libc::SIGBUS, libc::SIG_DFL);
                broadcast_by_xpmem(context, || {}).unwrap();
                if rank() == 1 {
                    libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
                    libc::raise(libc::SIGBUS);
                }
            }
        });
    }
}
