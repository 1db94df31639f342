//! The format of a packet, and the checks that need no state.
//!
//! An acknowledgement is a [`Header`] alone. A data packet goes on with its frame's head and one part of
//! the payload. All ranks of a job have one byte order.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use unisono_core::Head;

/// The longest payload of a frame.
pub const FRAME_BYTES: usize = 32 << 10;
/// The most packets in flight to one peer: a bit of [`Header::selective`] for each.
pub const WINDOW: usize = 64;
pub const PREFIX_BYTES: usize = size_of::<Prefix>();

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Header {
    pub token: u64,
    pub from: u32,
    pub sequence: u32,
    /// The first packet that the sender has yet to get from the receiver.
    pub acknowledged: u32,
    pub frame_bytes: u16,
    pub part: u8,
    /// 1 if the sender waits for the acknowledgement, which must then not be delayed.
    pub urgent: u8,
    /// Bit `n` says that packet `acknowledged + n` has come.
    pub selective: u64,
}

impl Header {
    pub fn of(packet: &mut [u8]) -> &mut Self {
        bytemuck::from_bytes_mut(&mut packet[..size_of::<Self>()])
    }
}

/// What precedes the payload of a data packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Prefix {
    pub header: Header,
    pub head: Head,
}

/// A piece of a frame.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub head: Head,
    pub frame_bytes: usize,
    pub offset: usize,
    pub payload: &'a [u8],
}

/// How a job cuts frames into packets.
#[derive(Clone, Copy)]
pub struct Format {
    pub mtu: usize,
}

impl Format {
    /// The payload of a full packet.
    #[inline]
    pub fn part_bytes(self) -> usize {
        self.mtu - PREFIX_BYTES
    }

    /// The bytes of a frame that one part carries, if it has that part.
    #[inline]
    pub fn range(self, frame_bytes: usize, part: u8) -> Option<Range<usize>> {
        let start = usize::from(part) * self.part_bytes();
        (start < frame_bytes || part == 0).then(|| start..frame_bytes.min(start + self.part_bytes()))
    }

    /// Splits a packet, unless its fields contradict each other or its length.
    #[inline]
    pub fn parse(self, packet: &[u8]) -> Option<(Header, Option<Part<'_>>)> {
        let (header, rest) = packet.split_at_checked(size_of::<Header>())?;
        let header: Header = *bytemuck::from_bytes(header);
        let frame_bytes = usize::from(header.frame_bytes);
        if header.urgent > 1 || header.selective & 1 != 0 || frame_bytes > FRAME_BYTES {
            return None;
        }
        if rest.is_empty() {
            let is_bare = (header.sequence, frame_bytes, header.part, header.urgent) == (0, 0, 0, 0);
            return is_bare.then_some((header, None));
        }
        let (head, payload) = rest.split_at_checked(size_of::<Head>())?;
        let range = self.range(frame_bytes, header.part).filter(|range| range.len() == payload.len())?;
        let head = bytemuck::pod_read_unaligned(head);
        Some((header, Some(Part { head, frame_bytes, offset: range.start, payload })))
    }
}

/// How far `sequence` is past `base`, unless it is before it. Sequence numbers wrap.
#[inline]
pub fn ahead(sequence: u32, base: u32) -> Option<usize> {
    usize::try_from(sequence.wrapping_sub(base) as i32).ok()
}

/// The bits of the first `count` packets of a window.
#[inline]
pub fn first_bits(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}
