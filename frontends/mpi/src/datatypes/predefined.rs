//! Predefined datatypes. Their names and sizes tell what they are, so no table of each library's handles is needed.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use unisono::{Error, Layout, Op, Result, Scalar, Segment};

use super::{ACTION, block};
use crate::abi::{Abi, Handle, LONGEST_TEXT};
use crate::mpi::{self, check};

/// The standard's groups of types, each of which has its operations.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    Number,
    /// Its true is 1 or -1, as the Fortran compiler likes.
    Logical,
    Byte,
    Character,
}

/// A type that is one of our scalars.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Basic {
    pub scalar: Scalar,
    group: Group,
}

impl Basic {
    /// # Safety
    /// The datatype is predefined, and has so many bytes.
    pub(super) unsafe fn of(datatype: Handle, size: usize) -> Result<Option<Self>> {
        let mut name = [0; LONGEST_TEXT];
        // SAFETY: the caller's promise, and the name fits.
        check(unsafe { mpi::Type_get_name(datatype, name.as_mut_ptr(), &mut 0) }, ACTION)?;
        Ok(mpi::text(&name).split_once('_').and_then(|(_, name)| Self::named(name, size)))
    }

    fn named(name: &str, size: usize) -> Option<Self> {
        use Scalar::*;
        const SIGNED: &[Scalar] = &[I8, I16, I32, I64, I128];
        const UNSIGNED: &[Scalar] = &[U8, U16, U32, U64, U128];
        let exactly = |scalar| Some(Self { scalar, group: Group::Number });
        let (group, scalars): (_, &[Scalar]) = match name {
            "SHORT_INT" => return exactly(LocatedI16),
            "LONG_INT" => return exactly(LocatedI64),
            "DOUBLE_INT" => return exactly(LocatedF64),
            "LONG_DOUBLE_INT" => return exactly(LocatedLongDouble),
            "FLOAT_INT" => (Group::Number, &[LocatedF32]),
            "2INT" | "2INTEGER" => (Group::Number, &[LocatedI32]),
            "SIGNED_CHAR" | "SHORT" | "INT" | "LONG" | "LONG_LONG" | "LONG_LONG_INT" => {
                (Group::Number, SIGNED)
            }
            "INT8_T" | "INT16_T" | "INT32_T" | "INT64_T" | "AINT" | "OFFSET" | "COUNT" => {
                (Group::Number, SIGNED)
            }
            _ if name.starts_with("INTEGER") => (Group::Number, SIGNED),
            _ if name.starts_with("UNSIGNED") || name.starts_with("UINT") => (Group::Number, UNSIGNED),
            // Fortran's 16-byte reals are not C's long double.
            "FLOAT" | "DOUBLE" | "DOUBLE_PRECISION" | "REAL" | "REAL4" | "REAL8" => {
                (Group::Number, &[F32, F64])
            }
            "C_FLOAT16" | "REAL2" | "SHORT_FLOAT" => (Group::Number, &[F16]),
            "BFLOAT16" => (Group::Number, &[Bf16]),
            "LONG_DOUBLE" => (Group::Number, &[LongDouble]),
            "C_LONG_DOUBLE_COMPLEX" | "CXX_LONG_DOUBLE_COMPLEX" => (Group::Number, &[ComplexLongDouble]),
            _ if name.contains("COMPLEX") && !name.starts_with('2') => {
                (Group::Number, &[ComplexF32, ComplexF64])
            }
            _ if name.starts_with("LOGICAL") || name.ends_with("_BOOL") => (Group::Logical, UNSIGNED),
            "BYTE" => (Group::Byte, UNSIGNED),
            // The standard has no operation on it, but every library does, and programs rely on that.
            "CHAR" => (Group::Number, if c_char::MIN != 0 { SIGNED } else { UNSIGNED }),
            "CHARACTER" | "WCHAR" | "PACKED" => (Group::Character, UNSIGNED),
            _ => return None,
        };
        scalars.iter().find(|scalar| scalar.size() == size).map(|&scalar| Self { scalar, group })
    }

    /// What carries out an operation of MPI's on this type. `None` leaves it to MPI, to refuse or to extend.
    #[inline(always)]
    pub fn operation(self, op: Op) -> Option<Op> {
        match (self.group, op) {
            (Group::Number, _) => op.applies_to(self.scalar).then_some(op),
            (Group::Logical, Op::LogicalAnd) | (Group::Byte, Op::BitAnd) => Some(Op::BitAnd),
            (Group::Logical, Op::LogicalOr) | (Group::Byte, Op::BitOr) => Some(Op::BitOr),
            (Group::Logical, Op::LogicalXor) | (Group::Byte, Op::BitXor) => Some(Op::BitXor),
            _ => None,
        }
    }

    pub(super) fn number(self) -> u8 {
        (self.scalar as u8) << 2 | self.group as u8
    }

    #[inline(always)]
    pub(super) fn from_number(number: u8) -> Option<Self> {
        let group = [Group::Number, Group::Logical, Group::Byte, Group::Character][usize::from(number & 3)];
        Some(Self { scalar: Scalar::from_repr(number >> 2)?, group })
    }
}

/// A pair has gaps. They show when MPI packs an element whose bytes hold their own places.
///
/// # Safety
/// The datatype is predefined, and has that size and extent.
pub(super) unsafe fn layout(abi: &Abi, datatype: Handle, size: usize, extent: isize) -> Result<Layout> {
    let mut segments = vec![Segment { offset: 0, len: size }];
    if size > 0 && size as isize != extent {
        let last = u8::try_from(extent).map_err(|_| Error::system(ACTION, "its constructor is unknown"))?;
        let (element, mut places) = (Vec::from_iter(0..last), vec![0; size]);
        // SAFETY: the caller's promise.
        let code = unsafe {
            mpi::Pack(
                element.as_ptr(),
                1,
                datatype,
                places.as_mut_ptr(),
                size as c_int,
                &mut 0,
                abi.comm_self,
            )
        };
        check(code, ACTION)?;
        segments = places.into_iter().map(|place| Segment { offset: place.into(), len: 1 }).collect();
    }
    Layout::nested(None, [block(0, 1, &Arc::new(Layout::iov(Scalar::U8, &segments, extent)?))], extent)
}
