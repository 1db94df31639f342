//! How a team's long calls are cut up, and which of them go round the cache.

use unisono_core::{Capabilities, Kind};

use crate::arguments::Geometry;
use crate::profile::Parameter;

/// From this length, a transport is told where a message belongs, which may save it a copy.
pub const SHORTEST_OFFER: usize = 16 << 10;
/// The hot path makes no such offer, so between nodes it takes no longer block than this.
const LONGEST_UNOFFERED: usize = 64 << 10;
const SHORTEST_FRAGMENT: usize = 4 << 10;
/// A network has no pool to share out, but a step may need memory for a fragment from every member.
const SPREAD_BYTES: usize = 64 << 20;
const SHORTEST_SPREAD_FRAGMENT: usize = 32 << 10;
/// Where data flows one way, the receiver idles during the first fragment. Fewer than this many are halved.
const ONE_WAY_FRAGMENTS: usize = 8;
/// Buffers this long outgrow one core's share of any common last-level cache.
const CACHE_SHARE_BYTES: f64 = (16 << 20) as f64;

/// How a team cuts up its long calls.
#[derive(Clone, Copy)]
pub struct Pace {
    longest_fragment: usize,
    longest_whole: usize,
    /// A network overlaps sending and receiving within a fragment, so it gains nothing from shorter ones.
    halves: bool,
    uncached_bytes: usize,
}

impl Pace {
    /// That of so many ranks. `across` has their network, and how many of them the fullest node holds.
    pub fn of(ranks: u32, node: &Capabilities, across: Option<(&Capabilities, u32)>) -> Self {
        // A few fragments for every member fit in so many bytes at once.
        let share = |bytes: usize, ranks: u32| 1_usize << (bytes / (4 * ranks as usize)).max(1).ilog2();
        let on_node =
            |ranks| share(node.buffered_bytes, ranks).max(SHORTEST_FRAGMENT).min(node.fragment_bytes);
        let uncached_bytes = (CACHE_SHARE_BYTES / node.link.crowding) as usize;
        let together = Self {
            longest_fragment: on_node(ranks),
            longest_whole: usize::MAX,
            halves: true,
            uncached_bytes,
        };
        let Some((network, fullest)) = across else { return together };
        let longest_fragment = match fullest {
            most if most == ranks => return together,
            1 => share(SPREAD_BYTES, ranks).max(SHORTEST_SPREAD_FRAGMENT).min(network.fragment_bytes),
            most => on_node(most).min(network.fragment_bytes),
        };
        Self { longest_fragment, longest_whole: LONGEST_UNOFFERED, halves: false, uncached_bytes }
    }

    /// The lengths that a profile may give fragments.
    pub fn fragments_on_a_node() -> impl Iterator<Item = u64> + Clone {
        let longest = unisono_shm::capabilities(1.0).fragment_bytes;
        (SHORTEST_FRAGMENT.ilog2()..=longest.ilog2()).map(|power| 1 << power)
    }

    /// As a profile has it. Between nodes, the network sets the length of fragments.
    pub(crate) fn with(self, parameter: Parameter) -> Self {
        match parameter {
            Parameter::Fragment(bytes) if self.halves => Self { longest_fragment: bytes as usize, ..self },
            Parameter::UncachedMin(bytes) => Self { uncached_bytes: bytes as usize, ..self },
            _ => self,
        }
    }

    /// Whether a call's blocks are short enough for the hot path.
    pub(crate) fn is_short(&self, kind: Kind, geometry: &Geometry) -> bool {
        geometry.longest_bytes <= self.fragment_bytes(kind, geometry.block_bytes).min(self.longest_whole)
    }

    /// The most bytes of one block that travel together. It rests only on what all members know.
    pub fn fragment_bytes(&self, kind: Kind, block_bytes: usize) -> usize {
        let is_one_way = kind.is_rooted() && !kind.has_private_counts();
        let is_short = block_bytes < ONE_WAY_FRAGMENTS * self.longest_fragment;
        if self.halves && is_one_way && is_short { self.longest_fragment / 2 } else { self.longest_fragment }
    }

    /// Whether the start of the destination may have left the cache by the time that its end is written.
    pub(crate) fn streams(&self, geometry: &Geometry) -> bool {
        geometry.spans[0].saturating_add(geometry.spans[1]) >= self.uncached_bytes
    }
}
