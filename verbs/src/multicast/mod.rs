//! Has the fabric send a multicast group to a port. A queue pair then attaches to it.

mod manager;

use std::any::Any;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netdevice, sockopt};
use unisono_core::{Error, Result};

pub use self::manager::Subscription;
use crate::{LinkLayer, Partition, Port, PortAddress};

/// The port stays in the group while this lives.
pub struct Group {
    pub address: PortAddress,
    pub service_level: u8,
    _membership: Box<dyn Any + Send>,
}

/// The IP address of a group's number, in a range that does not leave an organisation (RFC 2365 and 4291).
/// On InfiniBand, its GID derives from that.
pub fn name(port: &Port, number: u32) -> IpAddr {
    match port.link_layer == LinkLayer::InfiniBand || port.speaks_ipv4() {
        true => Ipv4Addr::from_bits(0xefc0_0000 | number & 0x3_ffff).into(),
        false => Ipv6Addr::from_bits(0xff18 << 112 | u128::from(number | 1 << 31)).into(),
    }
}

impl Group {
    pub fn join(port: &Port, name: IpAddr) -> Result<Self> {
        if port.link_layer == LinkLayer::InfiniBand {
            let subscription = Subscription::new(ipoib_address(port)?, name)?;
            let (address, service_level) = (subscription.group(), subscription.service_level());
            return Ok(Self { address, service_level, _membership: Box::new(subscription) });
        }
        let socket = join_by_ip(port, name).map_err(|cause| refusal(port, name, cause))?;
        let gid = match name {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let address = PortAddress { gid: gid.octets(), lid: 0 };
        Ok(Self { address, service_level: port.service_level, _membership: Box::new(socket) })
    }
}

pub fn refusal(port: &Port, name: IpAddr, cause: io::Error) -> Error {
    Error::system(format_args!("join the multicast group {name} on {}", port.name), cause)
}

/// On RoCE, a socket's membership makes the kernel open the NIC's filter and tell the switches.
fn join_by_ip(port: &Port, name: IpAddr) -> io::Result<OwnedFd> {
    let family = if name.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let interface = port.interface.as_ref().ok_or_else(|| io::Error::other("its GID has no interface"))?;
    let index = netdevice::name_to_index(&socket, interface)?;
    match name {
        IpAddr::V4(ip) => {
            sockopt::set_ip_add_membership_with_ifindex(&socket, &ip, &Ipv4Addr::UNSPECIFIED, index as _)?
        }
        IpAddr::V6(ip) => sockopt::set_ipv6_add_membership(&socket, &ip, index)?,
    }
    Ok(socket)
}

/// librdmacm names a port and a partition by an address of their IPoIB interface.
fn ipoib_address(port: &Port) -> Result<IpAddr> {
    let guid = port.address.gid[8..].iter().map(|byte| format!(":{byte:02x}")).collect::<String>();
    let key = port.device.pkey(port.number, port.pkey_index).unwrap_or_default() | Partition::FULL_MEMBER;
    let is_ours = |interface: &if_addrs::Interface| {
        let read = |file| std::fs::read_to_string(format!("/sys/class/net/{}/{file}", interface.name));
        read("address").is_ok_and(|address| address.trim().ends_with(&guid))
            && read("pkey").is_ok_and(|text| text.trim() == format!("{key:#06x}"))
            && !interface.is_link_local()
    };
    let found = if_addrs::get_if_addrs().unwrap_or_default().into_iter().find(is_ours);
    found.map(|interface| interface.ip()).ok_or_else(|| {
        let cause = format!("no IPoIB interface of partition {key:#06x} has an address; give one an address");
        Error::system(format_args!("join a multicast group on {}", port.name), cause)
    })
}
