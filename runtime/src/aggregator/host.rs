//! What an aggregator asks of its machine.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use unisono_core::Address;
use unisono_offload::aggregate::Host;
use unisono_tcp::Udp;

use super::locate::wildcard;

/// The most peers that are knocked at in one while, since each takes a descriptor.
const MOST_KNOCKS: usize = 256;
const KNOCK_LIFE: Duration = Duration::from_secs(5);

pub struct Machine {
    log: Box<dyn FnMut(&str)>,
    /// A connected socket learns it when its peer's kernel says that the port is closed.
    knocks: HashMap<Address, (UdpSocket, Instant)>,
}

impl Machine {
    pub fn new(log: Box<dyn FnMut(&str)>) -> Self {
        Self { log, knocks: HashMap::new() }
    }
}

impl Host for Machine {
    fn log(&mut self, line: std::fmt::Arguments<'_>) {
        (self.log)(&line.to_string());
    }

    fn name(&self, address: &Address) -> String {
        Udp::socket_address(address).to_string()
    }

    fn has_ended(&mut self, address: &Address) -> bool {
        self.knocks.retain(|_, (_, opened_at)| opened_at.elapsed() < KNOCK_LIFE);
        if !self.knocks.contains_key(address) && self.knocks.len() < MOST_KNOCKS {
            self.knocks.extend(
                connect(Udp::socket_address(address)).map(|socket| (*address, (socket, Instant::now()))),
            );
        }
        self.knocks.get(address).is_some_and(|(socket, _)| {
            let error = socket.send(&[0]).err().or_else(|| socket.take_error().ok().flatten());
            error.is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        })
    }
}

fn connect(peer: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(wildcard(peer))?;
    socket.set_nonblocking(true)?;
    socket.connect(peer).map(|()| socket)
}
