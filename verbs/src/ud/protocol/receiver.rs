//! The receiving half of a connection: it hands on packets in sequence, and knows what to acknowledge.

use unisono_core::{ContextRank, Head, Sink};

use super::packet::{Header, Part, WINDOW, ahead};
use super::timer::{ACK_DELAY, NEVER, Time};

/// The time of an acknowledgement that must not wait.
pub const AT_ONCE: Time = 0;

/// A frame of which some parts have come.
#[derive(PartialEq)]
struct OpenFrame {
    head: Head,
    bytes: usize,
    filled: usize,
}

pub struct Receiver {
    expected: u32,
    /// Copies of the packets that came before their turn, and a bit for each, counted from `expected`.
    early: Vec<(u32, Box<[u8]>)>,
    selective: u64,
    open: Option<OpenFrame>,
    /// When an acknowledgement must go, if no data has carried it.
    pub answer_by: Time,
}

impl Receiver {
    pub fn new(first_sequence: u32) -> Self {
        Self { expected: first_sequence, early: Vec::new(), selective: 0, open: None, answer_by: NEVER }
    }

    /// Writes what has come into a packet for the peer.
    #[inline]
    pub fn report(&self, header: &mut Header) {
        (header.acknowledged, header.selective) = (self.expected, self.selective);
    }

    /// How many packets are missing before this one, unless it has been handed on already.
    #[inline]
    pub fn gap(&self, sequence: u32) -> Option<usize> {
        ahead(sequence, self.expected)
    }

    /// Whether the peer can have sent this.
    #[inline]
    pub fn is_plausible(&self, sequence: u32, part: &Part) -> bool {
        self.gap(sequence).is_none_or(|gap| if gap == 0 { self.is_next(part) } else { gap < WINDOW })
    }

    #[inline]
    pub fn is_next(&self, part: &Part) -> bool {
        self.open.as_ref().map_or(part.offset == 0, |open| {
            *open == OpenFrame { head: part.head, bytes: part.frame_bytes, filled: part.offset }
        })
    }

    /// Hands on the expected packet, for which [`Receiver::is_next`] holds.
    #[inline]
    pub fn take(&mut self, from: ContextRank, part: &Part, now: Time, sink: &mut dyn Sink) {
        let Part { ref head, frame_bytes, offset, payload } = *part;
        // The sender of a packet that fills a gap is waiting to hear of it.
        self.answer_by = self.answer_by.min(if self.selective == 0 { now + ACK_DELAY } else { AT_ONCE });
        self.expected = self.expected.wrapping_add(1);
        self.selective >>= 1;
        if payload.len() == frame_bytes {
            sink.deliver(from, head, payload, None);
            return;
        }
        // SAFETY: the sink gives room for the whole frame, and parsing has shown that the part lies in it.
        unsafe { sink.place(from, head, frame_bytes).add(offset).copy_from(payload.as_ptr(), payload.len()) };
        let filled = offset + payload.len();
        self.open = (filled < frame_bytes).then_some(OpenFrame { head: *head, bytes: frame_bytes, filled });
        if self.open.is_none() {
            sink.complete(from);
        }
    }

    /// Keeps a packet that came after a gap. Returns whether it is new.
    pub fn keep(&mut self, gap: usize, packet: &[u8]) -> bool {
        let is_new = self.selective >> gap & 1 == 0;
        if is_new {
            self.selective |= 1 << gap;
            self.early.push((self.expected.wrapping_add(gap as u32), packet.into()));
        }
        is_new
    }

    /// The kept packet whose turn it is.
    #[inline]
    pub fn next_kept(&mut self) -> Option<Box<[u8]>> {
        if self.selective & 1 == 0 {
            return None;
        }
        self.selective &= !1;
        let place = self.early.iter().position(|(sequence, _)| *sequence == self.expected)?;
        Some(self.early.swap_remove(place).1)
    }

    /// Drops the kept packets, and returns their number.
    pub fn clear(&mut self) -> usize {
        self.selective = 0;
        std::mem::take(&mut self.early).len()
    }
}
