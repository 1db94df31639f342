//! Conversions between element types, one of which holds every value of the other.

use std::{mem::MaybeUninit, ptr};

use unisono_core::{Scalar, bf16, f16};

#[cfg(target_arch = "x86_64")]
use crate::target::Avx2 as Vectorised;
#[cfg(target_arch = "aarch64")]
use crate::target::Neon as Vectorised;
use crate::{
    codegen::{keep_loop_as_written, with_const},
    format::Format,
    target::{Baseline, Target},
};

/// Converts `count` elements. The arrays may have any alignment, and must not overlap.
pub type Convert = unsafe fn(from: *const u8, into: *mut u8, count: usize);

/// The conversion between two types, if one of them is [`wider`].
///
/// Floats are rounded once, to nearest even, and a NaN loses its sign and payload. Integers wrap.
/// From a type to itself, bytes are copied.
pub fn converter(from: Scalar, into: Scalar) -> Option<Convert> {
    if Vectorised::is_detected() { choose::<Vectorised>(from, into) } else { choose::<Baseline>(from, into) }
}

/// The one of two types that holds every value of the other exactly, if there are converters
/// between them: among `f16`, `bf16`, `f32` and `f64`, among the integers, between the complex forms
/// of `f32` and `f64`, and from any type to itself.
pub fn wider(a: Scalar, b: Scalar) -> Option<Scalar> {
    let (narrow, wide) = if a.size() <= b.size() { (a, b) } else { (b, a) };
    let is_signed =
        |scalar| matches!(scalar, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 | Scalar::I128);
    let contains = match wide {
        _ if narrow.size() == wide.size() => narrow == wide,
        Scalar::F32 | Scalar::F64 => narrow.is_float(),
        Scalar::ComplexF64 => narrow == Scalar::ComplexF32,
        _ => narrow.is_integer() && wide.is_integer() && (is_signed(wide) || !is_signed(narrow)),
    };
    contains.then_some(wide)
}

/// Turns a value that was read into one to write.
pub trait Cast<From, Into> {
    fn cast(value: From) -> Into;
}

/// Rust's `as`.
struct Plain;

macro_rules! plain_casts {
    ($($from:ty => $($into:ty)*;)*) => {$($(
        impl Cast<$from, $into> for Plain {
            #[inline(always)]
            fn cast(value: $from) -> $into {
                value as $into
            }
        }
    )*)*};
}

/// Only widening depends on a sign, the source's, so all other integers are treated as unsigned.
macro_rules! integer_conversions {
    ($($scalar:pat, $from:ty => $($into:ty)*;)*) => {
        plain_casts!($($from => $($into)*;)*);

        fn choose_for_integers<T: Target>(from: Scalar, into: Scalar) -> Option<Convert> {
            $($(if matches!(from, $scalar) && into.size() == size_of::<$into>() {
                return Some(T::convert::<$from, $into, Plain>);
            })*)*
            None
        }
    };
}

integer_conversions! {
    Scalar::I8, i8 => u16 u32 u64 u128;
    Scalar::I16, i16 => u32 u64 u128;
    Scalar::I32, i32 => u64 u128;
    Scalar::I64, i64 => u128;
    Scalar::U8, u8 => u16 u32 u64 u128;
    Scalar::U16 | Scalar::I16, u16 => u8 u32 u64 u128;
    Scalar::U32 | Scalar::I32, u32 => u8 u16 u64 u128;
    Scalar::U64 | Scalar::I64, u64 => u8 u16 u32 u128;
    Scalar::U128 | Scalar::I128, u128 => u8 u16 u32 u64;
}

plain_casts! {
    f32 => f32 f64;
    f64 => f32;
}

/// Truncates, and sets the last bit if anything was lost. Rounding that to a 16-bit float gives what
/// rounding the original would.
struct RoundToOdd;

impl Cast<f64, f32> for RoundToOdd {
    #[inline(always)]
    fn cast(value: f64) -> f32 {
        let nearest = value as f32;
        let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
        f32::from_bits(truncated | u32::from(f64::from(nearest) != value))
    }
}

