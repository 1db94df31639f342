use proptest::prelude::*;
use unisono_core::{LongDouble, Op, Scalar};
use unisono_reduce::{long_double_from_f64, long_double_to_f64};

use crate::{arrays::Placement, oracle, reductions::reduce, seeded};

const fn native(x87: u128, binary128: u128) -> u128 {
    if cfg!(target_arch = "x86_64") { x87 } else { binary128 }
}

const ONE_PLUS_TWO_TO_MINUS_60: u128 = native(0x3fff_8000_0000_0000_0008, 0x3fff << 112 | 1 << 52);
const TWO_TO_2000: u128 = native(0x47cf_8000_0000_0000_0000, 0x47cf << 112);
const THIRD: u128 = native(0x3ffd_aaaa_aaaa_aaaa_aaab, 0x3ffd_5555_5555_5555_5555_5555_5555_5555);

fn fold(op: Op, values: [f64; 2], divisor: u32) -> u128 {
    let inputs = values.map(|value| long_double_from_f64(value).0.to_vec());
    oracle::bits(&reduce(Scalar::LongDouble, op, &inputs, divisor, &Placement::aligned()))
}

#[test]
fn results_have_more_precision_and_range_than_f64() {
    assert_eq!(fold(Op::Sum, [1.0, 2f64.powi(-60)], 1), ONE_PLUS_TWO_TO_MINUS_60);
    assert_eq!(fold(Op::Prod, [2f64.powi(1000); 2], 1), TWO_TO_2000);
    assert_eq!(fold(Op::Avg, [3.0, -2.0], 3), THIRD);
}

#[test]
fn narrowing_rounds_to_the_nearest_f64() {
    let narrow = |bits: u128| long_double_to_f64(LongDouble(bits.to_le_bytes()));
    assert_eq!([ONE_PLUS_TWO_TO_MINUS_60, TWO_TO_2000, THIRD].map(narrow), [1.0, f64::INFINITY, 1.0 / 3.0]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_f64_is_held_exactly(value: f64) {
        let long = long_double_from_f64(value);
        prop_assert_eq!(oracle::bits(&long.0), oracle::convert(Scalar::F64, Scalar::LongDouble, value.to_bits().into()));
        prop_assert_eq!(long_double_to_f64(long).to_bits(), value.to_bits());
    }
}
