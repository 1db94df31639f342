//! Locks: the queue of Mellor-Crummey and Scott, in which each PE waits on a word of its own.
//!
//! A lock's `long` is two words. The first, on the lock's home PE, names the last in the queue. The second, on
//! each PE, hears of its successor and of its turn. So a PE has one place in the queue, for which its threads
//! line up first.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use unisono::raw::{Completion, Courier, Target, Update};
use unisono::{Multi, Result};

use crate::abi::SHMEM_THREAD_MULTIPLE;
use crate::boundary::bad_argument;
use crate::contexts::locate;
use crate::state;
use crate::waiting::own_words;

/// In the words, a PE's number is one higher.
const NOBODY: u32 = 0;
const ITS_TURN: u32 = 1 << 31;
/// Symmetric addresses differ between PEs only by multiples of this.
const PAGE: usize = 4096;

pub fn set(lock: *mut c_long) -> Result<()> {
    let queue = Queue::of(lock)?;
    line_up(lock.addr())?;
    match queue.update_tail(Update::Swap(queue.me.into()))? {
        NOBODY => Ok(()),
        predecessor => {
            queue.tell(predecessor, queue.me)?;
            queue.courier.wait_until(|| queue.news.load(Acquire) & ITS_TURN != 0)
        }
    }
}

/// True if it was held.
pub fn test(lock: *mut c_long) -> Result<bool> {
    let queue = Queue::of(lock)?;
    if be_first(lock.addr()) {
        if queue.update_tail(Update::CompareSwap(NOBODY.into(), queue.me.into()))? == NOBODY {
            return Ok(false);
        }
        step_aside(lock.addr());
    }
    queue.courier.give_way().map(|()| true)
}

pub fn clear(lock: *mut c_long) -> Result<()> {
    let queue = Queue::of(lock)?;
    if !lines().contains_key(&lock.addr()) {
        return Err(bad_argument("lock", "this PE does not hold it"));
    }
    queue.courier.quiet()?;
    let successor = || queue.news.load(Acquire) & !ITS_TURN;
    if successor() != NOBODY
        || queue.update_tail(Update::CompareSwap(queue.me.into(), NOBODY.into()))? != queue.me
    {
        queue.courier.wait_until(|| successor() != NOBODY)?;
        queue.tell(successor(), ITS_TURN)?;
    }
    // Both neighbours in the queue have had their say.
    queue.news.store(0, Release);
    step_aside(lock.addr());
    Ok(())
}

/// This PE's view of a lock.
struct Queue {
    courier: &'static Courier<Multi>,
    me: u32,
    tail: Target<'static>,
    news: &'static AtomicU32,
}

impl Queue {
    fn of(lock: *mut c_long) -> Result<Self> {
        let (courier, words) = (own_words("lock", lock, 1)?, lock.cast::<u32>());
        let (rank, size) = (courier.team().rank(), courier.team().size());
        // The homes of an array's locks are spread. In a team's heap, only some PEs have the lock.
        let preferred = (lock.addr() % PAGE / size_of::<c_long>()) as u32 % size;
        let mut homes = (preferred..size).chain(0..preferred);
        let tail =
            homes.find_map(|home| locate(courier, "lock", words, size_of::<u32>(), home.cast_signed()).ok());
        // SAFETY: the lock was checked, and only atomics touch it.
        let news = unsafe { AtomicU32::from_ptr(words.add(1)) };
        Ok(Self { courier, me: rank + 1, tail: tail.expect("this PE has it"), news })
    }

    /// Returns who was last in the queue.
    fn update_tail(&self, update: Update) -> Result<u32> {
        let mut last = NOBODY;
        // SAFETY: `last` outlives the completion.
        unsafe { self.courier.update(&self.tail, update, (&raw mut last).cast(), Completion::Now) }?;
        Ok(last)
    }

    fn tell(&self, whom: u32, news: u32) -> Result<()> {
        let pe = whom.wrapping_sub(1) as c_int;
        let word = locate(self.courier, "lock", self.news.as_ptr(), size_of::<u32>(), pe).map_err(|_| {
            bad_argument("lock", "it was not zero on every PE at first, or has been overwritten")
        })?;
        // SAFETY: it fetches nothing.
        unsafe { self.courier.update(&word, Update::Or(news.into()), null_mut(), Completion::Now) }
    }
}

/// The tickets of this PE's threads that hold or want a lock.
#[derive(Default)]
struct Line {
    serving: u64,
    next: u64,
}

/// By the lock's address. None is empty.
static LINES: Mutex<BTreeMap<usize, Line>> = Mutex::new(BTreeMap::new());
static LINE_HAS_MOVED: Condvar = Condvar::new();

fn lines() -> MutexGuard<'static, BTreeMap<usize, Line>> {
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn line_up(lock: usize) -> Result<()> {
    let mut lines = lines();
    let line = lines.entry(lock).or_default();
    let ticket = line.next;
    if ticket != line.serving && state::pe()?.thread_level != SHMEM_THREAD_MULTIPLE {
        return Err(bad_argument("lock", "this PE holds it already, and would wait for itself"));
    }
    line.next += 1;
    drop(LINE_HAS_MOVED.wait_while(lines, |lines| lines[&lock].serving != ticket));
    Ok(())
}

/// Lines up only if nobody is ahead.
fn be_first(lock: usize) -> bool {
    let mut lines = lines();
    let line = lines.entry(lock).or_default();
    (line.next == 0).then(|| line.next = 1).is_some()
}

fn step_aside(lock: usize) {
    let mut lines = lines();
    match lines.get_mut(&lock) {
        Some(line) if line.serving + 1 < line.next => {
            line.serving += 1;
            LINE_HAS_MOVED.notify_all();
        }
        _ => drop(lines.remove(&lock)),
    }
}

/// A lock that is still held goes with its memory.
pub fn forget_all() {
    lines().clear();
}
