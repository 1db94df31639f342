//! A chosen port, and the way from it to another.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use unisono_core::{Error, Result};

use crate::device::Owned;
use crate::{Device, GidKind, sys};

/// Enough for any routed network.
const HOP_LIMIT: u8 = 64;

/// What a port is cabled to. Ports of different kinds cannot reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum LinkLayer {
    /// InfiniBand.
    #[default]
    InfiniBand,
    /// Ethernet, which carries RoCE.
    Ethernet,
}

/// Where a port is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PortAddress {
    /// Its global address. On RoCE it is an IP address.
    pub gid: [u8; 16],
    /// Its address in an InfiniBand subnet, and zero on RoCE.
    pub lid: u16,
}

/// A port, with all that has been chosen for it.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its name, such as `mlx5_0:1`.
    pub name: String,
    /// The device that it belongs to.
    pub device: Arc<Device>,
    /// Its number there, from 1.
    pub number: u8,
    /// What it is cabled to.
    pub link_layer: LinkLayer,
    /// What a peer must know of it.
    pub address: PortAddress,
    /// The place of its GID in its table.
    pub gid_index: u8,
    /// The packets that its GID stands for.
    pub gid_kind: GidKind,
    /// The network interface that its GID belongs to, on RoCE.
    pub interface: Option<String>,
    /// Whether all packets carry a global route header. Those to another subnet always do.
    pub global: bool,
    /// The bytes of its largest packet: a power of two from 256 to 4096.
    pub mtu: u16,
    /// The place of its partition key in its table.
    pub pkey_index: u16,
    /// The service level of its packets.
    pub service_level: u8,
    /// The traffic class of those with a global route header.
    pub traffic_class: u8,
    /// Its speed.
    pub bytes_per_ns: f64,
    /// The longest message of an RC pair.
    pub max_message_bytes: u32,
}

impl Port {
    /// The way to another port, for RC and UD alike.
    pub fn address_vector(&self, to: &PortAddress) -> sys::AhAttr {
        let leaves_subnet = to.gid[..8] != self.address.gid[..8];
        sys::AhAttr {
            grh: sys::GlobalRoute {
                dgid: to.gid,
                flow_label: 0,
                sgid_index: self.gid_index,
                hop_limit: HOP_LIMIT,
                traffic_class: self.traffic_class,
            },
            dlid: to.lid,
            sl: self.service_level,
            is_global: (self.global || leaves_subnet).into(),
            port_num: self.number,
            ..<_>::default()
        }
    }

    /// Whether its packets begin with an IPv4 header, where others have a global route header.
    pub(crate) fn speaks_ipv4(&self) -> bool {
        self.gid_kind == GidKind::RoceV2
            && std::net::Ipv6Addr::from(self.address.gid).to_ipv4_mapped().is_some()
    }

    /// The error for a way that the kernel could not resolve.
    pub(crate) fn no_route(&self, to: &PortAddress, cause: std::io::Error) -> Error {
        let peer = std::net::Ipv6Addr::from(to.gid).to_canonical();
        let remedy = "check that both are on one network, or set UNISONO_DEVICES and UNISONO_GID_INDEX";
        Error::system(format_args!("reach {peer} from {}", self.name), format_args!("{cause}; {remedy}"))
    }
}

/// The library's number for an MTU.
pub(crate) fn mtu_code(bytes: u16) -> u32 {
    sys::MTU_256 + (bytes / 256).max(1).ilog2()
}

/// The reverse of [`mtu_code`].
pub(crate) fn mtu_bytes(code: u32) -> u16 {
    256 << (code.clamp(sys::MTU_256, sys::MTU_4096) - sys::MTU_256)
}

/// The way to a port, for datagrams. It must outlive the sends that name it.
pub struct AddressHandle {
    raw: Owned<sys::Ah>,
    _device: Arc<Device>,
}

impl AddressHandle {
    /// On RoCE the kernel looks up the neighbour, which takes about a second if it does not answer.
    pub fn new(port: &Port, to: &PortAddress) -> Result<Self> {
        Self::along(port, port.address_vector(to))
    }

    pub(crate) fn along(port: &Port, mut vector: sys::AhAttr) -> Result<Self> {
        let (device, library) = (&port.device, port.device.library);
        let to = &PortAddress { gid: vector.grh.dgid, lid: vector.dlid };
        // SAFETY: we keep the device.
        let raw =
            unsafe { Owned::new((library.create_ah)(device.domain.raw(), &mut vector), library.destroy_ah) };
        Ok(Self { raw: raw.map_err(|cause| port.no_route(to, cause))?, _device: Arc::clone(device) })
    }

    /// For a work request.
    #[inline]
    pub fn raw(&self) -> *mut sys::Ah {
        self.raw.raw()
    }
}
