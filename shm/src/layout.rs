//! What lies where in a node's file: a region for each rank, and then a sparse heap for each.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, AtomicU64};

use unisono_core::Loan;

use crate::bulletin::Bulletin;
use crate::ledger::Entry;
use crate::ring::Slot;

/// Changes with anything in this file, so that ranks of different builds refuse each other.
pub const VERSION: u64 = 1;
pub const MAX_RANKS: usize = 1024;
pub const BLOCK_BYTES: usize = 64 << 10;
pub const BLOCKS: usize = 32;
pub const POOL_BYTES: usize = BLOCKS * BLOCK_BYTES;
pub const LOANS: usize = 1024;
pub const INLINE_BYTES: usize = size_of::<Loan>();
pub const CPU_WORDS: usize = 16;
/// What one rank's slots may take, and again its spill buffers, however many peers it has.
const PAIRS_BUDGET: usize = 768 << 10;
/// The largest page size, so that the layout is the same everywhere.
const PAGE: usize = 64 << 10;
/// Heaps begin at multiples of this, and peers map them in such steps.
pub const WINDOW: u64 = 2 << 20;

/// The contents of a slot. It is packed so that the ring's stamp fits in the same line.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Letter {
    pub envelope: [u64; 4],
    pub body: Body,
    /// The payload's length, and above [`Letter::LEN`] the flags.
    pub word: u32,
}

impl Letter {
    pub const LEN: u32 = (1 << 24) - 1;
    pub const MORE: u32 = 1 << 24;
    pub const LOAN: u32 = 1 << 25;
}

/// The payload, if it fits; otherwise its offset in the sender's region.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Body {
    pub inline: [MaybeUninit<u8>; INLINE_BYTES],
    pub offset: u64,
}

const _: () = assert!(size_of::<Slot<Letter>>() == 64);

/// The head of a rank's region. Only that rank writes it, but for the ledger.
#[repr(C)]
pub struct Status {
    /// The words of the envelope that it announced last.
    pub last_call: Bulletin,
    /// One of the constants below, or zero.
    pub farewell: AtomicU32,
    /// The cores that its control group lets it use, where that is fewer than `cpus`.
    pub quota: AtomicU32,
    /// The address of `probe_value` in its own address space, which peers try to read by CMA.
    pub probe_address: AtomicU64,
    pub probe_value: AtomicU64,
    /// Its XPMEM segment, or zero.
    pub segment: AtomicU64,
    pub cpus: [AtomicU64; CPU_WORDS],
    pub ledger: [Entry; LOANS],
}

impl Status {
    /// It has begun to exit, though exit handlers may still call collectives.
    pub const EXITING: u32 = 1;
    /// It has closed its context.
    pub const CLOSED: u32 = 2;
}

/// The head of a ring. Only the receiver writes it.
#[repr(C, align(128))]
pub struct Control {
    pub released: AtomicU64,
    /// A bit for each [`Mechanism`](crate::lender::Mechanism) by which it can read the sender's buffers.
    pub reads_by: AtomicU32,
}

/// Sizes and offsets, which follow from the number of ranks on the node.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub ranks: usize,
    pub slots: usize,
    /// Each pair's own buffer, which carries its traffic while other ranks hold the whole pool.
    pub spill_bytes: usize,
    pub region_bytes: usize,
}

impl Layout {
    pub const POOL: usize = size_of::<Status>().next_multiple_of(4096);
    const PAIRS: usize = Self::POOL + POOL_BYTES;

    pub fn new(ranks: usize) -> Self {
        let share = 1 << (PAIRS_BUDGET / ranks).ilog2();
        let mut layout = Self {
            ranks,
            slots: (share / 64).min(256),
            spill_bytes: share.min(BLOCK_BYTES),
            region_bytes: 0,
        };
        layout.region_bytes = layout.spill(ranks).next_multiple_of(PAGE);
        layout
    }

    /// Where, in a sender's region, the ring to a receiver has its [`Control`]. The slots follow it.
    pub fn ring(&self, receiver: usize) -> usize {
        Self::PAIRS + receiver * (size_of::<Control>() + self.slots * size_of::<Slot<Letter>>())
    }

    pub fn spill(&self, receiver: usize) -> usize {
        self.ring(self.ranks) + receiver * self.spill_bytes
    }

    /// Bytes in all regions together.
    pub fn mapped_bytes(&self) -> u64 {
        (self.ranks * self.region_bytes) as u64
    }

    pub fn heaps(&self) -> u64 {
        self.mapped_bytes().next_multiple_of(WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_stays_under_4_mib_on_any_node() {
        for ranks in 1..=MAX_RANKS {
            let layout = Layout::new(ranks);
            assert!(layout.region_bytes < 4 << 20, "{layout:?}");
            assert!(layout.slots >= 8 && layout.spill_bytes > INLINE_BYTES, "{layout:?}");
        }
    }
}
