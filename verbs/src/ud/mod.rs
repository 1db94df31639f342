//! The UD wire: one queue pair reaches every rank, and reliability is our own.

mod address;
mod inlet;
mod outlet;
mod protocol;

use std::time::Duration;

use unisono_core::{
    Alarm, Capabilities, ContextRank, Error, Head, Link, Loss, MemoryKind, Result, Sink, Traffic, Wire,
};

pub use address::{UdAddress, qkey};
use inlet::{Inlet, ROUTE_HEADER_BYTES};
use outlet::Outlet;
use protocol::{FRAME_BYTES, Job, NAME, Network, Protocol, WINDOW};

use crate::port::{mtu_bytes, mtu_code};
use crate::{Buffers, CompletionQueue, Port, QueuePair, Queues, locked, sys};

/// The memory that it locks when there is no limit.
const WANTED_BYTES: usize = 8 << 20;
/// How long to sleep when there is work that no descriptor will announce.
const NAP: Duration = Duration::from_micros(200);

/// Frames over unreliable datagrams.
pub struct Ud {
    /// It has the queue pair, so it is dropped before the inlet's buffers.
    outlet: Outlet,
    inlet: Inlet,
    protocol: Protocol,
    capabilities: Capabilities,
    address: UdAddress,
    me: ContextRank,
    token: u64,
    process: u32,
}

/// The depths of the send queue and the receive queue that fit a budget.
fn depths(budget: usize, slot_bytes: usize, deepest: u32) -> (u32, u32) {
    // The queues themselves are locked too.
    let slots = (budget / 8 * 7 / slot_bytes) as u32;
    let send = 1 << (slots / 5).min(deepest).clamp(2, 128).ilog2();
    (send, slots.saturating_sub(send).clamp(8, 4096).min(deepest))
}

impl Ud {
    /// Its name in `UNISONO_TRANSPORTS`.
    pub const NAME: &str = NAME;

    /// An endpoint on the port. All ranks of the job pass the same secret token.
    pub fn open(port: &Port, me: ContextRank, token: u64) -> Result<Self> {
        let device = &port.device;
        // A datagram longer than its buffer would stop the pair, so there is room for the link's longest.
        let link_mtu = mtu_bytes(device.port(port.number)?.active_mtu).max(port.mtu);
        let slot_bytes = (ROUTE_HEADER_BYTES + usize::from(link_mtu)).next_multiple_of(64);
        let (send_depth, receive_depth) =
            depths(locked::budget(WANTED_BYTES), slot_bytes, device.attributes().max_qp_wr as u32);
        let sent = CompletionQueue::new(device, send_depth)?;
        let received = CompletionQueue::new(device, receive_depth)?;
        let send_slots = Buffers::new(device, send_depth, port.mtu.into(), 0)?;
        let receive_slots = Buffers::new(device, receive_depth, slot_bytes, sys::ACCESS_LOCAL_WRITE)?;
        let queues = Queues { sent: &sent, received: &received, send_depth, send_entries: 2, receive_depth };
        let pair = QueuePair::datagram(port, queues, qkey(token))?;
        let address = UdAddress {
            port: port.address,
            mtu_code: mtu_code(port.mtu) as u8,
            window: WINDOW.min(receive_depth as usize / 2) as u8,
            qpn: pair.number(),
        };
        let link = Link {
            latency_ns: 2000.,
            overhead_ns: 200.,
            bytes_per_ns: port.bytes_per_ns,
            multicast: false,
            crowding: 1.,
        };
        let mut ud = Self {
            outlet: Outlet::new(pair, sent, send_slots, qkey(token)),
            inlet: Inlet::new(received, receive_slots),
            protocol: Protocol::new(Job { token, ranks: 0, mtu: address.mtu(), window: 0 }, me),
            capabilities: Capabilities {
                name: NAME,
                memory: &[MemoryKind::Host],
                fragment_bytes: FRAME_BYTES,
                buffered_bytes: 1 << 20,
                link,
            },
            address,
            me,
            token,
            process: std::process::id(),
        };
        ud.refill();
        ud.outlet.failure.clone().map_or(Ok(ud), Err)
    }

    /// What the other ranks must know of this one.
    pub fn address(&self) -> UdAddress {
        self.address
    }

