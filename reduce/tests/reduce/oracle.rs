//! What results should be: one element at a time, with floats in software.

use std::cmp::Ordering;

use rustc_apfloat::{
    Float, FloatConvert,
    ieee::{BFloat, Double, Half, Single},
};
use unisono_core::{Op, Scalar};

#[cfg(target_arch = "x86_64")]
pub type Long = rustc_apfloat::ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
pub type Long = rustc_apfloat::ieee::Quad;

/// Evaluates `$body` with `$name` as the software form of a float type.
macro_rules! with_float {
    ($scalar:expr, |$name:ident| $body:expr) => {
        with_float!($scalar, $name, $body, F16 Half, Bf16 BFloat, F32 Single, F64 Double, LongDouble Long)
    };
    ($scalar:expr, $name:ident, $body:expr, $($variant:ident $float:ident),*) => {
        match $scalar {
            $(Scalar::$variant => {
                type $name = $float;
                $body
            })*
            other => panic!("{other} is not a float"),
        }
    };
}

/// The type of the parts of a complex number, or of the value of a located one.
pub fn part(scalar: Scalar) -> Scalar {
    let name = scalar.to_string();
    name.trim_start_matches("complex_").trim_start_matches("located_").parse().unwrap()
}

pub fn index_offset(located: Scalar) -> usize {
    part(located).size().max(size_of::<i32>())
}

