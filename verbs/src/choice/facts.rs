//! What is known of a port before anything is chosen.

use std::net::{IpAddr, Ipv6Addr};

use unisono_core::Error;

use crate::LinkLayer;

/// The protocols that a device speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    /// Those of InfiniBand, on either link layer. Only these have the RC and UD that we need.
    #[default]
    InfiniBand,
    /// RDMA over TCP.
    IWarp,
    /// A maker's own, as of EFA and usNIC.
    Other,
}

/// How far a link has come up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum PortState {
    /// It has no signal.
    #[default]
    Down,
    /// It has one, and waits for a subnet manager.
    Initializing,
    /// It carries packets.
    Active,
}

/// The packets that a GID stands for, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum GidKind {
    /// Those of InfiniBand.
    InfiniBand,
    /// Ethernet frames, which no router passes.
    #[strum(to_string = "RoCE v1")]
    RoceV1,
    /// UDP datagrams.
    #[strum(to_string = "RoCE v2")]
    RoceV2,
}

/// An entry of a port's GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place there.
    pub index: u8,
    /// The GID.
    pub address: Ipv6Addr,
    /// What it is for.
    pub kind: GidKind,
    /// The network interface that it belongs to, on RoCE.
    pub interface: Option<String>,
}

impl Gid {
    /// Whether it is an address that someone has given the port: a RoCE port makes up a link-local one.
    pub fn is_configured(&self) -> bool {
        self.kind == GidKind::InfiniBand
            || match self.address.to_canonical() {
                IpAddr::V4(address) => !address.is_link_local(),
                IpAddr::V6(address) => !address.is_unicast_link_local(),
            }
    }
}

/// An entry of a port's P_Key table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its place there.
    pub index: u16,
    /// The key.
    pub key: u16,
}

impl Partition {
    /// The bit of a key that makes a port a full member. Two limited members cannot reach each other.
    pub const FULL_MEMBER: u16 = 1 << 15;
}

/// One port of this machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortFacts {
    /// Its device's name.
    pub device: String,
    /// Its number there, from 1.
    pub number: u8,
    /// Why it could not be examined. If so, little else is known.
    pub failure: Option<Error>,
    /// What its device speaks.
    pub family: Family,
    /// What it is cabled to.
    pub link_layer: LinkLayer,
    /// Whether it is up.
    pub state: PortState,
    /// Its rate, in gigabits a second.
    pub gigabits: f64,
    /// The bytes of the link's largest packet.
    pub mtu: u16,
    /// The longest message of an RC pair.
    pub max_message_bytes: u32,
    /// Its address in an InfiniBand subnet, or zero.
    pub lid: u16,
    /// Whether it needs a global route header even there, as a virtual function may.
    pub needs_route_header: bool,
    /// The GIDs that this process may use.
    pub gids: Vec<Gid>,
    /// The partitions that it belongs to.
    pub partitions: Vec<Partition>,
    /// Its device's PCI address, such as `0000:3b:00.1`.
    pub pci_address: Option<String>,
    /// Its device's NUMA node.
    pub numa_node: Option<u32>,
    /// 0 if its PCI root serves a core that this thread may use, and else the NUMA distance to the nearest.
    pub distance: u32,
}

impl PortFacts {
    /// Its name, such as `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    /// Tells apart the cards, whose ports and functions share a PCI link.
    pub(super) fn card(&self) -> &str {
        let slot = self.pci_address.as_ref().and_then(|address| address.rsplit_once('.'));
        slot.map_or(&self.device, |(slot, _function)| slot)
    }
}
