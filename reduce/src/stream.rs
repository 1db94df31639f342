//! A copy that goes round the cache, and so does not first fetch the lines that it overwrites.

use std::ptr::copy_nonoverlapping;

/// # Safety
/// As for [`copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
pub unsafe fn stream(from: *const u8, into: *mut u8, len: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    use crate::CACHE_LINE;
    use crate::codegen::prefetch;

    const PREFETCH_DISTANCE_BYTES: usize = 2048;
    let head = (into.addr().wrapping_neg() % CACHE_LINE).min(len);
    let tail = len - (len - head) % CACHE_LINE;
    // SAFETY: the three parts make up the caller's ranges, and the middle one is whole lines of `into`.
    // The fence orders its stores before whatever tells another thread of them.
    unsafe {
        copy_nonoverlapping(from, into, head);
        for line in (head..tail).step_by(CACHE_LINE) {
            prefetch(from.add((line + PREFETCH_DISTANCE_BYTES).min(len - 1)));
            let vectors = from.add(line).cast::<[__m128i; 4]>().read_unaligned();
            for (index, vector) in vectors.into_iter().enumerate() {
                _mm_stream_si128(into.add(line).cast::<__m128i>().add(index), vector);
            }
        }
        _mm_sfence();
        copy_nonoverlapping(from.add(tail), into.add(tail), len - tail);
    }
}

/// Arm's cores notice by themselves that whole lines are overwritten.
///
/// # Safety
/// As for [`copy_nonoverlapping`].
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn stream(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, into, len) }
}
