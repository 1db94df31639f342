//! A UD queue pair with its buffers.

use std::time::Duration;

use unisono_core::{Alarm, Link, Result};

use super::inlet::{Inlet, ROUTE_HEADER_BYTES, RouteHeader};
use super::outlet::Outlet;
use crate::port::mtu_bytes;
use crate::{Buffers, CompletionQueue, Port, QueuePair, Queues, sys};

/// The memory that it locks when there is no limit.
pub const WANTED_BYTES: usize = 8 << 20;
/// How long to sleep when there is work that no descriptor will announce.
pub const NAP: Duration = Duration::from_micros(200);

pub struct Station {
    /// It has the queue pair, so it is dropped before the inlet's buffers.
    pub outlet: Outlet,
    inlet: Inlet,
    process: u32,
}

/// What datagrams offer at that rate.
pub fn link(bytes_per_ns: f64) -> Link {
    Link { latency_ns: 2000., overhead_ns: 200., bytes_per_ns, multicast: false, crowding: 1. }
}

/// The depths of the send queue and the receive queue that fit a budget.
fn depths(budget: usize, slot_bytes: usize, deepest: u32) -> (u32, u32) {
    // The queues themselves are locked too.
    let slots = (budget / 8 * 7 / slot_bytes) as u32;
    let send = 1 << (slots / 5).min(deepest).clamp(2, 128).ilog2();
    (send, slots.saturating_sub(send).clamp(8, 4096).min(deepest))
}

impl Station {
    /// It locks about `budget` bytes.
    pub fn open(port: &Port, qkey: u32, budget: usize) -> Result<Self> {
        let device = &port.device;
        // A datagram longer than its buffer would stop the pair, so there is room for the link's longest.
        let link_mtu = mtu_bytes(device.port(port.number)?.active_mtu).max(port.mtu);
        let slot_bytes = (ROUTE_HEADER_BYTES + usize::from(link_mtu)).next_multiple_of(64);
        let (send_depth, receive_depth) = depths(budget, slot_bytes, device.attributes().max_qp_wr as u32);
        let sent = CompletionQueue::new(device, send_depth)?;
        let received = CompletionQueue::new(device, receive_depth)?;
        let send_slots = Buffers::new(device, send_depth, port.mtu.into(), 0)?;
        let receive_slots = Buffers::new(device, receive_depth, slot_bytes, sys::ACCESS_LOCAL_WRITE)?;
        let queues = Queues { sent: &sent, received: &received, send_depth, send_entries: 2, receive_depth };
        let pair = QueuePair::datagram(port, queues, qkey)?;
        let (outlet, inlet) =
            (Outlet::new(pair, sent, send_slots, qkey), Inlet::new(received, receive_slots));
        let mut station = Self { outlet, inlet, process: std::process::id() };
        station.refill();
        station.outlet.failure.clone().map_or(Ok(station), Err)
    }

    /// How many receives it posts.
    pub fn depth(&self) -> usize {
        self.inlet.depth()
    }

    /// A forked child has neither the buffers nor the right to speak for its parent.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// As [`Inlet::take`].
    #[inline]
    pub fn take(&mut self, visit: impl FnMut(&mut [u8], &RouteHeader, &sys::Wc)) -> usize {
        let taken = self.inlet.take(visit);
        self.refill();
        taken.map_err(|cause| self.outlet.fail(cause)).unwrap_or(0)
    }

    #[inline]
    fn refill(&mut self) {
        // SAFETY: the pair was made on the inlet's queue, and the order of our fields drops it first.
        if let Err(cause) = unsafe { self.inlet.refill(&self.outlet.pair) } {
            self.outlet.fail(cause);
        }
    }

    /// Has the next packet ring the alarm.
    pub fn arm(&self, alarm: &mut Alarm) {
        alarm.descriptors.push(self.inlet.completions.descriptor());
        if !self.inlet.completions.arm() {
            alarm.within(NAP);
        }
    }

    pub fn disarm(&self) {
        self.inlet.completions.acknowledge();
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        if !self.is_inherited() {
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
