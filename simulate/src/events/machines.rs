//! What messages and tasks queue for.

use crate::fabric::Fabric;
use crate::graph::{Graph, Rank};

/// Serves one at a time, in the order of asking.
#[derive(Clone, Copy, Default)]
pub struct Resource {
    free_at: f64,
    busy_for: f64,
}

impl Resource {
    /// Holds it for so long, from `earliest` or as soon after as can be. Returns the end.
    pub fn hold(&mut self, earliest: f64, duration: f64) -> f64 {
        self.free_at = self.free_at.max(earliest) + duration;
        self.busy_for += duration;
        self.free_at
    }
}

/// The state of a cluster, which outlasts a call.
pub struct Machines {
    /// By rank: when it finished its last call.
    pub finished: Vec<f64>,
    /// When the last message reached a rank that is not simulated.
    pub last_arrival: f64,
    /// By node.
    pub outgoing: Vec<Resource>,
    pub incoming: Vec<Resource>,
    /// Those of the lowest level, which all rails share. No higher one has more to do.
    pub combiners: Vec<Resource>,
    /// By the first rank on each.
    cores: Vec<Resource>,
    cores_on_node: u32,
}

impl Machines {
    /// Idle, at time 0.
    pub fn new(graph: &Graph, fabric: &Fabric) -> Self {
        let idle = |count| vec![Resource::default(); count];
        let (ranks, nodes) = (graph.ranks.len(), graph.ranks.last().map_or(0, |last| last.node as usize + 1));
        Self {
            finished: vec![0.0; ranks],
            last_arrival: 0.0,
            outgoing: idle(nodes),
            incoming: idle(nodes),
            combiners: idle(ranks.div_ceil(fabric.offload.fan_in as usize)),
            cores: idle(ranks),
            cores_on_node: fabric.cores.unwrap_or(u32::MAX),
        }
    }

    /// The core of the rank with that index.
    pub fn core(&mut self, index: u32, rank: &Rank) -> &mut Resource {
        let shared = if rank.seat < self.cores_on_node { rank.seat } else { rank.seat % self.cores_on_node };
        &mut self.cores[(index - rank.seat + shared) as usize]
    }

    /// When the last rank finished.
    pub fn end(&self) -> f64 {
        self.finished.iter().copied().fold(self.last_arrival, f64::max)
    }

    /// For how long the busiest core, port or combiner was held.
    pub fn bottleneck(&self) -> f64 {
        let all = [&self.cores, &self.outgoing, &self.incoming, &self.combiners].into_iter().flatten();
        all.map(|resource| resource.busy_for).fold(0.0, f64::max)
    }
}
