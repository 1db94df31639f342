//! Calls that end early, while a NIC may still reach their buffers.

use testkit::endings::{abandon, assert_all_report, assert_never_written};
use testkit::{Traffic, assert_fails, assert_works, duplicate, faults, rank, signals};
use unisono::{Collective, Context, ErrorKind, Op};

use crate::fabric::{LONG, job};

/// Shows that a long broadcast is read from the root's buffer, in a job whose ranks are now connected.
fn assert_reads(context: &Context) {
    assert_works(&context.world());
    context.world().broadcast(&mut vec![0_u8; LONG], 0).unwrap();
    Traffic::of(context).assert_only("rc").assert_used(&["rc/read"]);
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_buffer_that_was_given_up_is_never_written() {
    job(&[0, 1], "rc").run(|context| {
        assert_reads(context);
        for len in [8, 5000, LONG] {
            assert_never_written(context, Box::new(vec![0_u8; len]), |context, team, buffer| {
                abandon(context, team, Collective::broadcast(buffer, 1));
            });
        }
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn the_reader_of_a_buffer_that_was_given_up_gets_an_error() {
    job(&[0, 1], "rc").run(|context| {
        let (world, mut buffer) = (context.world(), vec![1_u8; LONG]);
        let team = duplicate(&world);
        assert_reads(context);
        if rank() == 0 {
            abandon(context, &team, Collective::broadcast(&mut buffer, 0));
            buffer.fill(0xee);
        }
        signals::meet_progressing("reused", context);
        if rank() == 1 {
            assert_fails(team.broadcast(&mut buffer, 0), ErrorKind::Aborted, &["rank 0 ("]);
        }
        assert_works(&world);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn the_reader_of_a_killed_ranks_buffer_names_it() {
    job(&[0, 1], "rc").losing(1, libc::SIGKILL).run(|context| {
        let (world, mut buffer) = (context.world(), vec![1_u8; LONG]);
        assert_reads(context);
        if rank() == 1 {
            let lent = context.scope(|scope| {
                scope.post(&world, Collective::broadcast(&mut buffer, 1)).map(|_| faults::die())
            });
            lent.unwrap();
        }
        faults::wait_until_dead();
        assert_fails(world.broadcast(&mut buffer, 1), ErrorKind::PeerLost, &["rank 1 (", "has died"]);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn different_counts_are_reported() {
    for transport in ["rc", "ud"] {
        job(&[0, 1, 2], transport).run(|context| {
            for (count, other) in [(2, 3), (2, LONG), (LONG, LONG + 1)] {
                let words = [count, other].map(|count| format!("of {count} x u8"));
                assert_all_report(context, &[&words[0], &words[1]], |team, is_odd| {
                    team.allreduce_in_place(&mut vec![0_u8; if is_odd { other } else { count }], Op::Sum)
                });
            }
            Traffic::of(context).assert_only(transport);
        });
    }
}
