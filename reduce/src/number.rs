//! The arithmetic of values in registers. It is free of branches, so that it vectorises.

use std::ops::{BitAnd, BitOr, BitXor};

use unisono_core::Complex;

/// Commutative addition and multiplication. Integers wrap.
pub trait Ring: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

/// Extremes that propagate NaN and hold -0.0 to be less than 0.0.
pub trait Ordered: Copy + PartialOrd {
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

pub trait Integer:
    Ring + Ordered + From<bool> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
}

pub trait Float: Ring + Ordered {
    /// Positive, quiet and without a payload.
    const CANONICAL_NAN: Self;

    fn minus(self, other: Self) -> Self;
    fn over(self, divisor: u32) -> Self;

    /// Which NaN an instruction yields depends on the CPU and on the order of its operands.
    #[inline(always)]
    fn canonical(self) -> Self {
        if self.is_nan() { Self::CANONICAL_NAN } else { self }
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Integer for $integer {}

        impl Ring for $integer {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }

        impl Ordered for $integer {
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                self.max(other)
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);

macro_rules! floats {
    ($($float:ty, $nan:literal;)*) => {$(
        impl Ring for $float {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }

        // The two orders of operands disagree only for zeros and NaN. Or-ing their bits keeps a NaN
        // a NaN, and prefers -0.0.
        impl Ordered for $float {
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                let pick = |a: Self, b: Self| if a < b { a } else { b }.to_bits();
                Self::from_bits(pick(self, other) | pick(other, self))
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                let pick = |a: Self, b: Self| if a > b { a } else { b }.to_bits();
                let (one, another) = (pick(self, other), pick(other, self));
                let disputed_sign = (one ^ another) & Self::to_bits(-0.0);
                Self::from_bits((one | another) ^ disputed_sign)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$float>::is_nan(self)
            }
        }

        impl Float for $float {
            const CANONICAL_NAN: Self = Self::from_bits($nan);

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self - other
            }

            #[inline(always)]
            fn over(self, divisor: u32) -> Self {
                self / divisor as Self
            }
        }
    )*};
}

floats! {
    f32, 0x7fc0_0000;
    f64, 0x7ff8_0000_0000_0000;
}

impl<V: Float> Ring for Complex<V> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self::new(self.re.plus(other.re), self.im.plus(other.im))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self::new(
            self.re.times(other.re).minus(self.im.times(other.im)),
            self.re.times(other.im).plus(self.im.times(other.re)),
        )
    }
}
