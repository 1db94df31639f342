//! What a network back end implements.
//!
//! A wire only moves frames. Their order across wires, flow control, loans and the choice of wire are the
//! business of the one layer above, so that each is written once.

use std::os::fd::RawFd;
use std::time::Duration;

use crate::{Capabilities, ContextRank, Error, Traffic};

/// What the layer above says of a frame. A wire does not look into it.
pub type Head = [u64; 5];

/// A wire's receive buffer that a [`Sink`] has kept. Only the wire knows what the number means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub u32);

/// Why a wire can no longer reach a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The peer's end was open, and its process has closed it or ended.
    Closed,
    /// Anything else. The error gives the remedy.
    Unreachable(Error),
}

/// Takes what a wire receives. The wire has checked that the sender belongs to the job, and that the
/// payload is no longer than [`Capabilities::fragment_bytes`].
pub trait Sink {
    /// Takes a frame that has come whole. If there is a lease, it may return true to keep the payload
    /// where it lies until [`Wire::give_back`].
    fn deliver(&mut self, from: ContextRank, head: &Head, payload: &[u8], lease: Option<Lease>) -> bool;

    /// Whether a long frame is expected from the peer that had better come in parts, straight to its place.
    fn has_place(&self, _from: ContextRank) -> bool {
        false
    }

    /// Where the `len` bytes of a frame that comes in parts belong. The place may change between polls,
    /// so the wire asks again for each part, and writes only that part. One frame of a peer's is open at a time.
    fn place(&mut self, from: ContextRank, head: &Head, len: usize) -> *mut u8;

    /// All parts of the peer's open frame are in place.
    fn complete(&mut self, from: ContextRank);

    /// Nothing more will come from the peer on this wire, or reach it.
    fn lose(&mut self, peer: ContextRank, loss: Loss);
}

/// What a thread with nothing to do can sleep on.
#[derive(Debug, Default)]
pub struct Alarm {
    /// One of them becomes readable when there is work. They are open as long as the wire is.
    pub descriptors: Vec<RawFd>,
    /// There is work after this time, even if none of them does.
    pub timeout: Option<Duration>,
}

impl Alarm {
    /// Makes it ring no later than that.
    pub fn within(&mut self, time: Duration) {
        self.timeout = Some(self.timeout.map_or(time, |sooner| sooner.min(time)));
    }
}

/// Carries frames between ranks, each exactly once, in any order. No method waits for a peer, and a peer
/// costs a few bytes and no system call until the first frame to or from it.
pub trait Wire: Send {
    /// What it can do. [`Capabilities::fragment_bytes`] is the longest payload of a frame.
    fn capabilities(&self) -> &Capabilities;

    /// Takes the whole frame, or returns false if it has no room or is still connecting. The payload may be
    /// reused at once. One peer that never answers does not take all the room.
    ///
    /// # Safety
    /// The payload is readable, unless it is empty.
    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool;

    /// Whether part of a frame that it took has yet to be handed to the kernel or the device, and so
    /// waits for a poll.
    fn holds_back(&self, to: ContextRank) -> bool;

    /// Hands on what it holds back, as far as it can without receiving.
    fn flush(&mut self, _to: ContextRank) {}

    /// Sets out to learn, without the peer's help, whether it is still there. A poll reports it if not.
    fn watch(&mut self, _peer: ContextRank) {}

    /// Says whether it is kept only to [watch](Wire::watch), and carries no frame. A shortage of its own is
    /// then no loss, and what it holds for peers is bounded.
    fn only_watch(&mut self, _is_lifeline: bool) {}

    /// Receives what has come from anyone, sends what was held back, and runs its timers.
    fn poll(&mut self, sink: &mut dyn Sink);

    /// The cheapest poll that finds this peer's next frame. The caller still polls in full now and then.
    fn poll_peer(&mut self, _from: ContextRank, sink: &mut dyn Sink) {
        self.poll(sink);
    }

    /// Frees a buffer that the sink kept.
    fn give_back(&mut self, _lease: Lease) {}

    /// Whether all that it took for the peer has reached the peer's node, so that this process may end.
    fn is_settled(&mut self, to: ContextRank) -> bool;

    /// Frees all that it holds for a peer, sent or not.
    fn forget(&mut self, peer: ContextRank);

    /// Says what to sleep on. The caller polls once more before it sleeps.
    fn arm(&mut self, alarm: &mut Alarm);

    /// Quiets the descriptors of [`Wire::arm`] after a sleep.
    fn disarm(&mut self) {}

    /// What this rank has sent so far.
    fn traffic(&self) -> Vec<Traffic>;
}
