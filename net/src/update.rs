//! Atomic updates and whole stores, as a CPU applies them to memory that other ranks reach.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use unisono_core::Atomic;

/// An atomic operation on a word of 4 or 8 bytes. A short word takes an operand's low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Leaves it as it is.
    Fetch,
    /// Stores this.
    Swap(u64),
    /// Adds, and wraps.
    Add(u64),
    /// Bitwise and.
    And(u64),
    /// Bitwise or.
    Or(u64),
    /// Bitwise exclusive or.
    Xor(u64),
    /// Stores the second value, if the word is the first.
    CompareSwap(u64, u64),
}

impl Update {
    /// Applies it, and writes the old value to `old` unless that is null.
    ///
    /// # Safety
    /// The word is valid, has 4 or 8 bytes and is aligned to them. `old` is null or has room for as many.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut [u8], old: *mut u8) {
        macro_rules! on {
            ($atomic:ty, $plain:ty) => {{
                let word = <$atomic>::from_ptr(word.cast());
                let before = match self {
                    Self::Fetch => word.load(SeqCst),
                    // A plain store does not hold the core up until it has the line.
                    Self::Swap(new) if old.is_null() => {
                        return word.store(new as $plain, std::sync::atomic::Ordering::Release);
                    }
                    Self::Swap(new) => word.swap(new as $plain, SeqCst),
                    Self::Add(addend) => word.fetch_add(addend as $plain, SeqCst),
                    Self::And(mask) => word.fetch_and(mask as $plain, SeqCst),
                    Self::Or(mask) => word.fetch_or(mask as $plain, SeqCst),
                    Self::Xor(mask) => word.fetch_xor(mask as $plain, SeqCst),
                    Self::CompareSwap(expected, new) => word
                        .compare_exchange(expected as $plain, new as $plain, SeqCst, SeqCst)
                        .unwrap_or_else(|seen| seen),
                };
                if !old.is_null() {
                    old.cast::<$plain>().write_unaligned(before);
                }
            }};
        }
        // SAFETY: the caller's promise.
        unsafe { if word.len() == size_of::<u32>() { on!(AtomicU32, u32) } else { on!(AtomicU64, u64) } }
    }

    /// What a word of 8 bytes holds afterwards.
    pub fn result_on(self, mut word: u64) -> u64 {
        let bytes = std::ptr::slice_from_raw_parts_mut((&raw mut word).cast(), size_of::<u64>());
        // SAFETY: the word is ours, and aligned as an atomic one is on every 64-bit machine.
        unsafe { self.apply(bytes, std::ptr::null_mut()) };
        word
    }

    /// The same as a NIC does it, if one can.
    pub fn on_device(self) -> Option<Atomic> {
        match self {
            Self::Fetch => Some(Atomic::Add(0)),
            Self::Add(addend) => Some(Atomic::Add(addend)),
            Self::CompareSwap(expected, new) => Some(Atomic::CompareSwap(expected, new)),
            Self::Swap(_) | Self::And(_) | Self::Or(_) | Self::Xor(_) => None,
        }
    }

    /// The payload of a frame that asks for it, on a word of so many bytes.
    pub(crate) fn encode(self, width: usize) -> [u8; 24] {
        let (code, first, second) = match self {
            Self::Fetch => (0, 0, 0),
            Self::Swap(new) => (1, new, 0),
            Self::Add(addend) => (2, addend, 0),
            Self::And(mask) => (3, mask, 0),
            Self::Or(mask) => (4, mask, 0),
            Self::Xor(mask) => (5, mask, 0),
            Self::CompareSwap(expected, new) => (6, expected, new),
        };
        bytemuck::cast([code | (width as u64) << 8, first, second])
    }

    /// The reverse of [`Update::encode`], unless the payload is malformed.
    pub(crate) fn decode(payload: &[u8]) -> Option<(Self, usize)> {
        let [head, first, second]: [u64; 3] = bytemuck::try_pod_read_unaligned(payload).ok()?;
        let update = match head as u8 {
            0 => Self::Fetch,
            1 => Self::Swap(first),
            2 => Self::Add(first),
            3 => Self::And(first),
            4 => Self::Or(first),
            5 => Self::Xor(first),
            6 => Self::CompareSwap(first, second),
            _ => return None,
        };
        Some((update, (head >> 8) as usize)).filter(|(_, width)| matches!(width, 4 | 8))
    }
}

impl From<Atomic> for Update {
    fn from(atomic: Atomic) -> Self {
        match atomic {
            Atomic::Add(addend) => Self::Add(addend),
            Atomic::CompareSwap(expected, new) => Self::CompareSwap(expected, new),
        }
    }
}

/// Copies bytes that their owner may be polling. An aligned word is stored whole and once: `memcpy` may store it
/// twice, and so undo the owner's answer to the first.
///
/// # Safety
/// Both ranges are valid. They may overlap.
#[inline(always)]
pub unsafe fn store(from: *const u8, into: *mut u8, len: usize) {
    macro_rules! whole {
        ($atomic:ty, $plain:ty) => {
            <$atomic>::from_ptr(into.cast()).store(from.cast::<$plain>().read_unaligned(), Relaxed)
        };
    }
    // SAFETY: the caller's promise, and a word is aligned.
    unsafe {
        match len {
            8 if into.addr().is_multiple_of(8) => whole!(AtomicU64, u64),
            4 if into.addr().is_multiple_of(4) => whole!(AtomicU32, u32),
            2 if into.addr().is_multiple_of(2) => whole!(AtomicU16, u16),
            1 => whole!(AtomicU8, u8),
            _ => from.copy_to(into, len),
        }
    }
}
