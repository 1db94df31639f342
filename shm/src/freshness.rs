//! Tells a buffer that its owner keeps rewriting from one that it sends again as it is.
//!
//! A peer that reads a buffer in place keeps its lines. If they stay as they are, the next read is free. If not, the
//! owner must claim each back, and that costs more than a copy through the ring, whose lines are overwritten whole.

/// A longer buffer has mostly left the peer's caches by the time that it is rewritten.
const LONGEST_CACHED: usize = 8 << 20;
const REMEMBERED: usize = 64;
const SAMPLES: usize = 4;

/// The address and the samples of buffers that were sent lately.
pub struct Freshness(Box<[(usize, [u64; SAMPLES]); REMEMBERED]>);

impl Freshness {
    pub fn new() -> Self {
        Self(Box::new([Default::default(); REMEMBERED]))
    }

    /// Whether the buffer is short, and seems to have changed since it was last asked about. A wrong answer only
    /// costs time.
    ///
    /// # Safety
    /// The buffer is readable.
    pub unsafe fn is_rewritten(&mut self, buffer: *const [u8]) -> bool {
        let (start, step) = (buffer.cast::<u8>(), (buffer.len() / SAMPLES) & !63);
        if !(size_of::<u64>()..=LONGEST_CACHED).contains(&buffer.len()) {
            return false;
        }
        // SAFETY: the caller's promise, and each sample ends within the buffer.
        let samples =
            std::array::from_fn(|sample| unsafe { start.add(sample * step).cast::<u64>().read_unaligned() });
        let slot = start.addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - REMEMBERED.ilog2());
        let (address, before) = std::mem::replace(&mut self.0[slot], (start.addr(), samples));
        address == start.addr() && before != samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_buffer_that_has_changed_counts_as_rewritten() {
        for (len, is_short) in [(25, true), (LONGEST_CACHED, true), (LONGEST_CACHED + 1, false)] {
            let (mut freshness, mut buffer) = (Freshness::new(), vec![0_u8; len]);
            let answers = [1, 1, 2, 3, 3].map(|byte| {
                buffer.fill(byte);
                // SAFETY: the buffer is ours.
                unsafe { freshness.is_rewritten(&raw const buffer[..]) }
            });
            assert_eq!(answers, [false, false, is_short, is_short, false]);
        }
    }
}
