//! Barrier and short integer allreduce, as a tree of fetch-and-adds that each parent's NIC combines.
//!
//! Children add into their parent's words, and the parent adds the result into theirs. A member's CPU only
//! reads its own words and passes their sum on.

mod block;
mod opening;
mod rounds;
mod tree;
mod turns;
mod words;

use unisono_core::{Link, Tender};

pub use opening::Atomics;
pub use tree::Tree;
pub use turns::Turns;

/// The most children of one member.
pub const MOST_CHILDREN: usize = 8;
/// The longest block. A route is chosen for all sizes up to the next power of two, so this lets 64 bytes in.
pub const MOST_BYTES: usize = 127;
/// How many calls of a team may have been overtaken, and still be held back by some member.
pub const MOST_HELD: usize = 255;
/// The words of one member's tallies: a line for the calls in turn and one for each that is held back, and
/// the word of the self-test.
pub const WORDS: usize = TEST_WORD + 1;

const TEST_WORD: usize = (1 + MOST_HELD) * rounds::LINE_WORDS;
/// A NIC reads and writes the word across PCIe, and serves one addition to it at a time.
const ADDITION_NS: f64 = 400.0;

/// What a tree of additions can do on that link.
pub fn tender(link: Link) -> Tender {
    let bytes = words::LIMBS_IN_WORD as f64;
    Tender {
        // The way down is an addition for each child.
        latency_ns: 2.0 * (link.latency_ns + ADDITION_NS) + MOST_CHILDREN as f64 * link.overhead_ns,
        bytes_per_ns: bytes / link.overhead_ns.max(1.0),
        combiner_bytes_per_ns: bytes / ADDITION_NS,
        fan_in: MOST_CHILDREN as u64,
        most_bytes: MOST_BYTES as u64,
        ..Tender::over(link)
    }
    .combining(block::can_combine)
}
