//! Copies that suit memory which another core reads.

use std::ptr::copy_nonoverlapping;

/// Copies into lines that another core has cached.
///
/// # Safety
/// As for [`copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn to_peer(from: *const u8, into: *mut u8, len: usize) {
    // A string move claims whole lines without first fetching them, which doubles a ring's bandwidth.
    // Whether the C library's memcpy uses one depends on its version.
    #[cfg(target_arch = "x86_64")]
    if len >= 1024 {
        // SAFETY: the ranges are valid and disjoint, and the direction flag is clear on entry to asm.
        return unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _, inout("rdi") into => _, inout("rcx") len => _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, into, len) }
}

/// Copies at most 32 bytes without a call.
///
/// # Safety
/// As for [`copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn short(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: `width` is at most `len`, so both ends lie within the caller's ranges.
    let both_ends = |width: usize| unsafe {
        copy_nonoverlapping(from, into, width);
        copy_nonoverlapping(from.add(len - width), into.add(len - width), width);
    };
    match len {
        16.. => both_ends(16),
        8.. => both_ends(8),
        4.. => both_ends(4),
        2.. => both_ends(2),
        1 => both_ends(1),
        0 => {}
    }
}
