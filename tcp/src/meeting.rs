//! Start-up: every rank listens, and learns where the others do.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Bootstrap, Error, Result, Settings};

use crate::greeting::Secret;
use crate::interface::{self, Candidate, Choices};
use crate::socket;
use crate::udp::Site;

/// Where a rank listens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    ip: [u8; 16],
    port: u16,
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: address.port() }
    }
}

impl From<Address> for SocketAddr {
    fn from(Address { ip, port }: Address) -> Self {
        Self::new(Ipv6Addr::from(ip).to_canonical(), port)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// Bytes in a nanosecond, or zero if unknown.
    rate: f64,
    mtu: u32,
    address: Address,
    /// The first rank's port and secret are the job's.
    group_port: u16,
    secret: Secret,
}

pub struct Meeting {
    pub listener: TcpListener,
    pub addresses: Vec<Address>,
    pub secret: Secret,
    pub site: Site,
}

/// Every rank of the job calls it, and all fail if one does.
pub fn meet(bootstrap: &mut dyn Bootstrap, settings: &Settings, machine: u64) -> Result<Meeting> {
    let mine = bootstrap.agree(Choices::of_this_rank(machine, settings))?;
    let all = bootstrap.gather(&mine)?;
    let chosen = match all.iter().all(|other| other.machine == machine) {
        true => Ok(Candidate::LOOPBACK),
        false => interface::choose(&all, bootstrap.rank().index()),
    };
    let (listener, mut site, card) = bootstrap.agree(chosen.and_then(|chosen| listen(&chosen, settings)))?;
    let cards = bootstrap.gather(&card)?;
    site.device.mtu = cards.iter().map(|card| card.mtu).fold(u32::MAX, u32::min);
    site.device.rate = cards.iter().map(|card| card.rate).filter(|&rate| rate > 0.0).reduce(f64::min);
    site.group_port = cards[0].group_port;
    site.has_neighbours = all.iter().filter(|other| other.machine == machine).count() > 1;
    if site.ip.is_loopback() && site.device.rate.is_none() {
        site.copies = all.len() as f64;
    }
    let addresses = cards.iter().map(|card| card.address).collect();
    Ok(Meeting { listener, addresses, secret: cards[0].secret, site })
}

fn listen(chosen: &Candidate, settings: &Settings) -> Result<(TcpListener, Site, Card)> {
    let ip = chosen.address().to_canonical();
    let open = || {
        let mut site = Site::at(SocketAddr::new(ip, 0))?;
        if let Some(ports) = &settings.tcp_ports {
            (site.ports, site.group_port) = (ports.clone(), *ports.start());
        }
        let listener = socket::on_a_free_port(&site.ports, |port| socket::listen(SocketAddr::new(ip, port)))?;
        let card = Card {
            rate: settings.link_rate.or(site.device.rate).unwrap_or(0.0),
            mtu: site.device.mtu,
            address: listener.local_addr()?.into(),
            group_port: site.group_port,
            secret: Secret::random()?,
        };
        io::Result::Ok((listener, site, card))
    };
    open().map_err(|cause| Error::system(format_args!("listen on {ip}"), cause))
}
