//! How elements move between memory and registers.

use unisono_core::{Complex, Located};

use crate::{number::Float, target::Target};

/// A type as it lies in memory, at any alignment.
///
/// # Safety
/// Every method needs a pointer that is valid for the elements it names. Those that take a
/// [`Target`] need a CPU that has it, and an `N` that is a power of two and fits one of its vectors.
pub trait Format: Sized {
    /// What is computed with.
    type Value: Copy;

    /// Whether vectors are worth their code.
    const VECTORISES: bool = size_of::<Self>() <= 8;

    /// How much of a vector [`Format::read_lanes`] needs for each element.
    const LANE_BYTES: usize = size_of::<Self>();

    unsafe fn read(from: *const Self) -> Self::Value;

    /// Rounds to nearest even, makes a NaN canonical and clears padding.
    unsafe fn write(into: *mut Self, value: Self::Value);

    /// Passes `N` elements to `take`, each with its lane.
    #[inline(always)]
    unsafe fn read_lanes<T: Target, const N: usize>(from: *const Self, take: impl FnMut(usize, Self::Value)) {
        // SAFETY: the contract is the same.
        unsafe { read_each::<Self, N>(from, take) }
    }

    /// Writes the `N` elements that `give` returns for each lane.
    #[inline(always)]
    unsafe fn write_lanes<T: Target, const N: usize>(into: *mut Self, give: impl Fn(usize) -> Self::Value) {
        // SAFETY: the contract is the same.
        unsafe { write_each::<Self, N>(into, give) }
    }
}

/// [`Format::read_lanes`] as a plain loop, for the compiler to vectorise.
#[inline(always)]
pub unsafe fn read_each<F: Format, const N: usize>(from: *const F, mut take: impl FnMut(usize, F::Value)) {
    for lane in 0..N {
        // SAFETY: the caller vouches for `N` elements.
        take(lane, unsafe { F::read(from.add(lane)) });
    }
}

/// [`Format::write_lanes`] as a plain loop, for the compiler to vectorise.
#[inline(always)]
pub unsafe fn write_each<F: Format, const N: usize>(into: *mut F, give: impl Fn(usize) -> F::Value) {
    for lane in 0..N {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { F::write(into.add(lane), give(lane)) }
    }
}

macro_rules! primitives {
    ($settle:path: $($primitive:ty)*) => {$(
        impl Format for $primitive {
            type Value = Self;

            #[inline(always)]
            unsafe fn read(from: *const Self) -> Self {
                // SAFETY: the caller vouches for the element.
                unsafe { from.read_unaligned() }
            }

            #[inline(always)]
            unsafe fn write(into: *mut Self, value: Self) {
                // SAFETY: the caller vouches for the element.
                unsafe { into.write_unaligned($settle(value)) }
            }
        }
    )*};
}

primitives!(std::convert::identity: i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);
primitives!(Float::canonical: f32 f64);

impl<F: Format> Format for Complex<F> {
    type Value = Complex<F::Value>;

    const VECTORISES: bool = F::VECTORISES;

    #[inline(always)]
    unsafe fn read(from: *const Self) -> Self::Value {
        // SAFETY: both parts lie in the element.
        unsafe { Complex::new(F::read(&raw const (*from).re), F::read(&raw const (*from).im)) }
    }

    #[inline(always)]
    unsafe fn write(into: *mut Self, value: Self::Value) {
        // SAFETY: both parts lie in the element.
        unsafe {
            F::write(&raw mut (*into).re, value.re);
            F::write(&raw mut (*into).im, value.im);
        }
    }
}

impl<F: Format> Format for Located<F> {
    type Value = Located<F::Value>;

    const VECTORISES: bool = false;

    #[inline(always)]
    unsafe fn read(from: *const Self) -> Self::Value {
        // SAFETY: both fields lie in the element.
        unsafe {
            Located { value: F::read(&raw const (*from).value), index: i32::read(&raw const (*from).index) }
        }
    }

    #[inline(always)]
    unsafe fn write(into: *mut Self, located: Self::Value) {
        // SAFETY: the padding and both fields lie in the element.
        unsafe {
            into.cast::<u8>().write_bytes(0, size_of::<Self>());
            F::write(&raw mut (*into).value, located.value);
            i32::write(&raw mut (*into).index, located.index);
        }
    }
}
