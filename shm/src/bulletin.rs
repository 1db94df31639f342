//! A few words that one rank rewrites at every call, and that others read only when they are stalled.

use crate::sync::{AtomicU64, Ordering, fence};

/// A sequence lock with one writer. All zeros is an empty bulletin.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Bulletin {
    /// Odd while the words change.
    version: AtomicU64,
    words: [AtomicU64; 4],
}

impl Bulletin {
    #[inline(always)]
    pub fn write(&self, words: [u64; 4]) {
        let version = self.version.load(Ordering::Relaxed);
        self.version.store(version + 1, Ordering::Relaxed);
        fence(Ordering::Release);
        for (shared, word) in self.words.iter().zip(words) {
            shared.store(word, Ordering::Relaxed);
        }
        self.version.store(version + 2, Ordering::Release);
    }

    /// The words of one write. `None` before the first, and during one.
    pub fn read(&self) -> Option<[u64; 4]> {
        let version = self.version.load(Ordering::Acquire);
        let words = self.words.each_ref().map(|word| word.load(Ordering::Relaxed));
        fence(Ordering::Acquire);
        let is_whole = version.is_multiple_of(2) && self.version.load(Ordering::Relaxed) == version;
        (is_whole && version > 0).then_some(words)
    }
}
