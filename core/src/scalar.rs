use std::str::FromStr;

pub use half::{bf16, f16};
pub use num_complex::Complex;
use strum::VariantArray;

use crate::{Error, text};

/// C's `long double`: x87 extended precision on x86-64, IEEE binary128 on aarch64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct LongDouble(pub [u8; 16]);

/// A value and where it came from, for [`Op::MinLoc`](crate::Op) and [`Op::MaxLoc`](crate::Op).
/// It is laid out as MPI's pair types are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Located<V> {
    /// What is compared.
    pub value: V,
    /// The lowest index wins a tie.
    pub index: i32,
}

/// A Rust type that is one of the [`Scalar`]s.
///
/// # Safety
/// The type has the size and layout of `SCALAR`, and every bit pattern is a valid value.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The name of this type at run time.
    const SCALAR: Scalar;
}

macro_rules! scalars {
    ($($variant:ident $name:literal $rust:ty,)*) => {
        /// A type that the predefined operations understand.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(strum::Display, strum::FromRepr, strum::IntoStaticStr, VariantArray)]
        #[repr(u8)]
        pub enum Scalar {
            $(#[doc = concat!("`", stringify!($rust), "`")] #[strum(serialize = $name)] $variant,)*
        }

        impl Scalar {
            /// Bytes in one value, padding included.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                }
            }
        }

        $(
            // SAFETY: the variant is defined as this type, which is made of integers and floats.
            unsafe impl Element for $rust {
                const SCALAR: Scalar = Scalar::$variant;
            }
        )*
    };
}

scalars! {
    I8 "i8" i8,
    I16 "i16" i16,
    I32 "i32" i32,
    I64 "i64" i64,
    I128 "i128" i128,
    U8 "u8" u8,
    U16 "u16" u16,
    U32 "u32" u32,
    U64 "u64" u64,
    U128 "u128" u128,
    F16 "f16" f16,
    Bf16 "bf16" bf16,
    F32 "f32" f32,
    F64 "f64" f64,
    LongDouble "long_double" LongDouble,
    ComplexF32 "complex_f32" Complex<f32>,
    ComplexF64 "complex_f64" Complex<f64>,
    ComplexLongDouble "complex_long_double" Complex<LongDouble>,
    LocatedI16 "located_i16" Located<i16>,
    LocatedI32 "located_i32" Located<i32>,
    LocatedI64 "located_i64" Located<i64>,
    LocatedF32 "located_f32" Located<f32>,
    LocatedF64 "located_f64" Located<f64>,
    LocatedLongDouble "located_long_double" Located<LongDouble>,
}

impl Scalar {
    /// Every scalar.
    pub const ALL: &[Scalar] = Self::VARIANTS;

    /// Whether it is a signed or unsigned integer.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 <= Scalar::U128 as u8
    }

    /// Whether it is a real floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64 | Self::LongDouble)
    }

    /// Whether it is a 16-bit float, which is accumulated in `f32`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Whether it is complex.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::ComplexF32 | Self::ComplexF64 | Self::ComplexLongDouble)
    }

    /// Whether it is a [`Located`] pair.
    #[inline]
    pub const fn is_located(self) -> bool {
        self as u8 >= Scalar::LocatedI16 as u8
    }
}

impl FromStr for Scalar {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.iter().map(|&scalar| (scalar.into(), scalar));
        text::choose(
            "type",
            name,
            known.chain([("float", Self::F32), ("double", Self::F64), ("int", Self::I32)]),
        )
    }
}
