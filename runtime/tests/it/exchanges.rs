//! Tagged messages, active messages and windows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use unisono::{ErrorKind, MAX_ACTIVE_MESSAGE, TeamRank};

use crate::harness::exchanges::{self, Effort};
use crate::harness::network::UNEVEN_NODES;
use crate::harness::{Job, Traffic, assert_fails, assert_works, rank, signals};

const EFFORT: Effort = Effort { longest: 300_007, rounds: 300 };

fn on_each_transport(ranks: u32, test: impl Fn(Job)) {
    ["shm", "tcp"]
        .into_iter()
        .for_each(|transport| test(Job::new(ranks).env("UNISONO_TRANSPORTS", transport)));
}

#[test]
fn they_work_from_many_threads_on_one_node_on_tcp_and_on_both() {
    for (job, transports) in
        [(Job::new(3), "shm"), (Job::new(3), "tcp"), (Job::on_nodes(&UNEVEN_NODES), "shm,tcp")]
    {
        job.env("UNISONO_TRANSPORTS", transports)
            .run_bare(|| _ = Traffic::of(&exchanges::all(EFFORT)).assert_only(transports));
    }
}

#[test]
fn bad_arguments_are_named_and_harm_nothing() {
    on_each_transport(2, |job| {
        job.run(|context| {
            let (world, other, invalid) = (context.world(), 1 - rank(), ErrorKind::InvalidArgument);
            assert_fails(world.endpoint(2), invalid, &["rank 2 is outside"]);
            assert_fails(world.endpoint(rank()).unwrap().send(0, &[1_u8]), invalid, &["is this rank"]);
            let too_long = vec![0; MAX_ACTIVE_MESSAGE + 1];
            assert_fails(
                world.endpoint(other).unwrap().notify(0, &too_long),
                invalid,
                &["the limit is 1048576"],
            );
            let _handler = world.on_message(4, |_, _| {}).unwrap();
            assert_fails(world.on_message(4, |_, _| {}).map(drop), invalid, &["id 4 already"]);

            let window = world.window::<u64>(4).unwrap();
            assert_fails(
                window.put(other, 3, &[1, 2]),
                invalid,
                &["2 elements from element 3", "within the 4"],
            );
            assert_fails(window.get(other, usize::MAX, &mut [0]), invalid, &["get on a window"]);
            assert_fails(window.fetch_add(2, 0, 1), invalid, &["rank 2 is outside"]);
            window.close().unwrap();
            let len = if rank() == 1 { 1 << 50 } else { 1 };
            assert_fails(world.window::<u64>(len).map(drop), ErrorKind::System, &["allocate"]);
            assert_works(&world);
        });
    });
}

#[test]
fn a_message_of_another_length_is_an_error_that_names_its_sender() {
    on_each_transport(3, |job| {
        job.run(|context| {
            let world = context.world();
            if rank() == 2 {
                world.endpoint(1).unwrap().send(9, &[1_u32; 3]).unwrap();
            } else if rank() == 1 {
                let outcome = world.endpoint(2).unwrap().receive(9, &mut [0_u32; 2]);
                let words = ["message #1 with tag 9", "from rank 2 to rank 1", "12 bytes", "8 bytes"];
                assert_eq!(assert_fails(outcome, ErrorKind::Mismatch, &words).rank(), Some(TeamRank(2)));
            }
            assert_works(&world);
        });
    });
}

#[test]
fn an_active_message_waits_for_its_handler_and_goes_with_it() {
    on_each_transport(2, |job| {
        job.run(|context| {
            let (world, handled) = (context.world(), Arc::new(AtomicU32::new(0)));
            let listen = |id| {
                let handled = Arc::clone(&handled);
                world.on_message(id, move |_, bytes| _ = handled.fetch_add(bytes[0].into(), Relaxed)).unwrap()
            };
            drop(listen(2));
            let _last = listen(3);
            for (id, value) in [(1, 1), (2, 10), (3, 100)] {
                world.endpoint(1 - rank()).unwrap().notify(id, &[value]).unwrap();
            }
            world.barrier().unwrap();
            context.progress();
            assert_eq!(handled.load(Relaxed), 0);
            let _first = listen(1);
            while handled.load(Relaxed) < 101 {
                context.progress();
            }
            assert_eq!(handled.load(Relaxed), 101);
        });
    });
}

#[test]
fn an_operation_on_a_dead_rank_names_it() {
    Job::new(2).env("UNISONO_TRANSPORTS", "tcp").losing(1, libc::SIGKILL).run(|context| {
        let (world, words) = (context.world(), ["rank 1 (", "has died"]);
        let window = world.window::<u64>(1).unwrap();
        if rank() == 1 {
            signals::wait("made");
            // SAFETY: it takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        signals::publish("made", "");
        let outcome = std::iter::repeat_with(|| window.fetch_add(1, 0, 1)).find(Result::is_err).unwrap();
        assert_eq!(assert_fails(outcome, ErrorKind::PeerLost, &words).rank(), Some(TeamRank(1)));
        let peer = world.endpoint(1).unwrap();
        assert_fails(peer.notify(0, &[1]), ErrorKind::PeerLost, &words);
        assert_fails(peer.receive(0, &mut [0_u8]), ErrorKind::PeerLost, &words);
    });
}
