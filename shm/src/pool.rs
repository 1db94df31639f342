//! Decides where in a sender's pool each payload goes.
//!
//! The pool is filled a block at a time. A block is free again once every rank that was sent a part
//! of it has released that message, so freeing costs receivers nothing beyond their ring's counter,
//! and a stalled receiver holds only its own blocks.

pub const LINE: usize = 64;
/// While receivers keep up, only these are used, so the pool leaves the caches to the caller's buffers.
const HOT_BLOCKS: usize = 4;

pub struct Pool {
    block_bytes: usize,
    peers: usize,
    /// For each block and peer: how many messages that peer must release before the block is free.
    holds: Box<[u64]>,
    block: usize,
    /// Bytes of the current block that are taken.
    filled: usize,
}

impl Pool {
    pub fn new(blocks: usize, block_bytes: usize, peers: usize) -> Self {
        Self { block_bytes, peers, holds: vec![0; blocks * peers].into(), block: 0, filled: 0 }
    }

    /// The offset of `len` free bytes, at most a block's worth. `has_released(peer, count)` says
    /// whether the peer has released its first `count` messages.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, has_released: impl FnMut(usize, u64) -> bool) -> Option<usize> {
        if self.filled + len > self.block_bytes {
            self.block = self.next_free_block(has_released)?;
            self.filled = 0;
        }
        let offset = self.next_offset();
        self.filled += len.next_multiple_of(LINE);
        Some(offset)
    }

    /// Where the next payload will go, if it fits in the current block.
    #[inline(always)]
    pub fn next_offset(&self) -> usize {
        self.block * self.block_bytes + self.filled
    }

    /// Notes that a peer's message number `count` points to the bytes that were reserved last.
    #[inline(always)]
    pub fn hold(&mut self, peer: usize, count: u64) {
        self.holds[self.block * self.peers + peer] = count;
    }

    #[inline(never)]
    fn next_free_block(&self, mut has_released: impl FnMut(usize, u64) -> bool) -> Option<usize> {
        // A peer that holds one block holds all that were filled after it, and asking it again would take its
        // counter's line away from it for nothing.
        let mut laggard = (usize::MAX, 0);
        let blocks = self.holds.len() / self.peers;
        let hot = HOT_BLOCKS.min(blocks);
        let next = if self.block < hot { self.block + 1 } else { 0 };
        (next..hot).chain(0..next).chain(hot..blocks).find(|block| {
            let holds = &self.holds[block * self.peers..][..self.peers];
            if holds.get(laggard.0).is_some_and(|&count| count >= laggard.1) {
                return false;
            }
            let holder = holds.iter().copied().enumerate().find(|&(peer, count)| !has_released(peer, count));
            laggard = holder.unwrap_or(laggard);
            holder.is_none()
        })
    }
}
