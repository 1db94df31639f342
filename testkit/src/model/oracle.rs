//! Makes up the inputs, and works out the results serially. The values make any order exact.

use std::cmp::Ordering;
use std::slice;

use unisono_core::{Kind, Op, Result, Scalar, UserOp, bf16, f16};
use unisono_reduce::long_double_from_f64;

use super::{Arithmetic, Case, hash};

/// A block repeats after this many items. It is prime, so no fragment or piece is a multiple of it.
const PERIOD: usize = 251;

/// The packed bytes that a rank has for another, in the given round of a repeated call.
pub fn input(case: &Case, round: u64, sender: usize, receiver: usize) -> Vec<u8> {
    block(case.count(sender, receiver), |index| {
        let seed = item_seed(case, round, sender, receiver, index);
        match case.arithmetic {
            Arithmetic::Predefined { op, from, into } => encode(number(op, from, into, seed), from),
            Arithmetic::User { size, .. } => user_item(size, seed),
        }
    })
}

/// The packed result of a reduction on a rank that gets one.
pub fn reduced(case: &Case, round: u64, me: usize) -> Vec<u8> {
    let contributors = match case.kind {
        Kind::Scan => me + 1,
        Kind::Exscan => me,
        _ => case.ranks(),
    };
    block(case.count(0, me), |index| {
        let seeds = (0..contributors).map(|sender| item_seed(case, round, sender, me, index));
        match case.arithmetic {
            Arithmetic::Predefined { op, from, into } => {
                let numbers = seeds.map(|seed| number(op, from, into, seed));
                let result = numbers.reduce(|left, right| combine(op, from, left, right)).unwrap();
                let divisor = if op == Op::Avg { contributors as f64 } else { 1.0 };
                encode(
                    Number { real: result.real / divisor, imaginary: result.imaginary / divisor, ..result },
                    into,
                )
            }
            Arithmetic::User { size, commutes, .. } => {
                let fold = |left: Vec<u8>, right: Vec<u8>| {
                    let mut out = vec![0; size];
                    Affine { size, commutes }.apply(&left, &right, &mut out);
                    out
                };
                seeds.map(|seed| user_item(size, seed)).reduce(fold).unwrap()
            }
        }
    })
}

fn item_seed(case: &Case, round: u64, sender: usize, receiver: usize, index: usize) -> u64 {
    let block = if case.kind.has_wide_source() { receiver } else { 0 };
    hash(&[case.seed, round, sender as u64, block as u64, index as u64])
}

fn block(count: usize, item: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    let period: Vec<_> = (0..count.min(PERIOD)).map(item).collect();
    let mut bytes = period.concat().repeat(count / PERIOD);
    bytes.extend(period[..count % PERIOD].concat());
    bytes
}

/// A value of any scalar, which uses the fields that it needs.
#[derive(Clone, Copy, Default)]
struct Number {
    /// An integer, or the index of a located value.
    integer: i128,
    real: f64,
    imaginary: f64,
}

fn number(op: Op, from: Scalar, into: Scalar, seed: u64) -> Number {
    use Scalar::*;
    let small = |salt: u64| (hash(&[seed, salt]) % 17) as f64 - 8.0;
    if from.is_integer() {
        // It fits the narrower type, so that converting the least or the greatest loses nothing.
        let unused = 128 - 8 * from.size().min(into.size()) as u32;
        let bits = i128::from(seed) << 64 | i128::from(hash(&[seed]));
        let is_signed = matches!(from, I8 | I16 | I32 | I64 | I128);
        let integer = if is_signed { bits >> unused } else { (bits as u128 >> unused) as i128 };
        let integer = match op {
            Op::Prod => integer | 1,
            Op::LogicalAnd | Op::LogicalXor if seed.is_multiple_of(5) => 0,
            Op::LogicalOr if !seed.is_multiple_of(5) => 0,
            Op::Sum if from.size() > into.size() => integer / 16,
            _ => integer,
        };
        return Number { integer, ..Number::default() };
    }
    let (real, imaginary) = match op {
        Op::Prod => {
            let factor = [1.0, -1.0, 2.0, -0.5][seed as usize % 4];
            // No power of 2 + i has a zero part, whose sign would depend on the order.
            if from.is_complex() { (2.0 * factor, factor) } else { (factor, 0.0) }
        }
        // Any number of ranks up to 10 divides these, so an f64 holds the mean exactly.
        Op::Avg if matches!(from, LongDouble | ComplexLongDouble) => (2520.0 * small(0), 2520.0 * small(1)),
        _ => (small(0), small(1)),
    };
    Number { integer: (seed % 1000).into(), real, imaginary }
}

