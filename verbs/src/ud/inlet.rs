//! Takes packets from the device.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{io, slice};

use crate::{Buffers, CompletionQueue, QueuePair, ReceiveQueue, status_text, sys};

/// The device leaves this much for a global route header before each datagram, whether it has one or not.
pub const ROUTE_HEADER_BYTES: usize = 40;
pub type RouteHeader = [u8; ROUTE_HEADER_BYTES];
/// The most completions in one call.
pub const BATCH: usize = 16;

pub struct Inlet {
    pub completions: Arc<CompletionQueue>,
    slots: Buffers,
    /// The slots that have been read and wait to be posted together.
    spent: Vec<u32>,
}

impl Inlet {
    /// Nothing is received before the first [`Inlet::refill`].
    pub fn new(completions: Arc<CompletionQueue>, slots: Buffers) -> Self {
        Self { completions, spent: (0..slots.count()).collect(), slots }
    }

    pub fn depth(&self) -> usize {
        self.slots.count() as usize
    }

    /// Shows a batch of packets, each with its route header and its completion, and returns their number.
    #[inline]
    pub fn take(
        &mut self,
        mut visit: impl FnMut(&mut [u8], &RouteHeader, &sys::Wc),
    ) -> Result<usize, String> {
        let room = &mut [MaybeUninit::uninit(); BATCH];
        let completions = self.completions.poll(room);
        for completion in completions {
            if completion.status != sys::WC_SUCCESS {
                return Err(status_text(completion.status));
            }
            let slot = completion.wr_id as u32;
            let len = self.slots.slot_bytes().min(completion.byte_len as usize);
            // SAFETY: the device has finished with the slot, and gets it back only in `refill`.
            let datagram = unsafe { slice::from_raw_parts_mut(self.slots.slot(slot), len) };
            if let Some((header, packet)) = datagram.split_first_chunk_mut() {
                visit(packet, header, completion);
            }
            self.spent.push(slot);
        }
        Ok(completions.len())
    }

    /// Posts the spent slots, once they are enough to be worth a call.
    ///
    /// # Safety
    /// The pair completes its receives on our queue, and is dropped first.
    #[inline]
    pub unsafe fn refill(&mut self, pair: &QueuePair) -> io::Result<()> {
        if self.spent.len() < BATCH.min(self.depth() / 8) {
            return Ok(());
        }
        // SAFETY: nothing borrows a spent slot, and the slots outlive the pair.
        let outcome = unsafe { pair.post_slots(&self.slots, &self.spent, 0) };
        self.spent.clear();
        outcome
    }
}
