//! Copies of the packets that may have to be sent again.
//!
//! They lie in ordinary memory, so that a silent peer holds none of the few registered buffers.

use super::packet::{Format, Prefix};

/// The most that is kept for one peer.
const PEER_BYTES: usize = 512 << 10;
/// The most that is kept for all.
const SHARED_BYTES: usize = 4 << 20;
/// Up to here, a peer that has acknowledged everything still gets a frame, however many others are silent.
const RESERVE_BYTES: usize = 16 << 20;

pub struct Pool {
    format: Format,
    free: Vec<Vec<u8>>,
    used_bytes: usize,
}

impl Pool {
    pub fn new(format: Format) -> Self {
        Self { format, free: Vec::new(), used_bytes: 0 }
    }

    /// Whether there is room for another frame to a peer for which that many packets are kept.
    #[inline]
    pub fn admits(&self, kept: usize) -> bool {
        if kept == 0 {
            return self.used_bytes < RESERVE_BYTES;
        }
        kept * self.format.mtu < PEER_BYTES && self.used_bytes < SHARED_BYTES
    }

    /// Whether delayed acknowledgements could soon be all that a send waits for.
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.used_bytes >= SHARED_BYTES / 2
    }

    #[inline]
    pub fn packet(&mut self, prefix: &Prefix, payload: &[u8]) -> Vec<u8> {
        let mut packet = self.free.pop().unwrap_or_else(|| Vec::with_capacity(self.format.mtu));
        self.used_bytes += self.format.mtu;
        packet.clear();
        packet.extend_from_slice(bytemuck::bytes_of(prefix));
        packet.extend_from_slice(payload);
        packet
    }

    #[inline]
    pub fn give_back(&mut self, packet: Vec<u8>) {
        self.used_bytes -= self.format.mtu;
        if self.used_bytes < SHARED_BYTES {
            self.free.push(packet);
        }
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.used_bytes == 0
    }
}
