//! The 16-bit floats, which are computed with as `f32`.
//!
//! The `half` crate's conversions branch on every element, which keeps loops from vectorising.

use std::hint::select_unpredictable as select;

use unisono_core::{bf16, f16};

use crate::{format::Format, number::Float, target::Target};

/// How many more bits of fraction `f32` has than `f16`.
const DROPPED_BITS: u32 = 13;
/// The difference of the two exponent biases, in the place of the exponent of an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL_F16: f32 = f16::MIN_POSITIVE.to_f32_const();
/// The `f32`s from here to 1.0 are as far apart as the subnormal `f16`s.
const SUBNORMAL_GRID: f32 = 0.5;

/// Adds what makes dropping the low bits round to nearest even.
#[inline(always)]
fn add_rounding(bits: u32, dropped: u32) -> u32 {
    let below_half = (1 << (dropped - 1)) - 1;
    bits.wrapping_add(below_half + (bits >> dropped & 1))
}

/// `f32` bits, rounded so that their upper half is the nearest `bf16`.
#[inline(always)]
fn round_to_bf16(value: f32) -> u32 {
    add_rounding(value.canonical().to_bits(), 16)
}

impl Format for bf16 {
    type Value = f32;

    #[inline(always)]
    unsafe fn read(from: *const Self) -> f32 {
        // SAFETY: the caller vouches for the element.
        f32::from_bits(u32::from(unsafe { u16::read(from.cast()) }) << 16)
    }

    #[inline(always)]
    unsafe fn write(into: *mut Self, value: f32) {
        // SAFETY: the caller vouches for the element.
        unsafe { u16::write(into.cast(), (round_to_bf16(value) >> 16) as u16) }
    }
}

/// `bf16` that is read two to a word, with a shift and a mask instead of shuffles. That puts the even
/// elements before the odd ones, so its lanes suit only a result of the same format.
#[repr(transparent)]
pub struct PairedBf16(bf16);

const UPPER_HALF: u32 = 0xffff_0000;

impl Format for PairedBf16 {
    type Value = f32;

    #[inline(always)]
    unsafe fn read(from: *const Self) -> f32 {
        // SAFETY: the layout is the same.
        unsafe { bf16::read(from.cast()) }
    }

    #[inline(always)]
    unsafe fn write(into: *mut Self, value: f32) {
        // SAFETY: the layout is the same.
        unsafe { bf16::write(into.cast(), value) }
    }

    #[inline(always)]
    unsafe fn read_lanes<T: Target, const N: usize>(from: *const Self, mut take: impl FnMut(usize, f32)) {
        // SAFETY: the caller vouches for `N` elements, which is one or an even number.
        unsafe {
            if const { N == 1 } {
                return take(0, Self::read(from));
            }
            let word = |pair| u32::read(from.cast::<u32>().add(pair));
            // Two loops, because the compiler packs values into vectors in the order that it meets them.
            for pair in 0..N / 2 {
                take(pair, f32::from_bits(word(pair) << 16));
            }
            for pair in 0..N / 2 {
                take(N / 2 + pair, f32::from_bits(word(pair) & UPPER_HALF));
            }
        }
    }

    #[inline(always)]
    unsafe fn write_lanes<T: Target, const N: usize>(into: *mut Self, give: impl Fn(usize) -> f32) {
        // SAFETY: the caller vouches for `N` elements, which is one or an even number.
        unsafe {
            if const { N == 1 } {
                return Self::write(into, give(0));
            }
            let mut rounded = [0; N];
            // A loop over all lanes can be too long to unroll, and then nothing before it is vectorised.
            for lane in 0..N / 2 {
                rounded[lane] = round_to_bf16(give(lane));
            }
            for lane in N / 2..N {
                rounded[lane] = round_to_bf16(give(lane));
            }
            for pair in 0..N / 2 {
                let word = rounded[pair] >> 16 | rounded[N / 2 + pair] & UPPER_HALF;
                u32::write(into.cast::<u32>().add(pair), word);
            }
        }
    }
}

impl Format for f16 {
    type Value = f32;

    const LANE_BYTES: usize = size_of::<f32>();

    #[inline(always)]
    unsafe fn read(from: *const Self) -> f32 {
        // SAFETY: the caller vouches for the element.
        let bits = u32::from(unsafe { u16::read(from.cast()) });
        let magnitude = bits & 0x7fff;
        let normal = (magnitude << DROPPED_BITS) + REBIAS;
        let subnormal = f32::from_bits(SUBNORMAL_GRID.to_bits() + magnitude) - SUBNORMAL_GRID;
        let finite = select(magnitude < Self::MIN_POSITIVE.to_bits().into(), subnormal.to_bits(), normal);
        let wide = select(magnitude < Self::INFINITY.to_bits().into(), finite, normal + REBIAS);
        f32::from_bits(wide | (bits & 0x8000) << 16)
    }

    #[inline(always)]
    unsafe fn write(into: *mut Self, value: f32) {
        let overflowing = 65536.0;
        let magnitude = select(value.abs() < overflowing, value.abs(), overflowing);
        let normal = add_rounding(magnitude.to_bits().wrapping_sub(REBIAS), DROPPED_BITS) >> DROPPED_BITS;
        let subnormal = (magnitude + SUBNORMAL_GRID).to_bits() - SUBNORMAL_GRID.to_bits();
        let narrow = select(magnitude < LEAST_NORMAL_F16, subnormal, normal);
        let signed = narrow | value.to_bits() >> 16 & 0x8000;
        let bits = select(value.is_nan(), Self::NAN.to_bits().into(), signed);
        // SAFETY: the caller vouches for the element.
        unsafe { u16::write(into.cast(), bits as u16) }
    }

    #[inline(always)]
    unsafe fn read_lanes<T: Target, const N: usize>(from: *const Self, take: impl FnMut(usize, f32)) {
        // SAFETY: the contract is the same.
        unsafe { T::read_f16::<N>(from, take) }
    }

    #[inline(always)]
    unsafe fn write_lanes<T: Target, const N: usize>(into: *mut Self, give: impl Fn(usize) -> f32) {
        // SAFETY: the contract is the same.
        unsafe { T::write_f16::<N>(into, give) }
    }
}
