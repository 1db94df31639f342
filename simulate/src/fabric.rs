//! What a message costs on its way through a cluster's switches.

use unisono_core::{Link, Offload, Placement, Tender};

use crate::Cluster;

/// The prices of one route on so many nodes.
pub struct Fabric {
    /// Between the ranks of one node.
    pub memory: Link,
    /// Between two nodes on one switch.
    pub network: Link,
    /// That of the route's offload. Without one, nothing reads it.
    pub offload: Tender,
    /// Those of a node, if they are fewer than its ranks.
    pub cores: Option<u32>,
    gap: f64,
    hop_latency: f64,
    oversubscription: f64,
    nodes: u32,
    /// How many nodes lie below one switch, in each tier but the top.
    tiers: Vec<u32>,
}

impl Fabric {
    pub fn new(cluster: &Cluster, placement: &Placement, offload: Option<Offload>) -> Self {
        let nodes = placement.nodes();
        let &Cluster { radix, oversubscription, gap, hop_latency, cores, .. } = cluster;
        let leaf = (f64::from(radix) * oversubscription / (1.0 + oversubscription)) as u32;
        // The top tier has no uplinks, so all its ports face down.
        let (mut tiers, mut below) = (Vec::new(), 1);
        while below * radix < nodes {
            below *= if tiers.is_empty() { leaf } else { radix / 2 };
            tiers.push(below);
        }
        let network = cluster.between_nodes().link;
        Self {
            memory: cluster.within_node(1.0).link,
            network,
            offload: offload.map_or(Tender::over(network), |offload| cluster.tender(offload)),
            cores: cores.filter(|&cores| cores < placement.largest()),
            gap,
            hop_latency,
            oversubscription,
            nodes,
            tiers,
        }
    }

    /// L between two nodes.
    pub fn latency(&self, from: u32, to: u32) -> f64 {
        let climbed = self.tiers.iter().take_while(|&&below| from / below != to / below).count();
        self.network.latency_ns + self.through_tiers(climbed)
    }

    /// How long a message between two nodes holds the ports of each.
    ///
    /// All nodes of a leaf switch are taken to send as far at once, so the further, the more of them share
    /// its uplinks.
    pub fn transmission(&self, from: u32, to: u32, bytes: f64) -> f64 {
        let slowdown = match self.tiers.first() {
            Some(&leaf) if self.oversubscription > 1.0 && from / leaf != to / leaf => {
                let distance = from.abs_diff(to).min(self.nodes - from.abs_diff(to));
                (self.oversubscription * f64::from(distance.min(leaf)) / f64::from(leaf)).max(1.0)
            }
            _ => 1.0,
        };
        (slowdown * bytes / self.network.bytes_per_ns).max(self.gap)
    }

    /// L of an offload, which passes through so many levels of combiners and the top of the switches.
    pub fn offload_latency(&self, levels: u32) -> f64 {
        f64::from(levels) * self.offload.latency_ns + self.through_tiers(self.tiers.len())
    }

    /// How long a message to or from the offload holds a node's port.
    pub fn offload_transmission(&self, bytes: f64) -> f64 {
        (bytes / self.offload.bytes_per_ns).max(self.gap)
    }

    /// Up and down again.
    fn through_tiers(&self, climbed: usize) -> f64 {
        2.0 * climbed as f64 * self.hop_latency
    }
}
