//! How a schedule runs on long buffers. The executor follows these rules, and the simulator models them.

use crate::{Schedule, Step};

/// Pieces start at multiples of a cache line, where whole elements allow.
const LINE: usize = 64;

impl<P> Schedule<P> {
    /// The ends of the runs of steps that may be at different fragments: rounds, cut again after their
    /// sends, so that sending runs ahead of receiving.
    pub fn stage_ends(&self) -> impl Iterator<Item = usize> {
        let is_send = |index| matches!(self.steps.get(index), Some(Step::Send { .. } | Step::Give { .. }));
        let mut round_ends = self.round_ends.iter().peekable();
        (1..=self.steps.len()).filter(move |&end| {
            round_ends.next_if_eq(&&(end as u32)).is_some() || is_send(end - 1) && !is_send(end)
        })
    }

    /// How many fragments the first stage may be ahead of the last. Each has its own scratch memory.
    pub fn window(&self) -> usize {
        if self.scratch.is_empty() { 16 } else { 4 }
    }
}

/// The length of each of a buffer's [pieces](Schedule::pieces), as far as its bytes last.
#[inline]
pub fn piece_bytes(bytes: usize, pieces: u32, element: usize) -> usize {
    let granule = if LINE.is_multiple_of(element) { LINE } else { element };
    bytes.div_ceil(pieces as usize).next_multiple_of(granule)
}
