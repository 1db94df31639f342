//! What tagged messages, active messages and windows must do on any transport. All ranks call each function.

use std::sync::{Arc, Mutex};
use std::thread;

use unisono::{Context, Multi, Op, Team};

use crate::signals;

const THREADS: u32 = 3;

/// How much to try.
#[derive(Clone, Copy)]
pub struct Effort {
    /// Elements of 8 bytes in the longest message.
    pub longest: usize,
    /// Repeats of the short operations.
    pub rounds: u32,
}

/// Runs all of them on a context for many threads, which it returns for the sake of its counters.
pub fn all(effort: Effort) -> Context<Multi> {
    let context = Context::builder().build_multi().unwrap();
    tagged_messages_match_by_tag_and_keep_their_order(&context, effort);
    active_messages_are_handled_in_order_and_may_be_answered(&context, effort);
    puts_and_gets_move_every_byte(&context.world(), effort);
    a_fence_puts_data_before_its_flag(&context.world(), effort);
    atomics_of_all_ranks_and_threads_agree(&context.world(), effort);
    a_target_that_makes_no_call_is_served(&context.world());
    context
}

fn pattern(seed: u32, len: usize) -> Vec<u64> {
    (0..len as u64).map(|index| (index << 20 | u64::from(seed)).wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

/// The next rank, and the one before.
fn neighbours(world: &Team<Multi>) -> [u32; 2] {
    [1, world.size() - 1].map(|distance| (world.rank() + distance) % world.size())
}

fn on_threads<R: Send>(work: impl Fn(u32) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|number| scope.spawn(move || work(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Effort {
    fn lengths(self) -> [usize; 6] {
        [1, 0, self.longest, 30, 4099, 1]
    }
}

fn tagged_messages_match_by_tag_and_keep_their_order(context: &Context<Multi>, effort: Effort) {
    let world = context.world();
    let [next, before] = neighbours(&world);
    on_threads(|thread| {
        let tags = [2 * thread, 2 * thread + 1];
        let messages = |from: u32, tag: u32| {
            (0..).zip(effort.lengths()).map(move |(number, len)| pattern(from << 12 | tag << 4 | number, len))
        };
        let sent = tags.map(|tag| Vec::from_iter(messages(world.rank(), tag)));
        let mut received = tags.map(|_| effort.lengths().map(|len| vec![0_u64; len]));
        context
            .scope(|scope| {
                for (tag, messages) in tags.into_iter().zip(&sent) {
                    messages
                        .iter()
                        .try_for_each(|message| scope.send(&world.endpoint(next)?, tag, message).map(drop))?;
                }
                // The later tag first, and each message waited for in turn.
                for (tag, buffers) in tags.into_iter().zip(&mut received).rev() {
                    buffers.iter_mut().try_for_each(|buffer| world.endpoint(before)?.receive(tag, buffer))?;
                }
                Ok(())
            })
            .unwrap();
        assert!(tags.into_iter().zip(received).all(|(tag, buffers)| messages(before, tag).eq(buffers)));
    });
}

fn active_messages_are_handled_in_order_and_may_be_answered(context: &Context<Multi>, effort: Effort) {
    const ASK: u32 = 1;
    const ANSWER: u32 = 2;
    let world = context.world();
    let lengths = (0..effort.rounds).map(|round| round as usize % 7).chain([effort.longest.min(1 << 17)]);
    let questions: Vec<_> = (0..).zip(lengths).map(|(number, len)| pattern(number, len)).collect();
    let answers = Arc::new(Mutex::new(vec![Vec::new(); world.size() as usize]));
    let noted = Arc::clone(&answers);
    let note = move |from: &unisono::Endpoint<Multi>, bytes: &[u8]| {
        noted.lock().unwrap()[from.rank() as usize].push(bytemuck::pod_collect_to_vec::<u8, u64>(bytes));
    };
    let _handlers = [
        world.on_message(ANSWER, note).unwrap(),
        world.on_message(ASK, |from, bytes| from.notify(ANSWER, bytes).unwrap()).unwrap(),
    ];
    for question in &questions {
        (0..world.size()).for_each(|rank| {
            world.endpoint(rank).unwrap().notify(ASK, bytemuck::cast_slice(question)).unwrap()
        });
    }
    while answers.lock().unwrap().iter().any(|theirs| theirs.len() < questions.len()) {
        context.progress();
    }
    world.barrier().unwrap();
    assert!(answers.lock().unwrap().iter().all(|theirs| *theirs == questions));
}

fn puts_and_gets_move_every_byte(world: &Team<Multi>, effort: Effort) {
    let ([next, before], me) = (neighbours(world), world.rank());
    // Each member has another length, and a guard on either side.
    let window = world.window::<u64>(effort.longest + 2 + me as usize).unwrap();
    assert_eq!(window.len(next), Some(effort.longest + 2 + next as usize));
    for (number, len) in (0..).zip(effort.lengths()) {
        window.put(me, 0, &vec![7; len + 2]).unwrap();
        world.barrier().unwrap();
        let mut data = pattern(me << 4 | number, len);
        window.put(next, 1, &data).unwrap();
        data.fill(0);
        window.flush().unwrap();
        world.barrier().unwrap();
        for (owner, writer) in [(me, before), (next, me)] {
            let mut seen = vec![0; len + 2];
            window.get(owner, 0, &mut seen).unwrap();
            assert!(
                seen == [&[7][..], &pattern(writer << 4 | number, len), &[7]].concat(),
                "{len} elements of rank {owner}"
            );
        }
        world.barrier().unwrap();
    }
    window.close().unwrap();
}

fn a_fence_puts_data_before_its_flag(world: &Team<Multi>, effort: Effort) {
    const LEN: usize = 5000;
    let ([next, _], rounds) = (neighbours(world), effort.rounds.min(20));
    let window = world.window::<u64>(1 + LEN * rounds as usize).unwrap();
    for round in 0..rounds {
        let (place, mut seen) = (1 + LEN * round as usize, vec![0; LEN]);
        window.put(next, place, &pattern(round, LEN)).unwrap();
        window.fence().unwrap();
        window.fetch_add(next, 0, 1).unwrap();
        while window.fetch_add(world.rank(), 0, 0).unwrap() <= round.into() {
            thread::yield_now();
        }
        window.get(world.rank(), place, &mut seen).unwrap();
        assert!(seen == pattern(round, LEN), "round {round}");
    }
    window.close().unwrap();
}

fn atomics_of_all_ranks_and_threads_agree(world: &Team<Multi>, effort: Effort) {
    let window = world.window::<u64>(3).unwrap();
    let each = on_threads(|thread| {
        let tickets: Vec<_> = (0..effort.rounds).map(|_| window.fetch_add(0, 0, 1).unwrap()).collect();
        let won = u64::from(window.compare_swap(0, 1, 0, 1).unwrap() == 0);
        (tickets, won, window.swap(0, 2, u64::from(world.rank() * THREADS + thread + 1)).unwrap())
    });
    let callers = u64::from(world.size() * THREADS);
    let mine: Vec<_> = each.iter().flat_map(|(tickets, ..)| tickets.clone()).collect();
    let mut tickets = vec![0; mine.len() * world.size() as usize];
    world.allgather(&mine, &mut tickets).unwrap();
    tickets.sort_unstable();
    assert!(
        tickets.into_iter().eq(0..callers * u64::from(effort.rounds)),
        "a ticket was lost or given twice"
    );

    let mut sums = [each.iter().map(|its| its.1).sum(), each.iter().map(|its| its.2).sum::<u64>()];
    world.allreduce_in_place(&mut sums, Op::Sum).unwrap();
    // Each value that was swapped in came out once, or is still there.
    assert_eq!([sums[0], sums[1] + window.fetch_add(0, 2, 0).unwrap()], [1, callers * (callers + 1) / 2]);
    window.close().unwrap();
}

fn a_target_that_makes_no_call_is_served(world: &Team<Multi>) {
    let (window, last) = (world.window::<u64>(2).unwrap(), world.size() - 1);
    if world.rank() == 0 {
        signals::wait("computing");
        let mut seen = [0; 2];
        window.put(last, 0, &[5]).unwrap();
        window.flush_to(last).unwrap();
        window.fetch_add(last, 1, 6).unwrap();
        window.get(last, 0, &mut seen).unwrap();
        assert_eq!(seen, [5, 6]);
        signals::publish("served", "");
    } else if world.rank() == last {
        signals::publish("computing", "");
        signals::wait("served");
    }
    window.close().unwrap();
}
