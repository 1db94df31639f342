//! Compiles the generic kernels once for each instruction set.

#[cfg(target_arch = "aarch64")]
use std::arch::{aarch64::*, asm, is_aarch64_feature_detected as is_detected};
#[cfg(target_arch = "x86_64")]
use std::arch::{is_x86_feature_detected as is_detected, x86_64::*};
use std::{mem, ops::Range};

use unisono_core::f16;

use crate::{
    convert::{self, Cast},
    format::{Format, read_each, write_each},
    kernel,
    operation::Operation,
};

/// An instruction set, as a type.
///
/// # Safety
/// Every method needs a CPU that has the instructions, and what the function that it names needs.
pub trait Target: Sized {
    const VECTOR_BYTES: usize;

    /// [`kernel::reduce`].
    unsafe fn reduce<F: Format, O: Operation<F::Value>>(
        inputs: &[*const u8],
        output: *mut u8,
        count: usize,
        divisor: u32,
    );

    /// [`kernel::fold_vectors`]. Never inlined, so that short reductions do not pay for its prologue.
    unsafe fn fold_vectors<F: Format, O: Operation<F::Value>>(
        inputs: &[*const u8],
        output: *mut u8,
        range: Range<usize>,
        divisor: u32,
    );

    /// [`convert::convert`].
    unsafe fn convert<From: Format, Into: Format, C: Cast<From::Value, Into::Value>>(
        from: *const u8,
        into: *mut u8,
        count: usize,
    );

    /// [`Format::read_lanes`] for `f16`.
    #[inline(always)]
    unsafe fn read_f16<const N: usize>(from: *const f16, take: impl FnMut(usize, f32)) {
        // SAFETY: the contract is the same.
        unsafe { read_each::<f16, N>(from, take) }
    }

    /// [`Format::write_lanes`] for `f16`.
    #[inline(always)]
    unsafe fn write_f16<const N: usize>(into: *mut f16, give: impl Fn(usize) -> f32) {
        // SAFETY: the contract is the same.
        unsafe { write_each::<f16, N>(into, give) }
    }
}

/// Reinterprets a value, cutting it short or padding it with zeros.
///
/// # Safety
/// Neither type has padding or an invalid bit pattern.
#[inline(always)]
unsafe fn resize<From, Into>(from: From) -> Into {
    // SAFETY: the copy fits both values, and the caller vouches that any bits are valid.
    unsafe {
        let mut into: Into = mem::zeroed();
        let len = size_of::<From>().min(size_of::<Into>());
        (&raw const from).cast::<u8>().copy_to_nonoverlapping((&raw mut into).cast(), len);
        into
    }
}

/// `f16: widen, narrow` names the instructions that convert one vector.
macro_rules! target {
    ($name:ident, $bytes:literal $(, features: [$($feature:tt),*], f16: $widen:expr, $narrow:expr)?) => {
        pub struct $name;

        $(impl $name {
            pub fn is_detected() -> bool {
                $(is_detected!($feature))&&*
            }
        })?

        impl Target for $name {
            const VECTOR_BYTES: usize = $bytes;

            $($(#[target_feature(enable = $feature)])*)?
            unsafe fn reduce<F: Format, O: Operation<F::Value>>(
                inputs: &[*const u8],
                output: *mut u8,
                count: usize,
                divisor: u32,
            ) {
                // SAFETY: the contract is the same.
                unsafe { kernel::reduce::<Self, F, O>(inputs, output, count, divisor) }
            }

            #[inline(never)]
            $($(#[target_feature(enable = $feature)])*)?
            unsafe fn fold_vectors<F: Format, O: Operation<F::Value>>(
                inputs: &[*const u8],
                output: *mut u8,
                range: Range<usize>,
                divisor: u32,
            ) {
                // SAFETY: the contract is the same.
                unsafe { kernel::fold_vectors::<Self, F, O>(inputs, output, range, divisor) }
            }

            $($(#[target_feature(enable = $feature)])*)?
            unsafe fn convert<From: Format, Into: Format, C: Cast<From::Value, Into::Value>>(
                from: *const u8,
                into: *mut u8,
                count: usize,
            ) {
                // SAFETY: the contract is the same.
                unsafe { convert::convert::<Self, From, Into, C>(from, into, count) }
            }

            $(
                #[inline(always)]
                unsafe fn read_f16<const N: usize>(from: *const f16, take: impl FnMut(usize, f32)) {
                    // SAFETY: the caller vouches for the CPU, and for `N` elements that fit a vector.
                    unsafe {
                        let values: [f32; N] = resize($widen(resize(from.cast::<[f16; N]>().read_unaligned())));
                        read_each::<f32, N>(values.as_ptr(), take);
                    }
                }

                #[inline(always)]
                unsafe fn write_f16<const N: usize>(into: *mut f16, give: impl Fn(usize) -> f32) {
                    let mut values = [0.0; N];
                    // SAFETY: the caller vouches for the CPU, and for `N` elements that fit a vector.
                    unsafe {
                        write_each::<f32, N>(values.as_mut_ptr(), give);
                        into.cast::<[f16; N]>().write_unaligned(resize($narrow(resize(values))));
                    }
                }
            )?
        }
    };
}

target!(Baseline, 16);

#[cfg(target_arch = "x86_64")]
target! {
    Avx2, 32,
    features: ["avx2", "f16c"],
    f16: _mm256_cvtph_ps, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>
}

#[cfg(target_arch = "x86_64")]
target! {
    Avx512, 64,
    features: ["avx2", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"],
    f16: _mm512_cvtph_ps, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>
}

#[cfg(target_arch = "aarch64")]
target! {
    Neon, 16,
    features: ["neon"],
    f16: fcvtl, fcvtn
}

// The intrinsics for these two instructions are newer than the oldest Rust that we support.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn fcvtl(narrow: uint16x4_t) -> float32x4_t {
    let wide;
    // SAFETY: it touches only its operands, and every aarch64 Linux has NEON.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) narrow, options(pure, nomem, nostack))
    };
    wide
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn fcvtn(wide: float32x4_t) -> uint16x4_t {
    let narrow;
    // SAFETY: it touches only its operands, and every aarch64 Linux has NEON.
    unsafe {
        asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) narrow, in(vreg) wide, options(pure, nomem, nostack))
    };
    narrow
}
