//! Ways to steer the compiler.

use std::arch::asm;

/// Makes a constant of a power of two up to 64. Stable Rust accepts no array length that is computed
/// from generic parameters; given as a `const` block, such a number compiles only its own arm.
macro_rules! with_const {
    ($number:expr, |$name:ident| $body:expr) => {
        with_const!($number, $name, $body, 1 2 4 8 16 32 64)
    };
    ($number:expr, $name:ident, $body:expr, $($power:literal)*) => {
        match $number {
            $($power => {
                const $name: usize = $power;
                $body
            })*
            _ => unreachable!(),
        }
    };
}
pub(crate) use with_const;

/// Stops the compiler from unrolling the enclosing loop, or vectorising across its iterations.
#[inline(always)]
pub fn keep_loop_as_written() {
    // SAFETY: there is no instruction.
    unsafe { asm!("", options(nomem, nostack, preserves_flags)) }
}
