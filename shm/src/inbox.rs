//! Reads one peer's messages. What the peer wrote is bounds-checked like any input.

use std::ptr;

use unisono_core::{Arrival, Envelope, Error, Form, Peek, Result};

use crate::layout::{INLINE_BYTES, Letter};
use crate::node::Node;
use crate::pool::LINE;
use crate::prefetch;
use crate::ring::Consumer;

pub struct Inbox {
    pub ring: Consumer<Letter>,
    /// The sender's region, which its letters point into.
    region: *const [u8],
    /// The end of its last payload, which is mostly where the next one starts.
    likely_payload: *const u8,
}

impl Inbox {
    /// # Safety
    /// It is this rank's only inbox for that peer, and does not outlive the node.
    pub unsafe fn new(node: &Node, peer: usize) -> Self {
        // SAFETY: the caller's promise.
        let ring = Consumer::new(unsafe { node.ring(peer, node.me) });
        Self {
            ring,
            region: ptr::slice_from_raw_parts(node.region(peer), node.layout.region_bytes),
            likely_payload: ptr::null(),
        }
    }

    #[inline(always)]
    pub fn receive(&mut self) -> Result<Option<Arrival>> {
        let region = self.region;
        let read = |letter: *const Letter| {
            // SAFETY: the sender has published the slot, and leaves it alone until we release it.
            let (envelope, word) = unsafe { (Envelope::from_words((*letter).envelope), (*letter).word) };
            let len = (word & Letter::LEN) as usize;
            // SAFETY: as above.
            let start = unsafe { payload(letter, len, region) };
            let start = start
                .ok_or_else(|| Error::system("receive a message", "it points outside the sender's memory"))?;
            let form = match word & !Letter::LEN {
                0 => Form::Last,
                Letter::MORE => Form::More,
                _ => Form::Loan,
            };
            Ok(Arrival { envelope, form, payload: ptr::slice_from_raw_parts(start, len) })
        };
        self.ring.pop(read).transpose()
    }

    /// See [`Transport::peek`](unisono_core::Transport::peek).
    #[inline(always)]
    pub fn peek(&mut self, expected: &Envelope, len: usize, mut spins: u32) -> Peek {
        let words = expected.to_words();
        // SAFETY: the sender has published the slot, and leaves it alone until we release it.
        let compare = |letter: *const Letter| unsafe {
            let differences = (*letter).envelope.into_iter().zip(words).map(|(seen, wanted)| seen ^ wanted);
            let is_it = differences.fold(u64::from((*letter).word) ^ len as u64, |any, bits| any | bits) == 0;
            payload(letter, len, self.region).filter(|_| is_it).map_or(Peek::Other, Peek::Expected)
        };
        let is_pooled = len > INLINE_BYTES;
        loop {
            // Slot and payload then come over together, and not one after the other.
            if is_pooled {
                prefetch::to_read(self.likely_payload, len);
            }
            match self.ring.peek(compare) {
                Some(Peek::Expected(start)) if is_pooled => {
                    self.likely_payload = start.wrapping_add(len.next_multiple_of(LINE));
                    return Peek::Expected(start);
                }
                Some(seen) => return seen,
                None if spins == 0 => return Peek::Nothing,
                None => spins -= 1,
            }
            std::hint::spin_loop();
        }
    }
}

/// Where a letter's payload of `len` bytes starts, unless that is outside the sender's region.
///
/// # Safety
/// The letter is readable.
#[inline(always)]
unsafe fn payload(letter: *const Letter, len: usize, region: *const [u8]) -> Option<*const u8> {
    // SAFETY: the caller's promise.
    let body = unsafe { &raw const (*letter).body };
    if len <= INLINE_BYTES {
        return Some(body.cast());
    }
    // SAFETY: as above. A slot is aligned to a line, and its body to a word.
    let offset = unsafe { body.cast::<u64>().read() } as usize;
    (offset.saturating_add(len) <= region.len()).then(|| region.cast::<u8>().wrapping_add(offset))
}