    /// Takes the addresses of all ranks, once. Until then nothing is sent, and what comes waits.
    pub fn meet(&mut self, addresses: Vec<UdAddress>) {
        assert!(self.outlet.addresses.is_empty(), "the job has been met before");
        let all = || addresses.iter().filter(|address| address.exists()).chain([&self.address]);
        let mtu = all().map(UdAddress::mtu).min().unwrap_or_default();
        let window = all().map(|address| address.window.into()).min().unwrap_or_default();
        self.protocol =
            Protocol::new(Job { token: self.token, ranks: addresses.len(), mtu, window }, self.me);
        self.outlet.meet(addresses);
    }

    #[inline]
    fn refill(&mut self) {
        // SAFETY: the pair was made on the inlet's queue, and the order of our fields drops it first.
        if let Err(cause) = unsafe { self.inlet.refill(&self.outlet.pair) } {
            self.outlet.fail(cause);
        }
    }

    /// Returns the packets that came.
    #[inline]
    fn receive_batch(&mut self, sink: &mut dyn Sink) -> usize {
        let (outlet, mut now) = (&self.outlet, None);
        let taken = self.inlet.take(|packet, qpn| {
            let is_source =
                |from: ContextRank| outlet.addresses.get(from.0 as usize).is_some_and(|it| it.qpn == qpn);
            self.protocol.receive(packet, is_source, *now.get_or_insert_with(|| outlet.now()), sink);
        });
        self.refill();
        taken.map_err(|cause| self.outlet.fail(cause)).unwrap_or(0)
    }

    fn has_losses(&self) -> bool {
        !self.outlet.unreachable.is_empty()
            || self.outlet.failure.is_some() && self.protocol.peers().next().is_some()
    }

    #[cold]
    fn report_losses(&mut self, sink: &mut dyn Sink) {
        let mut losses: Vec<(ContextRank, Error)> = std::mem::take(&mut self.outlet.unreachable);
        if let Some(failure) = &self.outlet.failure {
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
        self.protocol.send(to, head, payload, &mut self.outlet)
    }

    #[inline]
    fn holds_back(&self, to: ContextRank) -> bool {
        self.protocol.holds_back(to)
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        if self.outlet.addresses.is_empty() {
            return;
        }
        // All that is waiting comes before the timers, but a flood does not keep us here.
        for _ in 0..=self.inlet.depth() / inlet::BATCH {
            if self.receive_batch(sink) < inlet::BATCH {
                break;
            }
            self.protocol.transmit(&mut self.outlet);
        }
        self.outlet.reap();
        self.protocol.poll(&mut self.outlet);
        if self.has_losses() {
            self.report_losses(sink);
        }
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        self.protocol.answer_now(&mut self.outlet);
        self.protocol.is_settled(to)
    }

    fn forget(&mut self, peer: ContextRank) {
        self.protocol.forget(peer);
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        self.protocol.answer_now(&mut self.outlet);
        alarm.descriptors.push(self.inlet.completions.descriptor());
        if !self.inlet.completions.arm() || self.protocol.is_blocked() || self.has_losses() {
            alarm.within(NAP);
        }
        if let Some(deadline) = self.protocol.deadline() {
            alarm.within(Duration::from_nanos(deadline.saturating_sub(self.outlet.now())).max(NAP));
        }
    }

    fn disarm(&mut self) {
        self.inlet.completions.acknowledge();
    }

    fn traffic(&self) -> Vec<Traffic> {
        self.protocol.traffic()
    }
}

impl Drop for Ud {
    fn drop(&mut self) {
        // A forked child has neither the buffers nor the right to speak for its parent.
        if self.process == std::process::id() {
            self.protocol.answer_now(&mut self.outlet);
            self.outlet.linger();
        }
    }
}

#[test]
fn buffers_fit_the_budget_and_grow_with_it() {
    let locked = |budget| {
        let (send, receive) = depths(budget, 4160, 16_384);
        assert!(send.is_power_of_two());
        (send + receive) as usize * 4160
    };
    assert!(locked(0) < 48 << 10);
    assert!((1 << 20..3 << 19).contains(&locked(3 << 19)));
    assert!((6 << 20..WANTED_BYTES).contains(&locked(WANTED_BYTES)));
}
