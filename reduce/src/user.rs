//! Folding with an operation of the user's.

use std::ptr;

use unisono_core::{Result, UserOp};

use crate::{CACHE_LINE, Spare, kernel::copy_lone_input};

/// Arrays are folded in pieces of about this size, so that partial results stay in the cache and
/// the spare memory does not grow with the message.
const PIECE_BYTES: usize = 16 << 10;

/// Sets `output[i] = (inputs[0][i] op inputs[1][i]) op ...`, from the left. A lone input is copied.
///
/// Arrays pass through `spare` where [`UserOp::combine`] could not take them as they are. If `op`
/// fails, the output is left partly written.
///
/// # Safety
/// Every array is valid for `count` elements of `element_size` bytes, at any alignment, and none
/// lies in `spare`. `output` may be exactly one of the inputs, but overlaps none in part.
///
/// # Panics
/// If there is no input.
pub unsafe fn fold_user(
    op: &dyn UserOp,
    element_size: usize,
    inputs: &[*const u8],
    output: *mut u8,
    count: usize,
    spare: &mut Spare,
) -> Result<()> {
    let (&first, others) = inputs.split_first().expect("a reduction needs an input");
    if others.is_empty() || element_size == 0 {
        // SAFETY: the caller vouches for both arrays.
        unsafe { copy_lone_input(first, output, count * element_size) };
        return Ok(());
    }
    let piece_count = (PIECE_BYTES / element_size).max(1);
    let stride = (piece_count.min(count) * element_size).next_multiple_of(CACHE_LINE);
    let memory = spare.reserve(3 * stride);
    let [even, odd, staging] = [0, 1, 2].map(|buffer| memory.wrapping_add(buffer * stride));
    let alignment = (1 << element_size.trailing_zeros()).min(CACHE_LINE);
    let is_aligned = |array: *const u8| array.addr() & (alignment - 1) == 0;

    for start in (0..count).step_by(piece_count) {
        let count = piece_count.min(count - start);
        let (offset, len) = (start * element_size, count * element_size);
        // SAFETY: the piece lies in every array and fits each spare buffer. Partial results alternate
        // between two of those, so `out` is never an operand, and only the last step writes the output.
        unsafe {
            let aligned = |array: *const u8, buffer: *mut u8| {
                if is_aligned(array) {
                    return array;
                }
                ptr::copy_nonoverlapping(array, buffer, len);
                buffer.cast_const()
            };
            let output = output.add(offset);
            let mut left = aligned(first.add(offset), odd);
            for (step, input) in others.iter().enumerate() {
                let right = aligned(input.add(offset), staging);
                let is_last = step + 1 == others.len();
                let is_direct = is_last && is_aligned(output) && left != output && right != output;
                let out = if is_direct { output } else { [even, odd][step % 2] };
                op.combine(left, right, out, count)?;
                left = out;
            }
            copy_lone_input(left, output, len);
        }
    }
    Ok(())
}
