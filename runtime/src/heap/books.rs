//! Which offsets of a heap are taken. The next answer depends only on the blocks that are live, so members that
//! make the same calls get the same offsets, and so does a later job that reads the blocks from a file.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Blocks start and end on a cache line, so that a word which peers poll shares its line with no other block.
pub const GRAIN: u64 = 64;
/// In bytes.
pub const LONGEST_NAME: usize = 4096;

pub struct Books {
    /// The bytes that were asked for, by offset.
    blocks: BTreeMap<u64, u64>,
    gaps: Gaps,
    names: BTreeMap<u64, String>,
    named: BTreeMap<String, u64>,
}

/// The free ranges. No two touch.
#[derive(Default)]
struct Gaps {
    ends: BTreeMap<u64, u64>,
    /// The length and start of each.
    by_length: BTreeSet<(u64, u64)>,
}

/// What a block takes, unless that overflows.
fn extent(offset: u64, bytes: u64) -> Option<Range<u64>> {
    Some(offset..offset.checked_add(bytes.max(1).checked_next_multiple_of(GRAIN)?)?)
}

impl Books {
    /// Those of an empty heap.
    pub fn new(capacity: u64) -> Self {
        let mut gaps = Gaps::default();
        gaps.insert(0..capacity);
        Self { blocks: BTreeMap::new(), gaps, names: BTreeMap::new(), named: BTreeMap::new() }
    }

    /// The offset of a new block. The alignment is a power of two.
    pub fn allocate(&mut self, bytes: u64, alignment: u64) -> Option<u64> {
        let offset = self.gaps.find(extent(0, bytes)?.end, alignment.max(GRAIN))?;
        self.claim(offset, bytes).then_some(offset)
    }

    /// Makes a block at that offset, if there is room.
    pub fn claim(&mut self, offset: u64, bytes: u64) -> bool {
        let is_taken =
            offset.is_multiple_of(GRAIN) && extent(offset, bytes).is_some_and(|range| self.gaps.take(range));
        self.blocks.extend(is_taken.then_some((offset, bytes)));
        is_taken
    }

    /// Ends the block at that offset, if there is one, and its name.
    pub fn free(&mut self, offset: u64) {
        self.unname(offset);
        self.release(offset);
    }

    /// The block's new offset. It either stays, lies clear of its old place, or has moved down. If there is no
    /// room, nothing changes.
    pub fn resize(&mut self, offset: u64, bytes: u64) -> Option<u64> {
        let before = self.release(offset)?;
        let Some(moved) = self.claim(offset, bytes).then_some(offset).or_else(|| self.allocate(bytes, GRAIN))
        else {
            self.claim(offset, before);
            return None;
        };
        self.unname(offset).into_iter().for_each(|name| self.name(moved, name));
        Some(moved)
    }

    /// The bytes of the block that starts there.
    pub fn bytes_at(&self, offset: u64) -> Option<u64> {
        self.blocks.get(&offset).copied()
    }

    /// The last block that starts before that offset, if it reaches it.
    pub fn block_round(&self, offset: u64) -> Option<u64> {
        let (&start, &bytes) = self.blocks.range(..offset).next_back()?;
        (offset - start < bytes).then_some(start)
    }

    /// A block has one name, and a name one block.
    pub fn name(&mut self, offset: u64, name: String) {
        self.unname(offset);
        self.find(&name).and_then(|former| self.unname(former));
        self.named.insert(name.clone(), offset);
        self.names.insert(offset, name);
    }

    pub fn find(&self, name: &str) -> Option<u64> {
        self.named.get(name).copied()
    }

    /// The offset, bytes and name of each block, in order.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, u64, Option<&str>)> {
        self.blocks
            .iter()
            .map(|(&offset, &bytes)| (offset, bytes, self.names.get(&offset).map(String::as_str)))
    }

    fn unname(&mut self, offset: u64) -> Option<String> {
        self.names.remove(&offset).inspect(|name| _ = self.named.remove(name))
    }

    fn release(&mut self, offset: u64) -> Option<u64> {
        let bytes = self.blocks.remove(&offset)?;
        self.gaps.give_back(extent(offset, bytes)?);
        Some(bytes)
    }
}

impl Gaps {
    /// The start of `len` aligned bytes, in a gap that is as short as a look-up can find.
    fn find(&self, len: u64, alignment: u64) -> Option<u64> {
        let fit = |&(room, start): &(u64, u64)| {
            let aligned = start.checked_next_multiple_of(alignment)?;
            (aligned - start <= room - len).then_some(aligned)
        };
        let at_least = |room| self.by_length.range((room, 0)..);
        // Only when no gap is long enough to fit wherever it starts are the shorter ones tried one by one.
        let roomy = at_least(len.saturating_add(alignment - GRAIN));
        at_least(len).take(1).chain(roomy.take(1)).chain(at_least(len)).find_map(fit)
    }

    /// False unless all of the range is free.
    fn take(&mut self, range: Range<u64>) -> bool {
        let gap = self.ends.range(..=range.start).next_back().filter(|(_, end)| range.end <= **end);
        let Some((&start, &end)) = gap else { return false };
        self.remove(start);
        self.insert(start..range.start);
        self.insert(range.end..end);
        true
    }

    fn give_back(&mut self, range: Range<u64>) {
        let before = self.ends.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        let start = before.map_or(range.start, |(&start, _)| start);
        self.remove(start);
        let end = self.remove(range.end).unwrap_or(range.end);
        self.insert(start..end);
    }

    fn insert(&mut self, gap: Range<u64>) {
        if !gap.is_empty() {
            self.ends.insert(gap.start, gap.end);
            self.by_length.insert((gap.end - gap.start, gap.start));
        }
    }

    /// Returns its end.
    fn remove(&mut self, start: u64) -> Option<u64> {
        self.ends.remove(&start).inspect(|end| _ = self.by_length.remove(&(end - start, start)))
    }
}