fn combine(op: Op, scalar: Scalar, left: Number, right: Number) -> Number {
    let (a, b) = (left.integer, right.integer);
    let order = match scalar {
        Scalar::U128 => (a as u128).cmp(&(b as u128)),
        _ if scalar.is_integer() => a.cmp(&b),
        _ => left.real.total_cmp(&right.real),
    };
    let least = |order: Ordering| if order.is_le() { left } else { right };
    let whole = |integer| Number { integer, ..Number::default() };
    match op {
        Op::Sum | Op::Avg => Number {
            integer: a.wrapping_add(b),
            real: left.real + right.real,
            imaginary: left.imaginary + right.imaginary,
        },
        Op::Prod => Number {
            integer: a.wrapping_mul(b),
            real: left.real * right.real - left.imaginary * right.imaginary,
            imaginary: left.real * right.imaginary + left.imaginary * right.real,
        },
        Op::Min => least(order),
        Op::Max => least(order.reverse()),
        Op::MinLoc => least(order.then(a.cmp(&b))),
        Op::MaxLoc => least(order.reverse().then(a.cmp(&b))),
        Op::LogicalAnd => whole((a != 0 && b != 0).into()),
        Op::LogicalOr => whole((a != 0 || b != 0).into()),
        Op::LogicalXor => whole(((a != 0) != (b != 0)).into()),
        Op::BitAnd => whole(a & b),
        Op::BitOr => whole(a | b),
        Op::BitXor => whole(a ^ b),
    }
}

fn encode(number: Number, scalar: Scalar) -> Vec<u8> {
    use Scalar::*;
    let real = |real: f64, scalar| encode(Number { real, integer: real as i128, ..number }, scalar);
    let complex = |part| [real(number.real, part), real(number.imaginary, part)].concat();
    let located = |value: Scalar| {
        let mut bytes = real(number.real, value);
        bytes.resize(value.size().max(4), 0);
        bytes.extend((number.integer as i32).to_le_bytes());
        bytes
    };
    let mut bytes = match scalar {
        I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128 => number.integer.to_le_bytes().to_vec(),
        F16 => f16::from_f64(number.real).to_le_bytes().to_vec(),
        Bf16 => bf16::from_f32(number.real as f32).to_le_bytes().to_vec(),
        F32 => (number.real as f32).to_le_bytes().to_vec(),
        F64 => number.real.to_le_bytes().to_vec(),
        LongDouble => long_double_from_f64(number.real).0.to_vec(),
        ComplexF32 => complex(F32),
        ComplexF64 => complex(F64),
        ComplexLongDouble => complex(LongDouble),
        LocatedI16 => located(I16),
        LocatedI32 => located(I32),
        LocatedI64 => located(I64),
        LocatedF32 => located(F32),
        LocatedF64 => located(F64),
        LocatedLongDouble => located(LongDouble),
    };
    bytes.resize(scalar.size(), 0);
    bytes
}

fn user_item(size: usize, seed: u64) -> Vec<u8> {
    let words = (0..size.div_ceil(8) as u64).map(|word| hash(&[seed, word]));
    let mut bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).take(size).collect();
    // An even scale would soon wipe out what the lower ranks gave.
    bytes[0] |= 1;
    bytes
}

/// Composes maps `x -> scale * x + shift` of bytes, each held as the scale and then the shifts.
/// The kind that commutes just adds the shifts.
pub struct Affine {
    pub size: usize,
    pub commutes: bool,
}

impl Affine {
    fn apply(&self, left: &[u8], right: &[u8], out: &mut [u8]) {
        let scale = if self.commutes { 1 } else { right[0] };
        out[0] = left[0].wrapping_mul(right[0]);
        for at in 1..self.size {
            out[at] = left[at].wrapping_mul(scale).wrapping_add(right[at]);
        }
    }
}

impl UserOp for Affine {
    fn is_commutative(&self) -> bool {
        self.commutes
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) -> Result<()> {
        let (size, alignment) = (self.size, 1 << self.size.trailing_zeros().min(6));
        assert!([left, right, out].iter().all(|array| array.addr().is_multiple_of(alignment)));
        assert!([left, right].iter().all(|input| input.addr().abs_diff(out.addr()) >= count * size));
        for at in (0..count).map(|item| item * size) {
            // SAFETY: each array holds `count` items, and the output overlaps neither input.
            unsafe {
                let [left, right] = [left, right].map(|input| slice::from_raw_parts(input.add(at), size));
                self.apply(left, right, slice::from_raw_parts_mut(out.add(at), size));
            }
        }
        Ok(())
    }
}
