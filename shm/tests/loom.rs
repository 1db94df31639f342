//! Runs the lock-free source files that ship, unchanged, under loom: every interleaving, and every
//! stale value that their memory orderings allow.

#[allow(dead_code)]
#[path = "../src"]
mod shipped {
    pub mod bulletin;
    pub mod ledger;
    pub mod pool;
    pub mod ring;
}

/// Stands in for `src/sync.rs`.
mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
}

use std::rc::Rc;

use loom::thread::{self, JoinHandle};
use shipped::bulletin::Bulletin;
use shipped::ledger::Entry;
use shipped::pool::{LINE, Pool};
use shipped::ring::{Consumer, Producer, Ring, Slot};
use sync::Ordering::Relaxed;
use sync::{AtomicU64, UnsafeCell};

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// Runs `body` as another rank. Loom's threads take turns on one real thread, so an `Rc` may be shared,
/// and it adds no ordering that the code under test lacks.
fn peer<S: 'static>(shared: &Rc<S>, body: impl FnOnce(&S) + 'static) -> JoinHandle<()> {
    let shared = Rc::clone(shared);
    thread::spawn(move || body(&shared))
}

/// Plain memory. Loom fails the test if two accesses to it race.
#[derive(Default)]
struct Buffer(UnsafeCell<u64>);

impl Buffer {
    fn get(&self) -> u64 {
        self.0.with(read)
    }

    fn set(&self, value: u64) {
        // SAFETY: loom panics before it hands out a pointer that races.
        self.0.with_mut(|word| unsafe { word.write(value) });
    }
}

fn read(word: *const u64) -> u64 {
    // SAFETY: loom panics before it hands out a pointer that races.
    unsafe { word.read() }
}

/// The memory of a ring of two slots.
#[derive(Default)]
struct Channel {
    slots: [Slot<u64>; 2],
    released: AtomicU64,
}

impl Channel {
    fn ring(&self) -> Ring<u64> {
        // SAFETY: each test makes one end of each kind, and keeps the channel for as long as they last.
        unsafe { Ring::new(self.slots.as_ptr(), self.slots.len(), &self.released) }
    }
}

fn send(producer: &mut Producer<u64>, message: u64) -> u64 {
    until(|| producer.has_room().then_some(()));
    // SAFETY: there is room.
    unsafe { producer.push(|slot| slot.write(message)) }
}

#[test]
fn a_ring_delivers_in_order_and_reuses_only_released_slots() {
    loom::model(|| {
        let channel = Rc::new(Channel::default());
        let receiver = peer(&channel, |channel| {
            let mut consumer = Consumer::new(channel.ring());
            for message in 1..=4 {
                assert_eq!(until(|| consumer.pop(read)), message);
                consumer.release();
            }
            assert_eq!(consumer.peek(read), None);
        });
        let mut producer = Producer::new(channel.ring());
        (1..=4).for_each(|message| assert_eq!(send(&mut producer, message), message));
        receiver.join().unwrap();
        assert!(producer.is_drained());
    });
}

#[test]
fn a_message_that_is_held_stays_in_its_slot() {
    loom::model(|| {
        let channel = Rc::new(Channel::default());
        let receiver = peer(&channel, |channel| {
            let mut consumer = Consumer::new(channel.ring());
            let held = [(); 2].map(|()| until(|| consumer.pop(|slot| slot)));
            assert_eq!(held.map(read), [1, 2]);
            consumer.release();
            assert_eq!(until(|| consumer.pop(read)), 3);
            assert_eq!(read(held[1]), 2);
        });
        let mut producer = Producer::new(channel.ring());
        (1..=3).for_each(|message| _ = send(&mut producer, message));
        receiver.join().unwrap();
        assert!(producer.has_released(1) && !producer.has_released(2));
    });
}

