//! The latest events, in a ring that its one writer fills without allocating or waiting.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

const CAPACITY: u64 = 1024;

pub struct Journal {
    ranges: Box<[[AtomicU64; 2]]>,
    written: AtomicU64,
    /// Odd from before an event leaves the kernel until it is in the ring.
    phase: AtomicU64,
}

impl Journal {
    pub fn new() -> Self {
        let ranges = (0..CAPACITY).map(|_| Default::default()).collect();
        Self { ranges, written: AtomicU64::new(0), phase: AtomicU64::new(0) }
    }

    /// Only one thread calls this.
    pub fn record(&self, read: impl FnOnce() -> Option<Range<u64>>) {
        self.phase.fetch_add(1, SeqCst);
        if let Some(range) = read() {
            let [start, end] = self.slot(self.written());
            start.store(range.start, SeqCst);
            end.store(range.end, SeqCst);
            self.written.fetch_add(1, SeqCst);
        }
        self.phase.fetch_add(1, SeqCst);
    }

    /// Gives a test of whether each event that had left the kernel by now has reached the ring.
    pub fn catch_up(&self) -> impl Fn() -> bool {
        let phase = self.phase.load(SeqCst);
        move || phase.is_multiple_of(2) || self.phase.load(SeqCst) != phase
    }

    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    /// The events with these numbers. One that covers all memory stands for those that were overwritten.
    pub fn events(&self, numbers: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        numbers.take(CAPACITY as usize).map(|number| {
            let [start, end] = self.slot(number);
            let range = start.load(SeqCst)..end.load(SeqCst);
            if self.written() - number < CAPACITY { range } else { 0..u64::MAX }
        })
    }

    fn slot(&self, number: u64) -> &[AtomicU64; 2] {
        &self.ranges[(number % CAPACITY) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_was_overwritten_covers_all_memory() {
        let journal = Journal::new();
        (0..CAPACITY + 1).for_each(|number| journal.record(|| Some(number..number + 1)));
        assert_eq!(journal.events(0..journal.written()).next(), Some(0..u64::MAX));
        assert!(journal.events(2..journal.written()).map(|range| range.start).eq(2..=CAPACITY));
    }

    #[test]
    fn an_event_that_is_read_but_not_yet_written_is_waited_for() {
        let (journal, mut has_caught_up) = (Journal::new(), None);
        journal.record(|| {
            assert!(!has_caught_up.insert(journal.catch_up())());
            Some(0..1)
        });
        assert!(has_caught_up.unwrap()());
    }
}
