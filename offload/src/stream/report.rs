//! What a receiver tells its sender. Each report stands alone, so only the newest matters.

use bytemuck::{Pod, Zeroable};

pub const FIXED_BYTES: usize = size_of::<Report>();
/// The longest bitmap.
pub const BITMAP_BYTES: usize = 256;

/// A bitmap follows, with a bit for each packet from `next` to the highest that has come.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    /// All packets before this one have come. [`Report::CLOSED`] if the receiver wants no more.
    pub next: u64,
    /// Packets before this one may be sent.
    pub limit: u64,
    /// The newest probe that has come.
    pub probe: u64,
    /// For the layer above.
    pub note: u64,
}

impl Report {
    pub const CLOSED: u64 = u64::MAX;

    pub fn parse(body: &[u8]) -> Option<(Self, Bitmap<'_>)> {
        let (fixed, bitmap) = body.split_at_checked(FIXED_BYTES)?;
        Some((bytemuck::pod_read_unaligned(fixed), Bitmap(bitmap)))
    }
}

pub struct Bitmap<'a>(&'a [u8]);

impl Bitmap<'_> {
    /// Writes one, and returns the bytes that it needs.
    pub fn write(has_come: impl ExactSizeIterator<Item = bool>, bytes: &mut [u8; BITMAP_BYTES]) -> &[u8] {
        let len = has_come.len().div_ceil(8);
        has_come.enumerate().for_each(|(at, bit)| bytes[at / 8] |= u8::from(bit) << (at % 8));
        &bytes[..len]
    }

    pub fn has(&self, at: u64) -> bool {
        self.0.get(at as usize / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
    }

    /// One past its highest bit.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| 8 * self.0.len() as u64 - u64::from(last.leading_zeros()))
    }
}
