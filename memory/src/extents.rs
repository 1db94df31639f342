use std::collections::BTreeMap;
use std::ops::Range;

/// Hands out parts of a range of offsets, lowest first.
pub struct Extents {
    /// The end of each free range, by its start. No two touch.
    free: BTreeMap<u64, u64>,
}

impl Extents {
    /// All of `range` is free.
    pub fn new(range: Range<u64>) -> Self {
        Self { free: BTreeMap::from([(range.start, range.end)]) }
    }

    /// Takes `len` offsets in a row, if any are left.
    pub fn take(&mut self, len: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= len)?;
        self.free.remove(&start);
        if start + len < end {
            self.free.insert(start + len, end);
        }
        Some(start..start + len)
    }

    /// Frees a range that was taken.
    pub fn give_back(&mut self, range: Range<u64>) {
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        match self.free.range_mut(..range.start).next_back() {
            Some((_, before)) if *before == range.start => *before = end,
            _ => drop(self.free.insert(range.start, end)),
        }
    }
}
