//! The 16-bit floats, which are computed with as `f32`.
//!
//! The `half` crate's conversions branch on every element, which keeps loops from vectorising.

use unisono_core::{bf16, f16};

use crate::{format::Format, number::Float, target::Target};

/// How many more bits of fraction `f32` has than `f16`.
const DROPPED_BITS: u32 = 13;
/// The difference of the two exponent biases, in the place of the exponent of an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL_F16: f32 = f16::MIN_POSITIVE.to_f32_const();
/// The `f32`s from here to 1.0 are as far apart as the subnormal `f16`s.
const SUBNORMAL_GRID: f32 = 0.5;

/// Shifts right, rounding to nearest even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    let below_half = (1 << (dropped - 1)) - 1;
    bits.wrapping_add(below_half + (bits >> dropped & 1)) >> dropped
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
        unsafe { u16::write(into.cast(), round_off(value.canonical().to_bits(), 16) as u16) }
    }
}

impl Format for f16 {
    type Value = f32;

    #[inline(always)]
    unsafe fn read(from: *const Self) -> f32 {
        // SAFETY: the caller vouches for the element.
        let bits = u32::from(unsafe { u16::read(from.cast()) });
        let magnitude = bits & 0x7fff;
        let normal = (magnitude << DROPPED_BITS) + REBIAS;
        let subnormal = f32::from_bits(SUBNORMAL_GRID.to_bits() + magnitude) - SUBNORMAL_GRID;
        let finite =
            if magnitude < Self::MIN_POSITIVE.to_bits().into() { subnormal.to_bits() } else { normal };
        let wide = if magnitude < Self::INFINITY.to_bits().into() { finite } else { normal + REBIAS };
        f32::from_bits(wide | (bits & 0x8000) << 16)
    }

    #[inline(always)]
    unsafe fn write(into: *mut Self, value: f32) {
        let overflowing = 65536.0;
        let magnitude = if value.abs() < overflowing { value.abs() } else { overflowing };
        let normal = round_off(magnitude.to_bits().wrapping_sub(REBIAS), DROPPED_BITS);
        let subnormal = (magnitude + SUBNORMAL_GRID).to_bits() - SUBNORMAL_GRID.to_bits();
        let narrow = if magnitude < LEAST_NORMAL_F16 { subnormal } else { normal };
        let signed = narrow | value.to_bits() >> 16 & 0x8000;
        let bits = if value.is_nan() { Self::NAN.to_bits().into() } else { signed };
        // SAFETY: the caller vouches for the element.
        unsafe { u16::write(into.cast(), bits as u16) }
    }

    #[inline(always)]
    unsafe fn read_lanes<T: Target, const N: usize>(from: *const Self, mut take: impl FnMut(usize, f32)) {
        // SAFETY: the caller vouches for the CPU and for `N` elements.
        let values = unsafe { T::widen_f16(from.cast::<[Self; N]>().read_unaligned()) };
        for lane in 0..N {
            take(lane, values[lane]);
        }
    }

    #[inline(always)]
    unsafe fn write_lanes<T: Target, const N: usize>(into: *mut Self, give: impl Fn(usize) -> f32) {
        let mut values = [0.0; N];
        for lane in 0..N {
            values[lane] = give(lane).canonical();
        }
        // SAFETY: the caller vouches for the CPU and for `N` elements.
        unsafe { into.cast::<[Self; N]>().write_unaligned(T::narrow_f16(values)) }
    }
}
