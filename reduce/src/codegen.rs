//! Ways to steer the compiler and the CPU.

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

/// A `for` over up to seven indices that leaves no loop. The compiler would vectorise across such a
/// loop, with gathers, instead of within its body.
macro_rules! unrolled {
    ($index:ident in ..$end:tt, $body:block) => {
        unrolled!($index, $end, $body, 0 1 2 3 4 5 6)
    };
    ($index:ident, $end:tt, $body:block, $($value:literal)*) => {$(
        if const { $value < $end } {
            let $index: usize = $value;
            $body
        }
    )*};
}
pub(crate) use unrolled;

/// Asks for a cache line ahead of its use. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}
