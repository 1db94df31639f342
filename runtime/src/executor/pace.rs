//! How a team's long calls are cut up, and which of them go round the cache.

use unisono_core::{Capabilities, Kind};

use crate::arguments::Geometry;

const SHORTEST_FRAGMENT: usize = 4 << 10;
/// Where data flows one way, the receiver idles during the first fragment. Fewer than this many are halved.
const ONE_WAY_FRAGMENTS: usize = 8;
/// Buffers this long outgrow one core's share of any common last-level cache.
const CACHE_SHARE_BYTES: f64 = (16 << 20) as f64;

#[derive(Clone, Copy)]
pub struct Pace {
    longest_fragment: usize,
    uncached_bytes: usize,
}

impl Pace {
    /// A few fragments for every member fit in the transport at once.
    pub fn new(capabilities: &Capabilities, ranks: u32) -> Self {
        let share: usize = 1 << (capabilities.buffered_bytes / (4 * ranks as usize)).max(1).ilog2();
        Self {
            longest_fragment: share.max(SHORTEST_FRAGMENT).min(capabilities.fragment_bytes),
            uncached_bytes: (CACHE_SHARE_BYTES / capabilities.link.crowding) as usize,
        }
    }

    /// The most bytes of one block that travel together. It rests only on what all members know.
    pub fn fragment_bytes(&self, kind: Kind, geometry: &Geometry) -> usize {
        let is_one_way = kind.is_rooted() && !kind.has_private_counts();
        let is_short = geometry.block_bytes < ONE_WAY_FRAGMENTS * self.longest_fragment;
        if is_one_way && is_short { self.longest_fragment / 2 } else { self.longest_fragment }
    }

    /// Whether the start of the destination may have left the cache by the time that its end is written.
    pub fn streams(&self, geometry: &Geometry) -> bool {
        geometry.spans[0].saturating_add(geometry.spans[1]) >= self.uncached_bytes
    }
}