pub fn bits(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

pub fn bytes(scalar: Scalar, bits: u128) -> Vec<u8> {
    bits.to_le_bytes()[..scalar.size()].to_vec()
}

pub fn is_signed(integer: Scalar) -> bool {
    integer.to_string().starts_with('i')
}

fn extend(integer: Scalar, bits: u128) -> u128 {
    let unused = 128 - 8 * integer.size();
    if is_signed(integer) { ((bits << unused).cast_signed() >> unused).cast_unsigned() } else { bits }
}

fn decode<F: Float>(bits: u128) -> F {
    F::from_bits(bits & u128::MAX >> (128 - F::BITS))
}

fn encode<F: Float>(value: F) -> u128 {
    if value.is_nan() { F::NAN } else { value }.to_bits()
}

/// The bits of a float, an integer or a part, as another type.
pub fn convert(from: Scalar, into: Scalar, bits: u128) -> u128 {
    if from.is_integer() {
        return extend(from, bits);
    }
    with_float!(from, |From| with_float!(into, |Into| encode::<Into>(
        decode::<From>(bits).convert(&mut false).value
    )))
}

/// `None` if either is NaN.
fn compare(scalar: Scalar, a: u128, b: u128) -> Option<Ordering> {
    if scalar.is_float() {
        with_float!(scalar, |F| decode::<F>(a).partial_cmp(&decode(b)))
    } else if is_signed(scalar) {
        Some(extend(scalar, a).cast_signed().cmp(&extend(scalar, b).cast_signed()))
    } else {
        Some(a.cmp(&b))
    }
}

fn combine_integers(scalar: Scalar, op: Op, a: u128, b: u128) -> u128 {
    let a_is_less = || compare(scalar, a, b) == Some(Ordering::Less);
    match op {
        Op::Sum => a.wrapping_add(b),
        Op::Prod => a.wrapping_mul(b),
        Op::Min if a_is_less() => a,
        Op::Max if !a_is_less() => a,
        Op::Min | Op::Max => b,
        Op::LogicalAnd => (a != 0 && b != 0).into(),
        Op::LogicalOr => (a != 0 || b != 0).into(),
        Op::LogicalXor => ((a != 0) != (b != 0)).into(),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
        _ => panic!("{op} is not for integers"),
    }
}

fn fold_floats<F: Float>(op: Op, values: &[u128], divisor: u32) -> u128 {
    let combine = |a: F, b: F| match op {
        Op::Sum | Op::Avg => (a + b).value,
        Op::Prod => (a * b).value,
        Op::Min => a.minimum(b),
        Op::Max => a.maximum(b),
        _ => panic!("{op} is not for floats"),
    };
    let folded = values.iter().map(|&bits| decode(bits)).reduce(combine).unwrap();
    encode(if op == Op::Avg { (folded / F::from_u128(divisor.into()).value).value } else { folded })
}

fn fold_reals(scalar: Scalar, op: Op, values: &[u128], divisor: u32) -> u128 {
    if scalar.is_integer() {
        values.iter().copied().reduce(|a, b| combine_integers(scalar, op, a, b)).unwrap()
    } else if scalar.is_half() {
        let wide: Vec<_> = values.iter().map(|&bits| convert(scalar, Scalar::F32, bits)).collect();
        convert(Scalar::F32, scalar, fold_floats::<Single>(op, &wide, divisor))
    } else {
        with_float!(scalar, |F| fold_floats::<F>(op, values, divisor))
    }
}

fn complex_product<F: Float>(real: &[u128], imaginary: &[u128]) -> [u128; 2] {
    let factors = real.iter().zip(imaginary).map(|(&re, &im)| [decode::<F>(re), decode(im)]);
    let product = factors.reduce(|[a, b], [c, d]| {
        [((a * c).value - (b * d).value).value, ((a * d).value + (b * c).value).value]
    });
    product.unwrap().map(encode)
}

/// The fold of one element from each input.
pub fn fold(scalar: Scalar, op: Op, elements: &[&[u8]], divisor: u32) -> Vec<u8> {
    if elements.len() == 1 && (op != Op::Avg || divisor == 1) {
        return elements[0].to_vec();
    }
    let part = part(scalar);
    let field = |at: usize, len: usize| elements.iter().map(|element| bits(&element[at..][..len])).collect();
    let values: Vec<_> = field(0, part.size());
    if scalar.is_complex() {
        let imaginary = field(part.size(), part.size());
        let parts = match op {
            Op::Prod => with_float!(part, |F| complex_product::<F>(&values, &imaginary)),
            _ => [values, imaginary].map(|values| fold_reals(part, op, &values, divisor)),
        };
        parts.map(|bits| bytes(part, bits)).concat()
    } else if scalar.is_located() {
        let best = fold_reals(part, if op == Op::MinLoc { Op::Min } else { Op::Max }, &values, 1);
        let holds_best = |value| {
            compare(part, value, value).is_none() || compare(part, value, best) == Some(Ordering::Equal)
        };
        let holders =
            values.iter().zip(field(index_offset(scalar), 4)).filter(|&(&value, _)| holds_best(value));
        let index = holders.map(|(_, index)| index as i32).min().unwrap();
        let mut located = bytes(part, best);
        located.resize(index_offset(scalar), 0);
        located.extend(index.to_le_bytes());
        located.resize(scalar.size(), 0);
        located
    } else {
        bytes(scalar, fold_reals(scalar, op, &values, divisor))
    }
}

/// A float of the kind that `choice` picks, filled with `noise`: mostly moderate numbers whose sums
/// and products round, and sometimes an edge case.
pub fn sample_float(scalar: Scalar, choice: u32, noise: u128) -> u128 {
    with_float!(scalar, |F| {
        let fraction = F::from_u128(noise >> 8).value.scalbn(-120);
        let moderate = F::from_u128(noise >> 116).value.scalbn(-11);
        let magnitude = match choice % 32 {
            0 | 1 => F::ZERO,
            2 => F::INFINITY,
            3 => F::qnan(Some(noise)),
            4 => F::snan(Some(noise)),
            5 => F::largest(),
            6 => F::from_bits(noise >> (129 - F::PRECISION)),
            7..=9 => F::from_u128(noise >> 126).value,
            10..=12 => moderate.scalbn((noise >> 1) as i32 % 160),
            13..=20 if fraction.is_finite() => fraction,
            _ => moderate,
        };
        let padding = noise.checked_shl(F::BITS as u32).unwrap_or(0);
        if noise & 1 == 0 { magnitude } else { -magnitude }.to_bits() | padding
    })
}
