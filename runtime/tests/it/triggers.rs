//! Collectives that start by themselves. A test sees one end by its event, which drives no progress.

use std::{fs, thread};

use unisono::{Collective, Counter, ErrorKind, Event, Kind, Op};

use crate::harness::{Job, Traffic, assert_fails, assert_works, calls, duplicate, rank, signals, triggers};

#[test]
fn triggered_calls_finish_in_the_background_on_shared_memory() {
    Job::new(3).run(|context| {
        triggers::all(context, 100_000);
        Traffic::of(context).assert_only("shm");
    });
}

#[test]
fn triggered_calls_finish_in_the_background_on_tcp() {
    Job::new(3).env("UNISONO_TRANSPORTS", "tcp").run(|context| {
        triggers::all(context, 100_000);
        Traffic::of(context).assert_only("tcp");
    });
}

#[test]
fn triggered_calls_finish_in_the_background_on_multicast() {
    Job::new(3).env("UNISONO_TRANSPORTS", "tcp").env("UNISONO_ROUTE", "multicast").run(|context| {
        triggers::all(context, 10_000);
        assert_eq!(calls(context, Kind::Allreduce, Some("multicast")), 10);
        Traffic::of(context).assert_used(&["multicast/sent"]);
    });
}

/// Whether the progress thread sleeps, and how often it has gone to sleep.
fn naps() -> (bool, String) {
    let statuses = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("status"));
    let mut statuses = statuses.filter_map(|status| fs::read_to_string(status).ok());
    statuses.find(|status| status.starts_with("Name:\tunisono\n")).map_or_else(Default::default, |status| {
        (
            status.contains("(sleeping)"),
            status.lines().filter(|line| line.contains("ctxt_switches")).collect(),
        )
    })
}

#[test]
fn the_thread_of_an_armed_call_does_not_poll() {
    Job::new(2).run(|context| {
        let (counter, mut barrier) =
            (Counter::new(), context.world().persistent((), |()| Ok(Collective::barrier())));
        let ended = barrier.trigger(&[counter.reaches(1)]).unwrap();
        // One that polled would wake a hundred times in each of these spells.
        signals::until(|| {
            let before = naps();
            thread::sleep(std::time::Duration::from_millis(100));
            (before.0 && naps() == before).then_some(())
        });
        counter.add(1);
        signals::until(|| ended.outcome()).unwrap();
    });
}

#[test]
fn a_panic_while_the_buffer_is_filled_fails_the_call_on_all_members() {
    Job::new(2).run(|context| {
        let team = duplicate(&context.world());
        let mut sums = team.persistent([0_u32; 4], |sums| Ok(Collective::allreduce_in_place(sums, Op::Sum)));
        let (draft, ended) = sums.arm::<u32>(&[]).unwrap();
        thread::scope(|threads| {
            let filler = threads.spawn(|| {
                let _draft = draft;
                assert_eq!(rank(), 0, "rank 1 has no data");
            });
            assert_eq!(filler.join().is_ok(), rank() == 0);
        });
        assert_fails(
            signals::until(|| ended.outcome()),
            ErrorKind::Aborted,
            &["filling its buffer panicked"],
        );
        assert_works(&context.world());
    });
}

#[test]
fn an_armed_call_fails_with_its_team() {
    Job::new(1).run(|context| {
        let [mut first, mut second] =
            [(); 2].map(|()| context.world().persistent((), |()| Ok(Collective::barrier())));
        let [ended, _] = [&mut first, &mut second].map(|call| call.trigger(&[Event::new()]).unwrap());
        signals::until(|| naps().0.then_some(()));
        drop(second);
        assert_fails(signals::until(|| ended.outcome()), ErrorKind::Aborted, &["the team has failed"]);
    });
}

#[test]
fn a_failure_passes_through_a_counter_to_the_thresholds_not_reached() {
    Job::new(1).run(|context| {
        let (counter, team) = (Counter::new(), duplicate(&context.world()));
        let (low, high) = (counter.reaches(1), counter.reaches(2));
        let mut barrier = team.persistent((), |()| Ok(Collective::barrier()));
        counter.add_after(&barrier.trigger(&[Event::new()]).unwrap(), 1).unwrap();
        counter.add(1);
        assert_eq!(high.outcome(), None);
        drop(barrier);
        assert_eq!([low.outcome(), counter.reaches(1).outcome()], [Some(Ok(())), Some(Ok(()))]);
        for event in [high, counter.reaches(3)] {
            assert_fails(event.outcome().unwrap(), ErrorKind::Aborted, &["gave up"]);
        }
    });
}

#[test]
fn the_event_of_a_window_fails_if_that_ends_first() {
    Job::new(1).run(|context| {
        let window = context.world().window::<u64>(1).unwrap();
        assert_fails(window.reaches(1, 1), ErrorKind::InvalidArgument, &["do not lie within"]);
        let [reached, missed] = [5, 6].map(|threshold| window.reaches(0, threshold).unwrap());
        assert_fails(Counter::new().add_after(&reached, 1), ErrorKind::InvalidArgument, &["wait for both"]);
        window.fetch_add(0, 0, 5).unwrap();
        window.close().unwrap();
        assert_eq!(reached.outcome(), Some(Ok(())));
        assert_fails(
            missed.outcome().unwrap(),
            ErrorKind::InvalidArgument,
            &["at 5, below the threshold of 6"],
        );
    });
}

#[test]
fn only_a_plain_buffer_that_the_call_may_write_is_lent() {
    Job::new(1).run(|context| {
        let world = context.world();
        let mut apart = world.persistent([0_u32], |sums| Ok(Collective::allreduce(&[1_u32], sums, Op::Sum)));
        assert_fails(apart.arm::<u32>(&[]).map(drop), ErrorKind::InvalidArgument, &["in place"]);
        let mut words = world.persistent([0_u32], |words| Ok(Collective::broadcast(words, 0)));
        assert_fails(words.arm::<u64>(&[]).map(drop), ErrorKind::InvalidArgument, &["no plain array of u64"]);
        words.arm::<u32>(&[]).unwrap().0[0] = 7;
        assert_eq!(*words.wait().unwrap(), [7]);
    });
}
