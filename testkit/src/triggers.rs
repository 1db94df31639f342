//! Collectives that start and end while the program makes no call. Each sums `count` elements on the world.

use std::thread;

use unisono::{Collective, Context, Counter, Event, Op, Persistent, Single, Team};

use crate::{rank, signals, triangle};

/// All ranks call it.
pub fn all(context: &Context, count: usize) {
    let world = context.world();
    threads_fill_the_buffer_and_a_counter_fires_it(&world, count);
    a_chain_runs_against_the_order_of_its_calls(&world, count);
    peers_fire_it_through_a_window(&world, count);
}

fn sum_of_ranks(team: &Team, count: usize) -> Persistent<Vec<u32>, Single> {
    team.persistent(vec![rank() + 1; count], |sums| Ok(Collective::allreduce_in_place(sums, Op::Sum)))
}

/// An event's outcome drives no progress.
fn await_idly(event: &Event) {
    signals::until(|| event.outcome()).unwrap();
}

fn threads_fill_the_buffer_and_a_counter_fires_it(team: &Team, count: usize) {
    let (mut sums, counter) = (sum_of_ranks(team, count), Counter::new());
    for round in 1..=3 {
        let (draft, ended) = sums.arm::<u32>(&[counter.reaches(2 * u64::from(round))]).unwrap();
        thread::scope(|threads| {
            for mut part in draft.into_chunks(count.div_ceil(3)) {
                threads.spawn(move || part.fill(round * (rank() + 1)));
            }
        });
        counter.add(1);
        // All but the first rank fire it, and later calls overtake it.
        counter.add((rank() > 0).into());
        let mut total = [1_u32];
        team.allreduce_in_place(&mut total, Op::Sum).unwrap();
        assert_eq!((total[0], ended.outcome().filter(|_| rank() == 0)), (team.size(), None));
        counter.add((rank() == 0).into());
        await_idly(&ended);
        assert!(*sums.wait().unwrap() == vec![round * triangle(team); count]);
    }
}

fn a_chain_runs_against_the_order_of_its_calls(team: &Team, count: usize) {
    let ([mut last, mut second, mut first], go, ends) =
        ([(); 3].map(|()| sum_of_ranks(team, count)), Event::new(), Counter::new());
    let ended = last.trigger(&[ends.reaches(2)]).unwrap();
    let begun = first.trigger(std::slice::from_ref(&go)).unwrap();
    ends.add_after(&begun, 1).unwrap();
    ends.add_after(&second.trigger(&[begun]).unwrap(), 1).unwrap();
    assert_eq!((ends.value(), ended.outcome()), (0, None));
    go.signal();
    await_idly(&ended);
    assert_eq!(ends.value(), 2);
    for mut sums in [first, second, last] {
        assert!(*sums.wait().unwrap() == vec![triangle(team); count]);
    }
}

fn peers_fire_it_through_a_window(team: &Team, count: usize) {
    let (window, mut sums) = (team.window::<u64>(1).unwrap(), sum_of_ranks(team, count));
    let ended = sums.trigger(&[window.reaches(0, 2).unwrap()]).unwrap();
    let add_to_all = || (0..team.size()).for_each(|member| _ = window.fetch_add(member, 0, 1).unwrap());
    (rank() == 0).then(add_to_all);
    signals::meet("one short", team.size());
    assert_eq!(ended.outcome(), None);
    signals::meet("seen to wait", team.size());
    (rank() == 1).then(add_to_all);
    await_idly(&ended);
    assert!(*sums.wait().unwrap() == vec![triangle(team); count]);
    window.close().unwrap();
}
