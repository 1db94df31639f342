//! Inputs for which every reduction has one right answer, in any type and any order, and that answer.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytemuck::{bytes_of, pod_read_unaligned};
use unisono::{Complex, LongDouble, Op, Scalar, bf16, f16};
use unisono_reduce::{long_double_from_f64, long_double_to_f64};

/// An element of any type. The imaginary part also serves as the index of a located value.
pub type Value = Complex<f64>;

/// Every type holds each whole number up to this exactly, and no partial result goes beyond it.
const LARGEST: u64 = i8::MAX as u64;

/// A number that looks random, and that every rank can work out.
pub fn noise(seed: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish()
}

/// An element that is only moved.
pub fn arbitrary(noise: u64) -> Value {
    Value::from((noise % LARGEST) as f64)
}

/// What `rank` puts into one element of a reduction. `position` is the same on all ranks, and `noise` is not.
///
/// Where results would grow with the team, its ranks take turns, and the rest put in the identity.
pub fn operand(op: Op, scalar: Scalar, rank: u32, ranks: u32, position: usize, noise: u64) -> Value {
    let (most_ranks, identity, value) = match op {
        Op::Sum | Op::Avg => (16, 0, 1 + noise % 7),
        Op::Prod => (4, 1, 2 + noise % 2),
        Op::Min | Op::Max | Op::BitXor => (ranks, 0, noise % LARGEST),
        Op::LogicalAnd => (2, 1, noise % 2),
        Op::LogicalOr => (2, 0, noise % 2),
        Op::LogicalXor => (ranks, 0, noise % 2),
        Op::BitAnd => (4, LARGEST, LARGEST ^ (1 << (noise % 7))),
        Op::BitOr => (4, 0, 1 << (noise % 7)),
        // Few values, so that there are ties.
        Op::MinLoc | Op::MaxLoc => return Value::new((noise % 8) as f64, rank.into()),
    };
    if !(rank as usize + position).is_multiple_of(ranks.div_ceil(most_ranks) as usize) {
        return Value::from(identity as f64);
    }
    Value::new(value as f64, if scalar.is_complex() { (noise >> 63) as f64 } else { 0.0 })
}

/// Reduces operands that come in rank order, of which there is at least one.
pub fn reduce(op: Op, operands: impl ExactSizeIterator<Item = Value>) -> Value {
    let count = operands.len() as f64;
    let bitwise = |left: Value, right: Value, op: fn(u8, u8) -> u8| {
        Value::from(f64::from(op(left.re as u8, right.re as u8)))
    };
    let combine = |left: Value, right: Value| match op {
        Op::Sum | Op::Avg => left + right,
        Op::Prod => left * right,
        Op::Min | Op::MinLoc if right.re < left.re => right,
        Op::Max | Op::MaxLoc if right.re > left.re => right,
        Op::Min | Op::MinLoc | Op::Max | Op::MaxLoc => left,
        Op::LogicalAnd | Op::BitAnd => bitwise(left, right, |a, b| a & b),
        Op::LogicalOr | Op::BitOr => bitwise(left, right, |a, b| a | b),
        Op::LogicalXor | Op::BitXor => bitwise(left, right, |a, b| a ^ b),
    };
    let total = operands.reduce(combine).expect("a reduction has an operand");
    if op == Op::Avg { total / count } else { total }
}

/// The types of the two parts of a pair. The second starts where the first ends, or at its own alignment.
fn parts(scalar: Scalar) -> Option<(Scalar, Scalar, usize)> {
    let (first, second) = match scalar {
        Scalar::ComplexF32 => (Scalar::F32, Scalar::F32),
        Scalar::ComplexF64 => (Scalar::F64, Scalar::F64),
        Scalar::ComplexLongDouble => (Scalar::LongDouble, Scalar::LongDouble),
        Scalar::LocatedI16 => (Scalar::I16, Scalar::I32),
        Scalar::LocatedI32 => (Scalar::I32, Scalar::I32),
        Scalar::LocatedI64 => (Scalar::I64, Scalar::I32),
        Scalar::LocatedF32 => (Scalar::F32, Scalar::I32),
        Scalar::LocatedF64 => (Scalar::F64, Scalar::I32),
        Scalar::LocatedLongDouble => (Scalar::LongDouble, Scalar::I32),
        _ => return None,
    };
    Some((first, second, first.size().max(second.size())))
}

/// Writes a value at the start of `bytes`.
pub fn encode(scalar: Scalar, value: Value, bytes: &mut [u8]) {
    if let Some((first, second, offset)) = parts(scalar) {
        encode(first, value.re.into(), bytes);
        return encode(second, value.im.into(), &mut bytes[offset..]);
    }
    let mut put = |encoded: &[u8]| bytes[..scalar.size()].copy_from_slice(&encoded[..scalar.size()]);
    match scalar {
        Scalar::F16 => put(&f16::from_f64(value.re).to_ne_bytes()),
        Scalar::Bf16 => put(&bf16::from_f64(value.re).to_ne_bytes()),
        Scalar::F32 => put(bytes_of(&(value.re as f32))),
        Scalar::F64 => put(bytes_of(&value.re)),
        Scalar::LongDouble => put(&long_double_from_f64(value.re).0),
        _ => put(&(value.re as u128).to_le_bytes()),
    }
}

/// Reads the value at the start of `bytes`, without its padding. No right answer is a negative integer,
/// so all integers are read as unsigned.
pub fn decode(scalar: Scalar, bytes: &[u8]) -> Value {
    if let Some((first, second, offset)) = parts(scalar) {
        return Value::new(decode(first, bytes).re, decode(second, &bytes[offset..]).re);
    }
    let bytes = &bytes[..scalar.size()];
    Value::from(match scalar {
        Scalar::F16 => f16::from_bits(pod_read_unaligned(bytes)).to_f64(),
        Scalar::Bf16 => bf16::from_bits(pod_read_unaligned(bytes)).to_f64(),
        Scalar::F32 => pod_read_unaligned::<f32>(bytes).into(),
        Scalar::F64 => pod_read_unaligned(bytes),
        Scalar::LongDouble => long_double_to_f64(LongDouble(pod_read_unaligned(bytes))),
        _ => bytes.iter().rfold(0.0, |high, &byte| high * 256.0 + f64::from(byte)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_of_the_largest_team_fit_the_smallest_type() {
        for &op in Op::ALL {
            for position in 0..64 {
                let operand = |rank| operand(op, Scalar::I8, rank, 1024, position, noise((rank, position)));
                assert!(reduce(op, (0..1024).map(operand)).re <= LARGEST as f64, "{op}");
            }
        }
    }
}
