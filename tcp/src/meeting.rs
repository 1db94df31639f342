//! Start-up: every rank listens, and learns where the others do.

use std::io;
use std::net::{Ipv6Addr, SocketAddr, TcpListener};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Bootstrap, Error, Result, Settings};

use crate::greeting::Secret;
use crate::interface::{self, Candidate, Choices};
use crate::socket;

/// Where a rank listens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    ip: [u8; 16],
    port: u16,
}

impl From<Address> for SocketAddr {
    fn from(Address { ip, port }: Address) -> Self {
        Self::new(Ipv6Addr::from(ip).to_canonical(), port)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    address: Address,
    gigabits: u16,
    /// The first rank's is the job's.
    secret: Secret,
}

pub struct Meeting {
    pub listener: TcpListener,
    pub addresses: Vec<Address>,
    pub secret: Secret,
    /// The speed of the job's slowest interface, if all are known.
    pub gigabits: Option<u16>,
}

/// Every rank of the job calls it, and all fail if one does.
pub fn meet(bootstrap: &mut dyn Bootstrap, settings: &Settings, machine: u64) -> Result<Meeting> {
    let mine = bootstrap.agree(Choices::of_this_rank(machine, settings))?;
    let all = bootstrap.gather(&mine)?;
    let chosen = match all.iter().all(|other| other.machine == machine) {
        true => Ok(Candidate::LOOPBACK),
        false => interface::choose(&all, bootstrap.rank().index()),
    };
    let (listener, card) = bootstrap.agree(chosen.and_then(|chosen| listen(&chosen, settings)))?;
    let cards = bootstrap.gather(&card)?;
    Ok(Meeting {
        listener,
        addresses: cards.iter().map(|card| card.address).collect(),
        secret: cards[0].secret,
        gigabits: cards.iter().map(|card| card.gigabits).min().filter(|&gigabits| gigabits > 0),
    })
}

fn listen(chosen: &Candidate, settings: &Settings) -> Result<(TcpListener, Card)> {
    let (ip, ports) = (chosen.address().octets(), settings.tcp_ports.clone().unwrap_or(0..=0));
    let open = || {
        let mut attempts = ports.clone().map(|port| socket::listen(Address { ip, port }.into()));
        let is_taken = |attempt: &io::Result<_>| matches!(attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse);
        let all_taken = || Err(io::Error::other("every port is in use; widen UNISONO_TCP_PORTS"));
        let listener = attempts.find(|attempt| !is_taken(attempt)).unwrap_or_else(all_taken)?;
        let address = Address { ip, port: listener.local_addr()?.port() };
        io::Result::Ok((listener, Card { address, gigabits: chosen.gigabits, secret: Secret::random()? }))
    };
    open()
        .map_err(|cause| Error::system(format_args!("listen on {}", chosen.address().to_canonical()), cause))
}
