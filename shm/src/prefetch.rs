//! Starts cache-line transfers early, so that they overlap each other and the work between two calls.

use std::arch::asm;

use crate::pool::LINE;

/// Fetching more than this ahead of time gets in the way of the rank that is writing it.
const MOST_BYTES: usize = 512;

/// Asks for the lines of a short payload that is about to be read. The address need not be valid.
#[inline(always)]
pub fn to_read(start: *const u8, len: usize) {
    // SAFETY: a prefetch changes no state and cannot fault.
    each_line(start, len, |line| unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    });
}

/// Asks for sole ownership of lines that are about to be written. The address need not be valid.
#[inline(always)]
pub fn to_write(start: *const u8, len: usize) {
    // SAFETY: a prefetch changes no state and cannot fault.
    each_line(start, len, |line| unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    });
}

#[inline(always)]
fn each_line(start: *const u8, len: usize, fetch: impl Fn(*const u8)) {
    if len <= MOST_BYTES {
        (0..len.div_ceil(LINE)).for_each(|line| fetch(start.wrapping_add(line * LINE)));
    }
}
