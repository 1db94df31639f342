//! What several test programs need.
#![allow(dead_code, reason = "each program uses a part")]

use unisono_algorithms::Algorithm;
use unisono_core::{Kind, Link, Placement, Query};

pub const SHARED_MEMORY: Link =
    Link { latency_ns: 200.0, overhead_ns: 15.0, bytes_per_ns: 15.0, multicast: true, crowding: 1.0 };

/// A call with an operation that commutes.
pub fn query(kind: Kind, ranks: u32, bytes: u64, link: Link) -> Query {
    Query { kind, ranks, bytes, ordered: false, single_pass: false, link, spread: None }
}

/// The same on a team that may span nodes.
pub fn placed_query(kind: Kind, placement: &Placement, bytes: u64, network: Link) -> Query {
    Query { spread: placement.spread(network), ..query(kind, placement.size(), bytes, SHARED_MEMORY) }
}

pub fn kinds_served_by(algorithm: Algorithm) -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(move |&kind| algorithm.serves(&query(kind, 8, 8, SHARED_MEMORY)).is_ok())
}
