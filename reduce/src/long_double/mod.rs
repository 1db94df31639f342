//! C's `long double`, which Rust has no type for.

#[cfg_attr(target_arch = "x86_64", path = "x87.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "binary128.rs")]
mod native;

use std::cmp::Ordering;

use unisono_core::LongDouble;

use crate::{
    format::Format,
    number::{Float, Ordered, Ring},
};

/// The bits of a `long double`, without padding.
#[derive(Clone, Copy)]
pub struct Extended(u128);

/// The `long double` of the same value, with zero padding.
pub fn long_double_from_f64(value: f64) -> LongDouble {
    LongDouble(native::from_f64(value).to_ne_bytes())
}

/// The nearest `f64`, or the even one of two.
pub fn long_double_to_f64(value: LongDouble) -> f64 {
    native::to_f64(Extended::from(value).0)
}

impl From<LongDouble> for Extended {
    fn from(stored: LongDouble) -> Self {
        Self(u128::from_ne_bytes(stored.0) & (native::SIGN | (native::SIGN - 1)))
    }
}

impl Format for LongDouble {
    type Value = Extended;

    #[inline]
    unsafe fn read(from: *const Self) -> Extended {
        // SAFETY: the caller vouches for the element.
        unsafe { from.read_unaligned() }.into()
    }

    #[inline]
    unsafe fn write(into: *mut Self, value: Extended) {
        // SAFETY: the caller vouches for the element.
        unsafe { u128::write(into.cast(), value.canonical().0) }
    }
}

impl Extended {
    fn magnitude(self) -> u128 {
        self.0 & !native::SIGN
    }

    /// Orders all numbers, with -0.0 before 0.0.
    fn rank(self) -> i128 {
        let magnitude = self.magnitude().cast_signed();
        if self.0 & native::SIGN == 0 { magnitude } else { !magnitude }
    }

    fn extreme(self, other: Self, wanted: Ordering) -> Self {
        if self.is_nan() || (!other.is_nan() && self.rank().cmp(&other.rank()) == wanted) {
            self
        } else {
            other
        }
    }
}

impl PartialEq for Extended {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Extended {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self.is_nan() || other.is_nan() {
            None
        } else if self.magnitude() == 0 && other.magnitude() == 0 {
            Some(Ordering::Equal)
        } else {
            Some(self.rank().cmp(&other.rank()))
        }
    }
}

impl Ordered for Extended {
    fn least(self, other: Self) -> Self {
        self.extreme(other, Ordering::Less)
    }

    fn greatest(self, other: Self) -> Self {
        self.extreme(other, Ordering::Greater)
    }

    fn is_nan(self) -> bool {
        self.magnitude() > native::INFINITY
    }
}

impl Ring for Extended {
    fn plus(self, other: Self) -> Self {
        Self(native::add(self.0, other.0))
    }

    fn times(self, other: Self) -> Self {
        Self(native::multiply(self.0, other.0))
    }
}

impl Float for Extended {
    const CANONICAL_NAN: Self = Self(native::INFINITY | native::QUIET);

    fn minus(self, other: Self) -> Self {
        self.plus(Self(other.0 ^ native::SIGN))
    }

    fn over(self, divisor: u32) -> Self {
        Self(native::divide(self.0, native::from_f64(divisor.into())))
    }
}
