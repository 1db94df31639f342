//! What messages, bytes and waits cost on a link. The constants are estimates, not measurements.

use std::iter::Sum;
use std::ops::Add;

use unisono_core::{Link, Query};

/// What each hop after the first costs beyond its latency: it starts only once the slowest rank has
/// finished the one before. This keeps small teams on algorithms of one or two hops.
pub const RELAY_NS: f64 = 800.0;
/// How long a rank that shares its core waits for each rank on it.
const TURN_NS: f64 = 2000.0;
/// Longer blocks are pipelined.
pub const FRAGMENT_BYTES: f64 = 65536.0;
/// Set so that two ranks share the arithmetic of an allreduce from 128 KiB, where that was measured to win.
const COMBINING: f64 = 0.125;
/// How much faster memory is than a network.
const MEMORY_SPEEDUP: f64 = 4.0;
/// How much longer a byte takes on a network for each doubling of the peers served at once.
const CONGESTION: f64 = 0.125;

/// What an algorithm, or a phase of one, asks of the ranks. Times are nanoseconds of being busy.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Messages in the longest chain of which each waits for the one before.
    pub hops: f64,
    /// The time along that chain, which is what one fragment takes.
    pub path: f64,
    /// The time of the busiest rank, which is what a pipeline of fragments takes.
    pub busiest: f64,
    /// The time of all ranks together.
    pub total: f64,
}

impl Add for Work {
    type Output = Self;

    /// One phase after the other.
    fn add(self, next: Self) -> Self {
        Self {
            hops: self.hops + next.hops,
            path: self.path + next.path,
            busiest: self.busiest + next.busiest,
            total: self.total + next.total,
        }
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(phases: I) -> Self {
        phases.fold(Self::default(), Add::add)
    }
}

/// The prices for one call.
#[derive(Clone, Copy)]
pub struct Model {
    pub ranks: u32,
    /// Bytes in one rank's block.
    pub block: f64,
    link: Link,
    memory_bytes_per_ns: f64,
    is_rooted: bool,
}

impl Model {
    pub fn new(query: &Query) -> Self {
        let block = if query.kind.moves_data() { query.bytes as f64 } else { 0.0 };
        let link = query.link;
        // A link that can multicast is memory itself.
        let memory_bytes_per_ns = link.bytes_per_ns * if link.multicast { 1.0 } else { MEMORY_SPEEDUP };
        Self { ranks: query.ranks, block, link, memory_bytes_per_ns, is_rooted: query.kind.is_rooted() }
    }

    /// The prices while so many ranks use one NIC.
    pub fn shared_by(mut self, ranks: f64) -> Self {
        self.link.bytes_per_ns /= ranks;
        self
    }

    /// The prices where the same bytes also pass over another link.
    pub fn no_faster_than(mut self, other: Link) -> Self {
        self.link.bytes_per_ns = self.link.bytes_per_ns.min(other.bytes_per_ns);
        self
    }

    /// To send, or to receive, a message of its own for each of so many peers.
    pub fn messages(&self, peers: u32, bytes: f64) -> f64 {
        let slowdown = if self.link.multicast { 0.0 } else { CONGESTION * f64::from(peers.max(1)).log2() };
        f64::from(peers) * (self.link.overhead_ns + bytes * (1.0 + slowdown) / self.link.bytes_per_ns)
    }

    /// To send the same bytes to so many peers.
    pub fn multicast(&self, peers: u32, bytes: f64) -> f64 {
        if self.link.multicast {
            self.messages(1, bytes) + self.messages(peers - 1, 0.0)
        } else {
            self.messages(peers, bytes)
        }
    }

    /// To send a message, and to receive one as long.
    pub fn transfer(&self, bytes: f64) -> f64 {
        2.0 * self.messages(1, bytes)
    }

    /// To read or write this rank's own memory.
    pub fn local(&self, bytes: f64) -> f64 {
        bytes / self.memory_bytes_per_ns
    }

    /// To store an intermediate result and read it again.
    pub fn staging(&self, bytes: f64) -> f64 {
        2.0 * self.local(bytes)
    }

    /// To put the blocks of a message side by side for a network, which takes it in one piece.
    pub fn packing(&self, bytes: f64) -> f64 {
        if self.link.multicast { 0.0 } else { self.local(bytes) }
    }

    /// For a rank to combine all of a block, where other algorithms have it combine only its share.
    pub fn redundant_combining(&self, bytes: f64) -> f64 {
        COMBINING * self.local(bytes)
    }

    /// A phase of so many hops that keeps every rank busy for the same time.
    pub fn lockstep(&self, hops: u32, busy: f64) -> Work {
        Work { hops: hops.into(), path: busy, busiest: busy, total: busy * f64::from(self.ranks) }
    }

    /// Nanoseconds until the last rank has finished.
    pub fn time(&self, work: Work) -> f64 {
        let Link { latency_ns, crowding, .. } = self.link;
        let waiting = work.hops * latency_ns + (work.hops - 1.0) * RELAY_NS;
        let busy = work.busiest + (work.path - work.busiest) * self.unpipelined();
        if crowding <= 1.0 {
            return waiting + busy;
        }
        // With a root, a rank leaves once its part is done, so the cores share out the total. Without
        // one, all wait for the busiest, and go on taking their turns on its core.
        let each = if self.is_rooted { work.total / f64::from(self.ranks) } else { busy };
        waiting + crowding * (work.hops * TURN_NS + each)
    }

    /// The part of the [time](Self::time) in which fragments follow each other, so that other work can overlap.
    pub fn streaming(&self, work: Work) -> f64 {
        if self.link.crowding > 1.0 { 0.0 } else { work.busiest * (1.0 - self.unpipelined()) }
    }

    /// The first fragment's share of a block.
    fn unpipelined(&self) -> f64 {
        FRAGMENT_BYTES / self.block.max(FRAGMENT_BYTES)
    }
}
