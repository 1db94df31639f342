use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use unisono_core::{ContextRank, Result};

/// Memory that a back end has made reachable. Dropping it undoes that.
pub trait Registration: Send + Sync {
    /// Where the first byte of the registered range appears in this process.
    fn address(&self) -> *const u8;

    /// False once it has stopped showing the owner's pages. The cache then registers the range again.
    fn is_intact(&self) -> bool {
        true
    }
}

/// A set of addresses within which ranges may be merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Space {
    /// What registers it.
    pub mechanism: &'static str,
    /// Whose memory it is.
    pub owner: ContextRank,
}

/// A registration in use. It lasts as long as this does, whatever the cache evicts.
#[derive(Clone)]
pub struct Pinned {
    start: u64,
    registration: Arc<dyn Registration>,
}

impl Pinned {
    /// Where an address of the registered range appears in this process.
    pub fn translate(&self, address: u64) -> *const u8 {
        self.registration.address().wrapping_add((address - self.start) as usize)
    }

    /// See [`Registration::is_intact`].
    pub fn is_intact(&self) -> bool {
        self.registration.is_intact()
    }
}

struct Entry {
    end: u64,
    last_use: u64,
    pinned: Pinned,
}

/// Keeps registrations for reuse, merges those that overlap, and evicts the least recently used.
///
/// It holds only registrations that follow their owner's page tables or a file's pages, so unmapping
/// cannot make one stale.
pub struct RegistrationCache {
    /// No two entries of one space overlap.
    entries: BTreeMap<(Space, u64), Entry>,
    capacity: usize,
    granule: u64,
    uses: u64,
}

impl RegistrationCache {
    /// A cache of at most `capacity` registrations, whose ends are multiples of `granule`.
    pub fn new(capacity: usize, granule: u64) -> Self {
        Self { entries: BTreeMap::new(), capacity, granule, uses: 0 }
    }

    /// A registration that covers `range`, which ends below 2^63. On a miss, `register` is called with
    /// a range that contains it.
    pub fn pin<R: Registration + 'static>(
        &mut self,
        space: Space,
        range: Range<u64>,
        register: impl FnOnce(Range<u64>) -> Result<R>,
    ) -> Result<Pinned> {
        self.uses += 1;
        if let Some((_, entry)) = self.entries.range_mut((space, 0)..=(space, range.start)).next_back()
            && range.end <= entry.end
            && entry.pinned.is_intact()
        {
            entry.last_use = self.uses;
            return Ok(entry.pinned.clone());
        }
        let wide = range.start / self.granule * self.granule..range.end.next_multiple_of(self.granule);
        let merged = self.remove_overlapping(space, wide);
        if self.entries.len() >= self.capacity {
            self.evict_one();
        }
        let pinned = Pinned { start: merged.start, registration: Arc::new(register(merged.clone())?) };
        let entry = Entry { end: merged.end, last_use: self.uses, pinned: pinned.clone() };
        self.entries.insert((space, merged.start), entry);
        Ok(pinned)
    }

    /// Returns the range, grown to cover what was removed.
    fn remove_overlapping(&mut self, space: Space, mut range: Range<u64>) -> Range<u64> {
        while let Some((&key, entry)) = self.entries.range((space, 0)..(space, range.end)).next_back()
            && entry.end > range.start
        {
            range = range.start.min(key.1)..range.end.max(entry.end);
            self.entries.remove(&key);
        }
        range
    }

    fn evict_one(&mut self) {
        if let Some((&key, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use) {
            self.entries.remove(&key);
        }
    }
}
