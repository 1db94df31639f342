use std::str::FromStr;

use strum::VariantArray;

use crate::{Error, Result, Scalar, text};

/// A predefined operation.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::FromRepr,
    strum::IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Op {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Prod,
    /// The least value. A NaN among the inputs gives NaN.
    Min,
    /// The greatest value. A NaN among the inputs gives NaN.
    Max,
    /// 1 if all are non-zero, else 0.
    #[strum(serialize = "land")]
    LogicalAnd,
    /// 1 if any is non-zero, else 0.
    #[strum(serialize = "lor")]
    LogicalOr,
    /// 1 if an odd number are non-zero, else 0.
    #[strum(serialize = "lxor")]
    LogicalXor,
    /// Bitwise and.
    #[strum(serialize = "band")]
    BitAnd,
    /// Bitwise or.
    #[strum(serialize = "bor")]
    BitOr,
    /// Bitwise exclusive or.
    #[strum(serialize = "bxor")]
    BitXor,
    /// The sum, divided once by the number of ranks that went into it.
    Avg,
    /// The least [`Located`](crate::Located) value, with the lowest index that holds it.
    MinLoc,
    /// The greatest [`Located`](crate::Located) value, with the lowest index that holds it.
    MaxLoc,
}

impl Op {
    /// Every predefined operation.
    pub const ALL: &[Op] = Self::VARIANTS;

    /// Whether the operation is defined on the type.
    #[inline]
    pub const fn applies_to(self, scalar: Scalar) -> bool {
        match self {
            Op::Sum | Op::Prod => !scalar.is_located(),
            Op::Min | Op::Max => scalar.is_integer() || scalar.is_float(),
            Op::Avg => scalar.is_float() || scalar.is_complex(),
            Op::MinLoc | Op::MaxLoc => scalar.is_located(),
            _ => scalar.is_integer(),
        }
    }
}

impl FromStr for Op {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        text::choose("operation", name, Self::ALL.iter().map(|&op| (op.into(), op)))
    }
}

/// An associative operation of the user's, on packed elements.
pub trait UserOp: Sync {
    /// Whether the operands may change places. If not, ranks are combined in rank order.
    fn is_commutative(&self) -> bool;

    /// Sets `out[i] = left[i] op right[i]` for `count` elements. `left` comes from the lower ranks.
    ///
    /// # Safety
    /// Each pointer is valid for `count` elements, and is aligned to the largest power of two, up to
    /// 64, that divides the element's size. `out` overlaps neither input.
    unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) -> Result<()>;
}

/// How a reduction combines elements.
#[derive(Clone, Copy)]
pub enum Operator<'a> {
    /// One of ours.
    Predefined(Op),
    /// The user's.
    User(&'a dyn UserOp),
}

impl From<Op> for Operator<'_> {
    #[inline]
    fn from(op: Op) -> Self {
        Self::Predefined(op)
    }
}
