use proptest::prelude::*;
use unisono_core::{Scalar, bf16, f16};
use unisono_reduce::{converter, wider};

use crate::{
    arrays::{Guarded, generator, sample},
    oracle, seeded,
};

fn pairs() -> impl Iterator<Item = (Scalar, Scalar)> {
    Scalar::ALL.iter().flat_map(|&from| Scalar::ALL.iter().map(move |&into| (from, into)))
}

fn convert(from: Scalar, into: Scalar, source: &[u8], offsets: [usize; 2]) -> Vec<u8> {
    let count = source.len() / from.size();
    let mut source = Guarded::new(source, offsets[0]);
    let mut result = Guarded::new(&vec![0xee; count * into.size()], offsets[1]);
    // SAFETY: both arrays hold `count` elements.
    unsafe { converter(from, into).unwrap()(source.pointer(), result.pointer(), count) };
    result.contents().to_vec()
}

fn expected(from: Scalar, into: Scalar, source: &[u8]) -> Vec<u8> {
    if from == into {
        return source.to_vec();
    }
    let (from, into) = (oracle::part(from), oracle::part(into));
    let parts = source.chunks(from.size()).map(oracle::bits);
    parts.flat_map(|bits| oracle::bytes(into, oracle::convert(from, into, bits))).collect()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn every_converter_rounds_to_nearest_or_wraps(seed: u64, count in 0..100usize, offsets in [0..64usize, 0..64usize]) {
        let mut rng = generator(seed);
        for (from, into) in pairs().filter(|&(from, into)| wider(from, into).is_some()) {
            let source = sample(from, count, &mut rng);
            prop_assert_eq!(convert(from, into, &source, offsets), expected(from, into, &source), "{} to {}", from, into);
        }
    }
}

#[test]
fn doubles_beside_a_tie_between_halves_are_not_rounded_twice() {
    let halves: [(Scalar, &dyn Fn(u16) -> f64); 2] = [
        (Scalar::F16, &|bits| f16::from_bits(bits).into()),
        (Scalar::Bf16, &|bits| bf16::from_bits(bits).into()),
    ];
    for (half, value) in halves {
        let ties = (0..u16::MAX).map(|bits| value(bits).midpoint(value(bits + 1)));
        let source: Vec<u8> =
            ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).flat_map(f64::to_le_bytes).collect();
        assert!(
            convert(Scalar::F64, half, &source, [0, 0]) == expected(Scalar::F64, half, &source),
            "{half}"
        );
    }
}

#[test]
fn converters_exist_both_ways_exactly_where_one_type_is_wider() {
    for (a, b) in pairs() {
        assert_eq!(wider(a, b), wider(b, a));
        assert_eq!(converter(a, b).is_some(), wider(a, b).is_some(), "{a} to {b}");
    }
}

#[test]
fn the_wider_type_holds_every_value_of_the_other() {
    use Scalar::*;
    for (narrow, wide) in [
        (F16, F32),
        (Bf16, F64),
        (F32, F64),
        (U8, I16),
        (I8, I128),
        (U32, U64),
        (ComplexF32, ComplexF64),
        (F16, F16),
    ] {
        assert_eq!(wider(narrow, wide), Some(wide));
    }
    for (a, b) in [
        (F16, Bf16),
        (I32, U32),
        (I8, U64),
        (I16, F64),
        (F32, I64),
        (F32, ComplexF64),
        (F64, LongDouble),
        (LocatedI32, LocatedI64),
    ] {
        assert_eq!(wider(a, b), None, "{a} and {b}");
    }
}
