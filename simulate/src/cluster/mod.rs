//! The description of a cluster.

mod file;
mod keys;

pub use keys::Key;
use unisono::{Network, Tenders};
use unisono_core::{Capabilities, Error, Link, MAX_TEAM_SIZE, Offload, Placement, Result, Tender, text};
use unisono_offload::{aggregate, atomics, multicast, sharp};

/// The schedules of a node grow with the square of its ranks, and those of a team with this product.
const MOST_RANKS_ON_NODE: u32 = 512;
const MOST_NEIGHBOURS: u32 = 1 << 20;

/// Descriptions to start from, by name. The first is the default.
pub const PRESETS: [(&str, &str); 4] = [
    ("infiniband", include_str!("presets/infiniband.toml")),
    ("roce", include_str!("presets/roce.toml")),
    ("ethernet", include_str!("presets/ethernet.toml")),
    ("gpu-pod", include_str!("presets/gpu-pod.toml")),
];

/// Nodes that are all alike, and what joins them. Each field is set by a [`Key`], which explains it. Times
/// are nanoseconds, and rates bytes in a nanosecond.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub(crate) ranks_per_node: u32,
    pub(crate) cores: Option<u32>,
    pub(crate) memory_rate: f64,
    pub(crate) gpus: Option<u32>,
    pub(crate) gpu_rate: f64,
    pub(crate) network: Network,
    pub(crate) rails: u32,
    /// Where these three are absent, they are what is typical of the network.
    pub(crate) rate: Option<f64>,
    pub(crate) latency: Option<f64>,
    pub(crate) overhead: Option<f64>,
    pub(crate) gap: f64,
    pub(crate) radix: u32,
    pub(crate) hop_latency: f64,
    pub(crate) oversubscription: f64,
    pub(crate) offloads: Vec<Offload>,
    pub(crate) aggregator_fan_in: Option<u32>,
    pub(crate) aggregator_rate: Option<f64>,
}

impl Default for Cluster {
    /// One rank on each node, and no offload.
    fn default() -> Self {
        Self {
            ranks_per_node: 1,
            cores: None,
            memory_rate: unisono_shm::capabilities(1.0).link.bytes_per_ns,
            gpus: None,
            gpu_rate: unisono_cuda::HOST_BYTES_PER_NS,
            network: Network::default(),
            rails: 1,
            rate: None,
            latency: None,
            overhead: None,
            gap: 0.0,
            radix: 64,
            hop_latency: 0.0,
            oversubscription: 1.0,
            offloads: Vec::new(),
            aggregator_fan_in: None,
            aggregator_rate: None,
        }
    }
}

impl Cluster {
    /// One of the [`PRESETS`].
    pub fn preset(name: &str) -> Result<Self> {
        Self::parse(text::choose("preset", name, PRESETS)?)
    }

    /// How many nodes so many ranks fill.
    pub fn nodes_for(&self, ranks: u32) -> u32 {
        ranks.div_ceil(self.ranks_per_node)
    }

    /// Lays ranks out in runs that are as equal as can be, unless they are too many to simulate.
    pub fn place(ranks: u32, nodes: u32) -> Result<Placement> {
        let refuse = |why: String| Err(Error::invalid(why));
        if !(1..=MAX_TEAM_SIZE).contains(&ranks) {
            return refuse(format!("a team has 1 to {MAX_TEAM_SIZE} ranks, not {ranks}"));
        }
        if nodes == 0 {
            return refuse("a team needs at least one node".into());
        } else if nodes > ranks {
            return refuse(format!("there are more nodes ({nodes}) than ranks ({ranks})"));
        }
        let (fullest, most) = (ranks.div_ceil(nodes), MOST_RANKS_ON_NODE.min(MOST_NEIGHBOURS / ranks));
        if fullest > most {
            return refuse(format!(
                "{ranks} ranks are simulated with at most {most} on a node, not {fullest}; use more nodes"
            ));
        }
        Ok(Placement::of((0..ranks).map(|rank| rank * nodes / ranks)))
    }

    /// What the transport within a node can do.
    pub(crate) fn within_node(&self, crowding: f64) -> Capabilities {
        let typical = unisono_shm::capabilities(crowding);
        Capabilities { link: Link { bytes_per_ns: self.memory_rate, ..typical.link }, ..typical }
    }

    /// What the transport between nodes can do. It stripes its messages over all rails.
    pub(crate) fn between_nodes(&self) -> Capabilities {
        let typical = self.network.capabilities();
        let link = Link {
            latency_ns: self.latency.unwrap_or(typical.link.latency_ns),
            overhead_ns: self.overhead.unwrap_or(typical.link.overhead_ns),
            bytes_per_ns: self.rate.unwrap_or(typical.link.bytes_per_ns) * f64::from(self.rails),
            ..typical.link
        };
        Capabilities { link, ..typical }
    }

    /// The link of one rail.
    pub(crate) fn rail(&self) -> Link {
        let link = self.between_nodes().link;
        Link { bytes_per_ns: link.bytes_per_ns / f64::from(self.rails), ..link }
    }

    /// What an offload would do, whether the cluster has it or not. Datagrams take one rail.
    pub(crate) fn tender(&self, offload: Offload) -> Tender {
        let (link, datagrams) = (self.between_nodes().link, self.network.datagrams(self.rail()));
        match offload {
            Offload::Multicast => multicast::tender(datagrams),
            Offload::Atomics => atomics::tender(link),
            Offload::Sharp => sharp::tender(link),
            Offload::Aggregate => {
                let hoped = aggregate::tender(datagrams);
                Tender {
                    fan_in: self.aggregator_fan_in.map_or(hoped.fan_in, u64::from),
                    combiner_bytes_per_ns: self.aggregator_rate.unwrap_or(hoped.combiner_bytes_per_ns),
                    ..hoped
                }
            }
        }
    }

    /// What the selector is told of the offloads.
    pub(crate) fn tenders(&self) -> Tenders {
        Tenders::new(|offload| match offload {
            _ if !self.offloads.contains(&offload) => Err(format!("the cluster's offloads lack {offload}")),
            Offload::Atomics | Offload::Sharp if self.network == Network::Tcp => {
                Err(format!("{offload} needs an rdma network"))
            }
            _ => Ok(self.tender(offload)),
        })
    }
}
