//! One collective at one size: the blocks of its buffers, and its bandwidth.

use unisono::{Kind, Op, Scalar};

use crate::sizes::Size;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub kind: Kind,
    pub ranks: u32,
    pub scalar: Scalar,
    pub op: Op,
    pub in_place: bool,
    pub size: Size,
}

impl Workload {
    /// Elements that go from one rank to another.
    pub fn count(&self, from: u32, to: u32) -> usize {
        let block = self.size.block as usize;
        let position = match self.kind {
            Kind::Gatherv | Kind::Allgatherv => from,
            Kind::Scatterv | Kind::ReduceScatterv => to,
            // The same both ways, as a call in place needs.
            Kind::Alltoallv => (from + to) % self.ranks,
            _ => return block,
        };
        // Neighbours pair up, and one gives half of its block to the other, so that the total stays.
        match position % 2 {
            0 if position + 1 == self.ranks => block,
            0 => block + block / 2,
            _ => block - block / 2,
        }
    }

    /// Elements in each block of a rank's source.
    pub fn source_counts(&self, rank: u32) -> Vec<usize> {
        (0..self.blocks(self.kind.has_wide_source())).map(|to| self.count(rank, to)).collect()
    }

    /// Elements in each block of a rank's destination.
    pub fn destination_counts(&self, rank: u32) -> Vec<usize> {
        (0..self.blocks(self.kind.has_wide_destination())).map(|from| self.count(from, rank)).collect()
    }

    fn blocks(&self, is_wide: bool) -> u32 {
        if is_wide { self.ranks } else { 1 }
    }

    /// Whether one buffer serves as both on a rank that has both. A broadcast never has two.
    pub fn has_one_buffer(&self) -> bool {
        self.in_place || self.kind == Kind::Broadcast
    }

    /// Bytes in the buffers of an average rank.
    pub fn footprint(&self) -> u64 {
        let other = match self.kind.has_wide_source() == self.kind.has_wide_destination() {
            _ if self.has_one_buffer() => 0,
            true => self.size.bytes,
            false => self.size.bytes / u64::from(self.ranks),
        };
        self.size.bytes + other
    }

    /// What turns algorithm bandwidth into bus bandwidth, as in nccl-tests. It has no scans; in one,
    /// as in a reduce, a rank need receive the buffer only once.
    pub fn bus_factor(&self) -> f64 {
        let others = f64::from(self.ranks - 1) / f64::from(self.ranks);
        match self.kind {
            Kind::Allreduce => 2.0 * others,
            kind if kind.has_wide_source() || kind.has_wide_destination() => others,
            _ => 1.0,
        }
    }
}
