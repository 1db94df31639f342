//! The work of each communication pattern, in a team of at least two.

use super::model::{Model, Work};
use crate::patterns::{Stage, seats, stages};

impl Model {
    pub fn tree_broadcast(&self, radix: u32, bytes: f64) -> Work {
        let hear = self.messages(1, bytes);
        let children = stages(self.ranks, radix).map(|stage| stage.width - 1);
        let hops = children.clone().count() as f64;
        let (edges, parents) = (self.ranks - 1, self.ranks.div_ceil(radix));
        Work {
            hops,
            path: children.clone().map(|count| self.multicast(count, bytes) + hear).sum(),
            busiest: self.multicast(children.sum(), bytes) + if hops > 1.0 { hear } else { 0.0 },
            total: f64::from(parents) * self.multicast(edges.div_ceil(parents), bytes)
                + f64::from(edges) * hear,
        }
    }

    pub fn tree_reduce(&self, radix: u32, bytes: f64) -> Work {
        stages(self.ranks, radix).map(|stage| self.tree_level(stage, bytes)).sum()
    }

    /// A gather, or the scatter that is its mirror image.
    pub fn tree_gather(&self, radix: u32, block: f64) -> Work {
        let level = |stage: Stage| {
            let blocks = stage.reach().min(self.ranks) - stage.distance;
            self.tree_level(stage, block * f64::from(blocks) / f64::from(stage.width - 1))
        };
        stages(self.ranks, radix).map(level).sum()
    }

    /// The children of one level send to their parents. Above the leaves they relay what they stored.
    fn tree_level(&self, stage: Stage, bytes: f64) -> Work {
        let (send, hear) = (self.messages(1, bytes), self.messages(stage.width - 1, bytes));
        let relay = if stage.distance > 1 { self.staging(bytes) } else { 0.0 };
        let children = self.ranks.div_ceil(stage.distance) - self.ranks.div_ceil(stage.reach());
        let total = f64::from(children) * (relay + self.transfer(bytes));
        Work { hops: 1.0, path: relay + send + hear, busiest: relay + hear, total }
    }

    /// One way along both trees.
    pub fn double_tree(&self, bytes: f64, reduces: bool) -> Work {
        let half = bytes / 2.0;
        let staging = if reduces { self.staging(half) } else { 0.0 };
        let level = self.messages(2, half) + self.messages(1, half) + staging;
        let hops = f64::from(self.ranks.ilog2() + 1);
        Work { hops, path: hops * level, ..self.lockstep(0, level + self.messages(1, half)) }
    }

    pub fn chain(&self, bytes: f64) -> Work {
        let hops = f64::from(self.ranks - 1);
        let path = hops * self.transfer(bytes);
        Work { hops, path, busiest: self.transfer(bytes), total: path }
    }

    /// Each rank sends a block of its own to each other rank, all at once.
    pub fn all_pairs(&self, block: f64) -> Work {
        self.lockstep(1, 2.0 * self.messages(self.ranks - 1, block))
    }

    /// Each rank sends and receives one block in each of `ranks - 1` rounds.
    pub fn ring(&self, block: f64) -> Work {
        self.lockstep(self.ranks - 1, f64::from(self.ranks - 1) * self.transfer(block))
    }

    pub fn ring_reduce_scatter(&self, block: f64) -> Work {
        self.ring(block) + self.lockstep(0, f64::from(self.ranks - 2) * self.staging(block))
    }

    pub fn butterfly_allreduce(&self, radix: u32, bytes: f64) -> Work {
        let seats = seats(self.ranks, radix);
        let work = stages(seats, radix).map(|stage| self.swap(stage, bytes)).sum::<Work>()
            + self.fold(seats, bytes, bytes);
        work + self.lockstep(0, (work.hops - 1.0) * self.staging(bytes) + self.redundant_combining(bytes))
    }

    pub fn butterfly_allgather(&self, radix: u32, block: f64) -> Work {
        let (seats, all) = (seats(self.ranks, radix), f64::from(self.ranks));
        let per_seat = block * (all / f64::from(seats));
        let swaps = stages(seats, radix).map(|stage| self.swap_blocks(stage, stage.distance, per_seat));
        swaps.sum::<Work>() + self.fold(seats, block, block * all)
    }

    /// A reduce-scatter of so many bytes in all.
    pub fn halving(&self, bytes: f64) -> Work {
        let seats = seats(self.ranks, 2);
        let round = |stage: Stage| {
            let half = bytes / f64::from(stage.reach());
            // Before the last round, both the message and the partial result pass through memory.
            let staging = if stage.reach() < seats { 2.0 * self.staging(half) } else { 0.0 };
            self.swap(stage, half) + self.lockstep(0, staging)
        };
        stages(seats, 2).map(round).sum::<Work>() + self.fold(seats, bytes, bytes / f64::from(seats))
    }

    pub fn recursive_scan(&self, radix: u32, bytes: f64) -> Work {
        // Each message is stored, and so is the window.
        let staging = |stage: Stage| self.lockstep(0, f64::from(stage.width) * self.staging(bytes));
        stages(self.ranks, radix).map(|stage| self.swap(stage, bytes) + staging(stage)).sum()
    }

    pub fn dissemination(&self, radix: u32) -> Work {
        stages(self.ranks, radix).map(|stage| self.swap(stage, 0.0)).sum()
    }

    pub fn bruck_allgather(&self, block: f64) -> Work {
        self.bruck(block, |distance| distance.min(self.ranks - distance))
    }

    pub fn bruck_alltoall(&self, block: f64) -> Work {
        // How many numbers below `ranks` have that bit set.
        self.bruck(block, |bit| self.ranks / (2 * bit) * bit + (self.ranks % (2 * bit)).saturating_sub(bit))
    }

    fn bruck(&self, block: f64, blocks_at: impl Fn(u32) -> u32) -> Work {
        stages(self.ranks, 2).map(|stage| self.swap_blocks(stage, blocks_at(stage.distance), block)).sum()
    }

    /// Each member of a group sends the same bytes to all the others.
    fn swap(&self, stage: Stage, bytes: f64) -> Work {
        self.lockstep(1, self.multicast(stage.width - 1, bytes) + self.messages(stage.width - 1, bytes))
    }

    fn swap_blocks(&self, stage: Stage, count: u32, block: f64) -> Work {
        let bytes = block * f64::from(count);
        self.swap(stage, bytes) + self.lockstep(0, if count > 1 { self.packing(bytes) } else { 0.0 })
    }

    /// The ranks without a seat of their own hand over their data, and are handed their results.
    fn fold(&self, seats: u32, handed_over: f64, handed_back: f64) -> Work {
        if seats == self.ranks {
            return Work::default();
        }
        let path = self.transfer(handed_over) + self.transfer(handed_back);
        Work { hops: 2.0, path, busiest: path / 2.0, total: path * f64::from(self.ranks - seats) }
    }
}
