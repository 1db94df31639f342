//! What all connections on one port share: its completions, its receive queue and its buffers.

use std::sync::Arc;

use unisono_core::{Head, Result};

use crate::{Buffers, CompletionQueue, Port, ReceiveQueue, SharedReceiveQueue, locked, sys};

/// The longest payload.
pub const FRAME_BYTES: usize = 32 << 10;
/// Marks the `wr_id` of a receive, whose other bits are its slot.
pub const RECEIVE: u64 = 1 << 63;
/// With room for the failed sends of many connections at once.
const COMPLETIONS: u32 = 4096;
const MOST_SLOTS: usize = 256;
const FEWEST_SLOTS: usize = 12;

/// What comes before the payload in a buffer.
#[repr(C, align(64))]
pub struct Prefix {
    pub head: Head,
    pub sender: u32,
}

pub struct Rail {
    pub port: Port,
    pub completions: Arc<CompletionQueue>,
    pub queue: Arc<SharedReceiveQueue>,
    pub incoming: Buffers,
    pub outgoing: Buffers,
    /// Slots of `outgoing`.
    pub idle: Vec<u32>,
    /// Slots of `incoming` that have been read, and how many more the layer above keeps.
    pub emptied: Vec<u32>,
    pub leased: u32,
    /// Frames and transfers, and their bytes.
    pub carried: [u64; 2],
}

impl Rail {
    pub fn new(port: Port) -> Result<Self> {
        let (device, slot_bytes) = (&port.device, size_of::<Prefix>() + FRAME_BYTES);
        let slots = (locked::budget(MOST_SLOTS * slot_bytes) / slot_bytes).max(FEWEST_SLOTS) as u32;
        let incoming = Buffers::new(device, slots / 2, slot_bytes, sys::ACCESS_LOCAL_WRITE)?;
        let outgoing = Buffers::new(device, slots / 2, slot_bytes, 0)?;
        let mut rail = Self {
            completions: CompletionQueue::new(device, COMPLETIONS)?,
            queue: SharedReceiveQueue::new(device, incoming.count())?,
            idle: (0..outgoing.count()).collect(),
            emptied: (0..incoming.count()).collect(),
            incoming,
            outgoing,
            leased: 0,
            carried: [0; 2],
            port,
        };
        rail.restock();
        Ok(rail)
    }

    /// Gives the device the buffers that have been read.
    #[inline]
    pub fn restock(&mut self) {
        if !self.emptied.is_empty() {
            // SAFETY: nothing reads these slots any more, and the queue is dropped before them.
            unsafe { self.queue.post_slots(&self.incoming, &self.emptied, RECEIVE) }.ok();
            self.emptied.clear();
        }
    }

    /// Whether a frame may stay in its buffer. The device always keeps half of them.
    pub fn may_lease(&self) -> bool {
        self.leased < self.incoming.count() / 2
    }

    /// The most buffers that one connection may be sending from, so that a stopped peer leaves some to others.
    pub fn share(&self) -> u32 {
        self.outgoing.count() / 4 + 1
    }

    pub fn count(&mut self, bytes: usize) {
        self.carried = [self.carried[0] + 1, self.carried[1] + bytes as u64];
    }
}
