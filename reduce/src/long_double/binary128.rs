//! IEEE binary128, in software.

use rustc_apfloat::{
    Float, FloatConvert,
    ieee::{Double, Quad},
};

pub const SIGN: u128 = 1 << 127;
pub const INFINITY: u128 = 0x7fff << 112;
pub const QUIET: u128 = 1 << 111;

pub fn add(a: u128, b: u128) -> u128 {
    (Quad::from_bits(a) + Quad::from_bits(b)).value.to_bits()
}

pub fn multiply(a: u128, b: u128) -> u128 {
    (Quad::from_bits(a) * Quad::from_bits(b)).value.to_bits()
}

pub fn divide(a: u128, b: u128) -> u128 {
    (Quad::from_bits(a) / Quad::from_bits(b)).value.to_bits()
}

pub fn from_f64(value: f64) -> u128 {
    let wide: Quad = Double::from_bits(value.to_bits().into()).convert(&mut false).value;
    wide.to_bits()
}

pub fn to_f64(value: u128) -> f64 {
    let narrow: Double = Quad::from_bits(value).convert(&mut false).value;
    f64::from_bits(narrow.to_bits() as u64)
}
