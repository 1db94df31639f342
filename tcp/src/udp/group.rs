//! IP multicast: which address a group has, and the options of those who send to it and receive it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::InterfaceIndexOrAddress;

use super::Site;
use super::socket::Socket;

/// Above the ports that Linux hands out.
pub const DEFAULT_PORT: u16 = 61_847;
/// Enough for the routers of a leaf-and-spine fabric.
const HOPS: u32 = 4;

/// Its number in 239.192.0.0/14 or ff18::/16, which do not leave an organisation (RFC 2365 and 4291).
pub fn address(site: &Site, group: u32) -> SocketAddr {
    let ip = match site.ip {
        IpAddr::V4(_) => Ipv4Addr::from_bits(0xefc0_0000 | group & 0x3_ffff).into(),
        // RFC 3307 leaves the numbers with the highest bit to hosts.
        IpAddr::V6(_) => IpAddr::V6(Ipv6Addr::from_bits(0xff18 << 112 | u128::from(group | 1 << 31))),
    };
    SocketAddr::new(ip, site.group_port)
}

/// Has what that socket sends to groups leave by the site's interface.
pub fn aim(socket: &socket2::Socket, site: &Site) -> io::Result<()> {
    match site.ip {
        IpAddr::V4(ip) => {
            socket.set_multicast_if_v4(&ip)?;
            socket.set_multicast_ttl_v4(HOPS)?;
            socket.set_multicast_loop_v4(site.has_neighbours)
        }
        IpAddr::V6(_) => {
            socket.set_multicast_if_v6(site.device.index)?;
            socket.set_multicast_hops_v6(HOPS)?;
            socket.set_multicast_loop_v6(site.has_neighbours)
        }
    }
}

/// A socket that receives that group on the site's interface, and nothing else.
pub fn join(site: &Site, group: SocketAddr) -> io::Result<Socket> {
    let interface = site.device.index;
    Socket::bind(group, |socket| {
        socket.set_reuse_address(true)?;
        match group.ip() {
            IpAddr::V4(ip) => socket.join_multicast_v4_n(&ip, &InterfaceIndexOrAddress::Index(interface)),
            IpAddr::V6(ip) => socket.join_multicast_v6(&ip, interface),
        }
    })
}