fn choose<T: Target>(from: Scalar, into: Scalar) -> Option<Convert> {
    wider(from, into)?;
    Some(match (from, into) {
        _ if from == into => copier(from),
        (Scalar::F16, Scalar::F32) => T::convert::<f16, f32, Plain>,
        (Scalar::F16, Scalar::F64) => T::convert::<f16, f64, Plain>,
        (Scalar::Bf16, Scalar::F32) => T::convert::<bf16, f32, Plain>,
        (Scalar::Bf16, Scalar::F64) => T::convert::<bf16, f64, Plain>,
        (Scalar::F32, Scalar::F16) => T::convert::<f32, f16, Plain>,
        (Scalar::F32, Scalar::Bf16) => T::convert::<f32, bf16, Plain>,
        (Scalar::F32, Scalar::F64) => T::convert::<f32, f64, Plain>,
        (Scalar::F64, Scalar::F16) => T::convert::<f64, f16, RoundToOdd>,
        (Scalar::F64, Scalar::Bf16) => T::convert::<f64, bf16, RoundToOdd>,
        (Scalar::F64, Scalar::F32) => T::convert::<f64, f32, Plain>,
        (Scalar::ComplexF32, Scalar::ComplexF64) => convert_complex::<T, f32, f64>,
        (Scalar::ComplexF64, Scalar::ComplexF32) => convert_complex::<T, f64, f32>,
        _ => return choose_for_integers::<T>(from, into),
    })
}

fn copier(scalar: Scalar) -> Convert {
    // SAFETY: the caller of a `Convert` passes valid arrays that do not overlap.
    with_const!(scalar.size(), |SIZE| |from, into, count| unsafe {
        ptr::copy_nonoverlapping(from, into, count * SIZE)
    })
}

unsafe fn convert_complex<T: Target, From: Format, Into: Format>(from: *const u8, into: *mut u8, count: usize)
where
    Plain: Cast<From::Value, Into::Value>,
{
    // SAFETY: `count` complex numbers are `2 * count` floats.
    unsafe { T::convert::<From, Into, Plain>(from, into, 2 * count) }
}

/// # Safety
/// As [`Convert`] says, on a CPU that has `T`.
#[inline(always)]
pub unsafe fn convert<T: Target, From: Format, Into: Format, C: Cast<From::Value, Into::Value>>(
    from: *const u8,
    into: *mut u8,
    count: usize,
) {
    let (from, into) = (from.cast::<From>(), into.cast::<Into>());
    let mut done = 0;
    // SAFETY: the second step takes the elements that the first has left.
    unsafe {
        if const { From::VECTORISES && Into::VECTORISES } {
            done = with_const!(const { T::VECTOR_BYTES / size_of::<f32>() }, |LANES| {
                convert_groups::<T, From, Into, C, LANES>(from, into, count)
            });
        }
        convert_groups::<T, From, Into, C, 1>(from.add(done), into.add(done), count - done);
    }
}

/// Converts whole groups of `LANES` elements, and returns how many elements that was.
#[inline(always)]
unsafe fn convert_groups<
    T: Target,
    From: Format,
    Into: Format,
    C: Cast<From::Value, Into::Value>,
    const LANES: usize,
>(
    from: *const From,
    into: *mut Into,
    count: usize,
) -> usize {
    for group in 0..count / LANES {
        keep_loop_as_written();
        let mut values = [MaybeUninit::uninit(); LANES];
        // SAFETY: the group lies in both arrays, and reading fills every lane.
        unsafe {
            From::read_lanes::<T, LANES>(
                from.add(group * LANES),
                #[inline(always)]
                |lane, value| values[lane] = MaybeUninit::new(C::cast(value)),
            );
            Into::write_lanes::<T, LANES>(
                into.add(group * LANES),
                #[inline(always)]
                |lane| values[lane].assume_init(),
            );
        }
    }
    count / LANES * LANES
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The public interface reaches only the converters of the CPU that runs the tests.
    #[test]
    fn baseline_converters_give_the_same_bits_as_the_best() {
        const COUNT: usize = 4099;
        let len = COUNT * Scalar::ComplexLongDouble.size();
        let source: Vec<u8> =
            (0..len as u32).map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
        let run = |convert: Convert| {
            let mut result = vec![0; len];
            // SAFETY: both arrays hold `COUNT` of the largest type.
            unsafe { convert(source.as_ptr(), result.as_mut_ptr(), COUNT) };
            result
        };
        for &from in Scalar::ALL {
            for &into in Scalar::ALL {
                assert!(
                    choose::<Baseline>(from, into).map(run) == converter(from, into).map(run),
                    "{from} to {into}"
                );
            }
        }
    }
}
