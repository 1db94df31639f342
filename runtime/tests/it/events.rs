//! Dependencies, threads and hooks.

use std::thread;

use unisono::{Collective, Context, ErrorKind, Event, Op, Settings};

use crate::harness::{Job, assert_fails, assert_sums, assert_works, duplicate, rank, signals, triangle};

#[test]
fn a_collective_starts_after_the_events_that_it_depends_on() {
    Job::new(3).run(|context| {
        let (world, ready) = (context.world(), Event::new());
        let (mut sums, mut gathered) = (vec![rank() + 1; 50_000], vec![0; 150_000]);
        let outcome = context.scope(|scope| {
            let sums = scope.share(&mut sums);
            let sum = Collective::allreduce_in_place(sums.destination(), Op::Sum);
            let first = scope.post_after(&world, std::slice::from_ref(&ready), sum)?;
            let gather = Collective::allgather(sums.source(), &mut gathered);
            let second = scope.post_after(&world, &[first.completion()], gather)?;
            // A later call overtakes those that are held back.
            assert_works(&world);
            assert_eq!((first.test(), second.test()), (None, None));
            ready.signal();
            second.wait()
        });
        outcome.unwrap();
        assert!(gathered == vec![triangle(&world); 150_000]);
    });
}

#[test]
fn a_collective_fails_if_what_it_depends_on_has() {
    Job::new(2).run(|context| {
        let [one, other] = [(); 2].map(|()| duplicate(&context.world()));
        // It is dropped while it waits for an event that never happens.
        let failed = one.persistent((), |()| Ok(Collective::barrier())).start_after(&[Event::new()]).unwrap();
        let outcome =
            context.scope(|scope| scope.post_after(&other, &[failed], Collective::barrier())?.wait());
        assert_fails(outcome, ErrorKind::Aborted, &["a task that it waited for failed", "gave up"]);
        assert_works(&context.world());
    });
}

#[test]
fn threads_run_collectives_on_their_own_teams_and_tags() {
    Job::new(3).run_bare(|| {
        let context = Context::builder().build_multi().unwrap();
        thread::scope(|threads| {
            for tag in 0..4 {
                let (world, own) = (context.world(), duplicate(&context.world()));
                threads.spawn(move || {
                    for round in 0..60 {
                        let count = [1, 1000, 100_000][round % 3];
                        assert_sums(&own, count);
                        let mut sums = vec![tag; count];
                        world.run(Collective::allreduce_in_place(&mut sums, Op::Sum).tag(tag)).unwrap();
                        assert!(sums == vec![3 * tag; count]);
                    }
                });
            }
        });
    });
}

#[test]
fn ranks_may_be_threads_of_one_process() {
    thread::scope(|threads| {
        for mut link in unisono::launch::in_process(3).unwrap() {
            threads.spawn(move || {
                let context =
                    Context::builder().settings(Settings::default()).bootstrap(&mut link).build().unwrap();
                [1, 1 << 20].into_iter().for_each(|count| assert_sums(&context.world(), count));
            });
        }
    });
}

#[test]
fn the_progress_thread_finishes_a_collective_while_the_program_makes_no_call() {
    Job::new(2).env("UNISONO_PROGRESS_THREAD", "on").run(|context| {
        let world = context.world();
        let mut persistent =
            world.persistent(vec![0_u8; 8 << 20], |sums| Ok(Collective::allreduce_in_place(sums, Op::Sum)));
        for round in 1..=3 {
            persistent.wait().unwrap().fill(round);
            let ended = persistent.start().unwrap();
            signals::until(|| ended.outcome()).unwrap();
            assert!(*persistent.wait().unwrap() == vec![2 * round; 8 << 20]);
        }
    });
}

#[test]
fn a_wait_calls_the_progress_hook() {
    Job::new(2).run_bare(|| {
        let context = Context::builder().progress_hook(|| signals::raise("hook")).build().unwrap();
        if rank() == 1 {
            signals::wait("hook");
        }
        assert_works(&context.world());
    });
}
