//! The UD wire: one queue pair reaches every rank, and reliability is our own.

mod address;
mod endpoint;
mod inlet;
mod outlet;
mod peers;
mod protocol;
mod station;

use std::time::Duration;

use unisono_core::{
    Alarm, Capabilities, ContextRank, Error, Head, Loss, MemoryKind, Result, Sink, Traffic, Wire,
};

pub use address::{UdAddress, qkey};
pub use endpoint::UdEndpoint;
use peers::Peers;
use protocol::{FRAME_BYTES, Job, NAME, Protocol, WINDOW};
use station::{NAP, Station, WANTED_BYTES};

use crate::port::mtu_code;
use crate::{Port, locked};

/// Frames over unreliable datagrams.
pub struct Ud {
    peers: Peers,
    protocol: Protocol,
    capabilities: Capabilities,
    address: UdAddress,
    me: ContextRank,
    token: u64,
}

impl Ud {
    /// Its name in `UNISONO_TRANSPORTS`.
    pub const NAME: &str = NAME;

    /// An endpoint on the port. All ranks of the job pass the same secret token.
    pub fn open(port: &Port, me: ContextRank, token: u64) -> Result<Self> {
        let station = Station::open(port, qkey(token), locked::budget(WANTED_BYTES))?;
        let address = UdAddress {
            port: port.address,
            mtu_code: mtu_code(port.mtu) as u8,
            window: WINDOW.min(station.depth() / 2) as u8,
            qpn: station.outlet.pair.number(),
        };
        Ok(Self {
            peers: Peers::new(station),
            protocol: Protocol::new(Job { token, ranks: 0, mtu: address.mtu(), window: 0 }, me),
            capabilities: Capabilities {
                name: NAME,
                memory: &[MemoryKind::Host],
                fragment_bytes: FRAME_BYTES,
                buffered_bytes: 1 << 20,
                link: station::link(port.bytes_per_ns),
            },
            address,
            me,
            token,
        })
    }

    /// What the other ranks must know of this one.
    pub fn address(&self) -> UdAddress {
        self.address
    }

    /// Takes the addresses of all ranks, once. Until then nothing is sent, and what comes waits.
    pub fn meet(&mut self, addresses: Vec<UdAddress>) {
        assert!(self.peers.addresses.is_empty(), "the job has been met before");
        let all = || addresses.iter().filter(|address| address.exists()).chain([&self.address]);
        let mtu = all().map(UdAddress::mtu).min().unwrap_or_default();
        let window = all().map(|address| address.window.into()).min().unwrap_or_default();
        self.protocol =
            Protocol::new(Job { token: self.token, ranks: addresses.len(), mtu, window }, self.me);
        self.peers.meet(addresses);
    }

    /// Returns the packets that came.
    #[inline]
    fn receive_batch(&mut self, sink: &mut dyn Sink) -> usize {
        let (addresses, mut now) = (&self.peers.addresses, None);
        self.peers.station.take(|packet, _, completion| {
            let is_source = |from: ContextRank| {
                addresses.get(from.0 as usize).is_some_and(|it| it.qpn == completion.src_qp)
            };
            self.protocol.receive(packet, is_source, *now.get_or_insert_with(peers::now), sink);
        })
    }

    fn has_losses(&self) -> bool {
        !self.peers.unreachable.is_empty()
            || self.peers.station.outlet.failure.is_some() && self.protocol.peers().next().is_some()
    }

    #[cold]
    fn report_losses(&mut self, sink: &mut dyn Sink) {
        let mut losses: Vec<(ContextRank, Error)> = std::mem::take(&mut self.peers.unreachable);
        if let Some(failure) = &self.peers.station.outlet.failure {
            losses.extend(self.protocol.peers().map(|peer| (peer, failure.clone())));
        }
        for (peer, error) in losses {
            if self.protocol.forget(peer) {
                sink.lose(peer, Loss::Unreachable(error));
            }
        }
    }
}

impl Wire for Ud {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        // SAFETY: the caller's promise.
        let payload = if payload.is_empty() { &[] } else { unsafe { &*payload } };
        self.protocol.send(to, head, payload, &mut self.peers)
    }

    #[inline]
    fn holds_back(&self, to: ContextRank) -> bool {
        self.protocol.holds_back(to)
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        if self.peers.addresses.is_empty() {
            return;
        }
        // All that is waiting comes before the timers, but a flood does not keep us here.
        for _ in 0..=self.peers.station.depth() / inlet::BATCH {
            if self.receive_batch(sink) < inlet::BATCH {
                break;
            }
            self.protocol.transmit(&mut self.peers);
        }
        self.peers.station.outlet.reap();
        self.protocol.poll(&mut self.peers);
        if self.has_losses() {
            self.report_losses(sink);
        }
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        self.protocol.answer_now(&mut self.peers);
        self.protocol.is_settled(to)
    }

    fn forget(&mut self, peer: ContextRank) {
        self.protocol.forget(peer);
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        self.protocol.answer_now(&mut self.peers);
        self.peers.station.arm(alarm);
        if self.protocol.is_blocked() || self.has_losses() {
            alarm.within(NAP);
        }
        if let Some(deadline) = self.protocol.deadline() {
            alarm.within(Duration::from_nanos(deadline.saturating_sub(peers::now())).max(NAP));
        }
    }

    fn disarm(&mut self) {
        self.peers.station.disarm();
    }

    fn traffic(&self) -> Vec<Traffic> {
        self.protocol.traffic()
    }
}

impl Drop for Ud {
    fn drop(&mut self) {
        if !self.peers.station.is_inherited() {
            self.protocol.answer_now(&mut self.peers);
        }
    }
}
