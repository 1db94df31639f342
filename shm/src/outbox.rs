//! Writes messages: into a slot, into the pool, or, while others hold all the pool, into a pair's own buffer.

use std::time::{Duration, Instant};

use unisono_core::{Envelope, Loan};

use crate::layout::{BLOCK_BYTES, BLOCKS, INLINE_BYTES, Layout, Letter};
use crate::node::Node;
use crate::pool::Pool;
use crate::ring::Producer;
use crate::{copy, prefetch};

/// A full pool mostly means that receivers are busy emptying it. After this long, one has stalled.
const POOL_PATIENCE: Duration = Duration::from_millis(2);

/// Messages and bytes.
#[derive(Clone, Copy, Default)]
pub struct Tally(pub u64, pub u64);

impl Tally {
    #[inline(always)]
    pub fn count(&mut self, bytes: usize) {
        *self = Self(self.0 + 1, self.1 + bytes as u64);
    }
}

/// The ranks that a message goes to, as numbered within the node.
pub trait Receivers: Iterator<Item = usize> + Clone {}
impl<I: Iterator<Item = usize> + Clone> Receivers for I {}

/// The lines of a message that has yet to be written.
pub struct Answer {
    slot: *const u8,
    payload: *const u8,
    len: usize,
}

impl Answer {
    /// A rank that has just heard from a peer mostly writes to it next, and claiming the lines takes
    /// longer than all the work in between.
    #[inline(always)]
    pub fn claim(self) {
        prefetch::to_write(self.slot, 1);
        if self.len > INLINE_BYTES {
            prefetch::to_write(self.payload, self.len);
        }
    }
}

pub struct Outbox {
    rings: Box<[Producer<Letter>]>,
    region: *mut u8,
    layout: Layout,
    pool: Pool,
    /// For each peer, the number of the last message that used its spill buffer.
    spilled: Box<[u64]>,
    pool_full_since: Option<Instant>,
    pub in_slots: Tally,
    pub in_ring: Tally,
}

impl Outbox {
    /// # Safety
    /// It is the rank's only outbox, and does not outlive the node.
    pub unsafe fn new(node: &Node) -> Self {
        let ranks = node.layout.ranks;
        Self {
            // SAFETY: the caller's promise.
            rings: (0..ranks).map(|peer| Producer::new(unsafe { node.ring(node.me, peer) })).collect(),
            region: node.region(node.me),
            layout: node.layout,
            pool: Pool::new(BLOCKS, BLOCK_BYTES, ranks),
            spilled: vec![0; ranks].into(),
            pool_full_since: None,
            in_slots: Tally::default(),
            in_ring: Tally::default(),
        }
    }

    #[inline(always)]
    pub fn has_room(&mut self, mut to: impl Receivers) -> bool {
        to.all(|peer| self.rings[peer].has_room())
    }

    /// Where an answer of `len` bytes would be written.
    #[inline(always)]
    pub fn answer(&self, peer: usize, len: usize) -> Answer {
        let payload = self.region.wrapping_add(Layout::POOL + self.pool.next_offset());
        Answer { slot: self.rings[peer].next_line(), payload, len }
    }

    pub fn is_behind(&mut self, peer: usize) -> bool {
        !self.rings[peer].is_drained()
    }

    /// See [`Transport::send`](unisono_core::Transport::send).
    ///
    /// # Safety
    /// The payload is readable, and no rank is named twice.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        to: impl Receivers,
        envelope: &Envelope,
        payload: *const [u8],
    ) -> Option<usize> {
        if !self.has_room(to.clone()) {
            return None;
        }
        if payload.len() <= INLINE_BYTES {
            for peer in to {
                // SAFETY: there is room, and the payload fits.
                unsafe { post(&mut self.rings[peer], envelope, payload, 0) };
                self.in_slots.count(payload.len());
            }
            return Some(payload.len());
        }
        let len = payload.len().min(BLOCK_BYTES);
        let Some(offset) = self.pool.reserve(len, |peer, count| self.rings[peer].has_released(count)) else {
            // SAFETY: there is room in each ring, and the payload is readable.
            return unsafe { self.spill(to, envelope.to_words(), payload) };
        };
        self.pool_full_since = None;
        // SAFETY: the pool gave us these bytes of our region, and no receiver still reads them.
        unsafe { copy::to_peer(payload.cast(), self.region.add(Layout::POOL + offset), len) };
        for peer in to {
            // SAFETY: there is room.
            let count = unsafe { self.point(peer, envelope, Layout::POOL + offset, len, payload.len()) };
            self.pool.hold(peer, count);
        }
        Some(len)
    }

    /// # Safety
    /// [`Outbox::has_room`] has returned true for the peer since the last message to it.
    pub unsafe fn send_loan(&mut self, peer: usize, envelope: &Envelope, loan: &Loan) {
        let bytes = std::ptr::slice_from_raw_parts(std::ptr::from_ref(loan).cast(), size_of::<Loan>());
        // SAFETY: there is room, and a loan fits in a slot.
        unsafe { post(&mut self.rings[peer], envelope, bytes, Letter::LOAN) };
    }

    /// # Safety
    /// Each ring has room, and the payload is readable.
    #[cold]
    unsafe fn spill(
        &mut self,
        to: impl Receivers,
        envelope: [u64; 4],
        payload: *const [u8],
    ) -> Option<usize> {
        let envelope = &Envelope::from_words(envelope);
        if self.pool_full_since.get_or_insert_with(Instant::now).elapsed() < POOL_PATIENCE
            || !to.clone().all(|peer| self.rings[peer].has_released(self.spilled[peer]))
        {
            return None;
        }
        let len = payload.len().min(self.layout.spill_bytes);
        for peer in to {
            let offset = self.layout.spill(peer);
            // SAFETY: the peer has released the last message in its buffer, and its ring has room.
            unsafe {
                copy::to_peer(payload.cast(), self.region.add(offset), len);
                self.spilled[peer] = self.point(peer, envelope, offset, len, payload.len());
            }
        }
        Some(len)
    }

    /// Tells a peer that `len` of the `remaining` bytes of a message lie at `offset` in our region.
    ///
    /// # Safety
    /// The peer's ring has room.
    #[inline(always)]
    unsafe fn point(
        &mut self,
        peer: usize,
        envelope: &Envelope,
        offset: usize,
        len: usize,
        remaining: usize,
    ) -> u64 {
        self.in_ring.count(len);
        let word = len as u32 | if len < remaining { Letter::MORE } else { 0 };
        // SAFETY: there is room, so the slot is ours to write.
        unsafe {
            self.rings[peer].push(|letter| {
                (*letter).envelope = envelope.to_words();
                (*letter).body.offset = offset as u64;
                (*letter).word = word;
            })
        }
    }
}

/// # Safety
/// The ring has room, and the payload is readable and fits in a slot.
#[inline(always)]
unsafe fn post(ring: &mut Producer<Letter>, envelope: &Envelope, payload: *const [u8], flags: u32) {
    // SAFETY: there is room, so the slot is ours to write, and its body holds the payload.
    unsafe {
        ring.push(|letter| {
            copy::short(payload.cast(), (&raw mut (*letter).body).cast(), payload.len());
            (*letter).envelope = envelope.to_words();
            (*letter).word = payload.len() as u32 | flags;
        });
    }
}
