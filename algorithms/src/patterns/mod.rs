//! Who talks to whom: the arithmetic that algorithms and their costs share.

mod butterfly;
mod rails;
mod tree;

use std::ops::Range;

pub use butterfly::{Butterfly, seats};
pub use rails::Rails;
pub use tree::{Knomial, Tree};

/// One level of a pattern whose reach grows by a radix.
#[derive(Clone, Copy)]
pub struct Stage {
    /// Between neighbouring members of a group.
    pub distance: u32,
    /// Members of a full group: the radix, or fewer in the last stage.
    pub width: u32,
}

impl Stage {
    /// How far the pattern reaches after this stage.
    pub fn reach(self) -> u32 {
        self.distance * self.width
    }

    /// The distances from a group's first member to the others.
    pub fn offsets(self) -> impl Iterator<Item = u32> {
        (1..self.width).map(move |member| member * self.distance)
    }
}

/// The stages that reach `size` ranks, nearest first.
pub fn stages(size: u32, radix: u32) -> impl DoubleEndedIterator<Item = Stage> + Clone {
    let count = if size > 1 { (size - 1).ilog(radix) + 1 } else { 0 };
    (0..count).map(move |level| {
        let distance = radix.pow(level);
        Stage { distance, width: radix.min(size.div_ceil(distance)) }
    })
}

/// The rank that acts for a run of ranks. Ranks are never renumbered to put the root first, so that
/// reductions keep rank order.
fn leader(ranks: &Range<u32>, root: u32) -> u32 {
    if ranks.contains(&root) { root } else { ranks.start }
}

/// The run of `length` numbers that starts at a multiple of `length` and includes `member`.
fn aligned(member: u32, length: u32) -> Range<u32> {
    let start = member - member % length;
    start..start + length
}