/// Sends payload `n` through a pool of `blocks` blocks to the peers that `receivers[n]` lists.
fn through_the_pool(peers: usize, blocks: usize, receivers: &'static [&'static [usize]]) {
    loom::model(move || {
        let channels: Vec<_> = (0..peers).map(|_| Channel::default()).collect();
        let shared = Rc::new((channels, (0..blocks).map(|_| Buffer::default()).collect::<Vec<_>>()));
        let receive = |me: usize| {
            peer(&shared, move |(channels, lines)| {
                let mut consumer = Consumer::new(channels[me].ring());
                for (payload, _) in (1..).zip(receivers).filter(|(_, to)| to.contains(&me)) {
                    assert_eq!(lines[until(|| consumer.pop(read)) as usize].get(), payload);
                    consumer.release();
                }
            })
        };
        let threads: Vec<_> = (0..peers).map(receive).collect();
        let (channels, lines) = &*shared;
        let mut rings: Vec<_> = channels.iter().map(|channel| Producer::new(channel.ring())).collect();
        let mut pool = Pool::new(blocks, LINE, peers);
        for (payload, &to) in (1..).zip(receivers) {
            let line = until(|| pool.reserve(LINE, |peer, count| rings[peer].has_released(count))) / LINE;
            lines[line].set(payload);
            to.iter().for_each(|&peer| pool.hold(peer, send(&mut rings[peer], line as u64)));
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_pool_block_is_rewritten_only_after_its_reader_has_released_it() {
    through_the_pool(1, 1, &[&[0], &[0], &[0]]);
    through_the_pool(1, 2, &[&[0], &[0], &[0]]);
}

#[test]
fn a_pool_block_with_two_readers_waits_for_both() {
    through_the_pool(2, 1, &[&[0, 1], &[]]);
}

#[test]
fn a_buffer_whose_loan_was_returned_may_be_rewritten() {
    loom::model(|| {
        let shared = Rc::new((Entry::default(), Buffer::default(), Channel::default()));
        let borrower = peer(&shared, |(entry, buffer, channel)| {
            let ticket = until(|| Consumer::new(channel.ring()).peek(read));
            assert_eq!(buffer.get(), 10);
            assert!(entry.holds(ticket));
            entry.give_back(ticket);
        });
        let (entry, buffer, channel) = &*shared;
        buffer.set(10);
        entry.open(1);
        send(&mut Producer::new(channel.ring()), 1);
        until(|| entry.is_returned(1).then_some(()));
        buffer.set(20);
        borrower.join().unwrap();
    });
}

#[test]
fn a_reader_that_sees_a_revoked_buffer_change_finds_the_loan_closed() {
    loom::model(|| {
        // This read races by design, so the buffer is a relaxed atomic.
        let shared = Rc::new((Entry::default(), AtomicU64::new(10)));
        let (entry, buffer) = &*shared;
        entry.open(1);
        let borrower = peer(&shared, |(entry, buffer)| {
            let seen = buffer.load(Relaxed);
            assert!(!entry.holds(1) || seen == 10);
        });
        entry.close();
        buffer.store(20, Relaxed);
        borrower.join().unwrap();
    });
}

#[test]
fn a_late_return_leaves_the_next_loan_alone() {
    loom::model(|| {
        let entry = Rc::new(Entry::default());
        entry.open(1);
        let borrower = peer(&entry, |entry| entry.give_back(1));
        entry.close();
        entry.open(2);
        borrower.join().unwrap();
        assert!(entry.holds(2) && !entry.is_returned(2));
    });
}

#[test]
fn a_bulletin_is_read_whole_or_not_at_all() {
    loom::model(|| {
        let bulletin = Rc::new(Bulletin::default());
        assert_eq!(bulletin.read(), None);
        bulletin.write([1; 4]);
        // The writer must be the first thread: loom never lets it overtake a reader that starts ahead.
        let reader = peer(&bulletin, |bulletin| {
            let seen = bulletin.read();
            assert!([None, Some([1; 4]), Some([2; 4])].contains(&seen), "{seen:?}");
        });
        bulletin.write([2; 4]);
        reader.join().unwrap();
        assert_eq!(bulletin.read(), Some([2; 4]));
    });
}
