//! Where a UDP endpoint is opened.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use unisono_core::Link;

use super::{Udp, group};
use crate::device::Device;

/// Longer packets gain little, and fewer of them fit a buffer.
const JUMBO_MTU: u32 = 9000;

/// All that it takes to open a [`Udp`]. It holds no resource.
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) ip: IpAddr,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) group_port: u16,
    /// In a job, with the least MTU and rate of all its ranks.
    pub(crate) device: Device,
    /// Whether others on this machine may join the same groups.
    pub(crate) has_neighbours: bool,
    /// How many copies of a packet its sender's core makes. Only a switch makes them for free.
    pub(crate) copies: f64,
}

impl Site {
    /// The speed of its endpoints. It is the same for all ranks of a job.
    pub fn link(&self) -> Link {
        let link = Udp::link_at(self.device.rate);
        Link {
            overhead_ns: link.overhead_ns * self.copies,
            bytes_per_ns: link.bytes_per_ns / self.copies,
            ..link
        }
    }

    /// Behind a wildcard, it has the fastest interface's rate and the least MTU.
    pub(crate) fn at(address: SocketAddr) -> io::Result<Self> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let devices = Device::behind(ip)?;
        let mtu = devices.iter().map(|it| it.mtu).fold(u32::MAX, u32::min);
        let fastest =
            devices.iter().fold(&devices[0], |best, it| if it.rate > best.rate { it } else { best });
        let device = Device { mtu, ..*fastest };
        Ok(Self {
            ip,
            ports: port..=port,
            group_port: group::DEFAULT_PORT,
            device,
            has_neighbours: true,
            copies: 1.0,
        })
    }

    /// The longest packet that IP does not fragment.
    pub(super) fn longest(&self) -> usize {
        let headers = if self.ip.is_ipv4() { 20 + 8 } else { 40 + 8 };
        self.device.mtu.min(JUMBO_MTU).saturating_sub(headers) as usize
    }
}
