use proptest::prelude::*;
use unisono_core::{Compute, Op, Reduction, Scalar, bf16, f16};
use unisono_reduce::{HostCompute, Isa};

use crate::{
    arrays::{Placement, generator, sample},
    oracle, seeded,
};

fn defined_pairs() -> impl Iterator<Item = (Scalar, Op)> {
    let pairs = Scalar::ALL.iter().flat_map(|&scalar| Op::ALL.iter().map(move |&op| (scalar, op)));
    pairs.filter(|&(scalar, op)| op.applies_to(scalar))
}

/// Reduces with every instruction set, checks that all give the same bits, and returns those.
pub fn reduce(scalar: Scalar, op: Op, inputs: &[Vec<u8>], divisor: u32, placement: &Placement) -> Vec<u8> {
    let count = inputs[0].len() / scalar.size();
    let run = |isa| {
        let mut compute = HostCompute::with_isa(isa).unwrap();
        // SAFETY: every array holds `count` elements.
        placement.run(inputs, |inputs, output| unsafe {
            compute.reduce(Reduction { scalar, op, inputs, output, count, divisor })
        })
    };
    let baseline = run(Isa::Baseline);
    for isa in Isa::available() {
        assert!(run(isa) == baseline, "{op} of {scalar} differs on {isa}");
    }
    baseline
}

fn check(scalar: Scalar, op: Op, inputs: &[Vec<u8>], divisor: u32, placement: &Placement) {
    let result = reduce(scalar, op, inputs, divisor, placement);
    for (position, actual) in result.chunks(scalar.size()).enumerate() {
        let elements: Vec<_> =
            inputs.iter().map(|input| &input[position * actual.len()..][..actual.len()]).collect();
        let expected = oracle::fold(scalar, op, &elements, divisor);
        assert_eq!(actual, expected, "{op} of {scalar}, element {position}: {elements:02x?}");
    }
}

fn check_every_pair(
    seed: u64,
    inputs: usize,
    count: impl Fn(Scalar) -> usize,
    divisor: u32,
    placement: &Placement,
) {
    let mut rng = generator(seed);
    for (scalar, op) in defined_pairs() {
        let inputs: Vec<_> = (0..inputs).map(|_| sample(scalar, count(scalar), &mut rng)).collect();
        check(scalar, op, &inputs, divisor, placement);
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn every_kernel_is_a_left_fold(
        seed: u64,
        inputs in prop_oneof![3 => 1..7usize, 1 => 7..18usize],
        count in prop_oneof![0..6usize, 0..400usize],
        divisor in 1..8u32,
        placement in Placement::any(),
    ) {
        check_every_pair(seed, inputs, |_| count, divisor, &placement);
    }

    #[test]
    fn two_operands_may_change_places(seed: u64, count in 1..100usize) {
        let mut rng = generator(seed);
        for (scalar, op) in defined_pairs() {
            let [a, b] = [(); 2].map(|()| sample(scalar, count, &mut rng));
            let run = |inputs: [Vec<u8>; 2]| reduce(scalar, op, &inputs, 2, &Placement::aligned());
            prop_assert!(run([a.clone(), b.clone()]) == run([b, a]), "{op} of {scalar}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn long_arrays_are_folded_at_any_alignment(seed: u64, bytes in 2048..24_000usize, placement in Placement::any()) {
        check_every_pair(seed, 3, |scalar| bytes / scalar.size(), 3, &placement);
    }
}

#[test]
fn one_or_two_elements_of_two_inputs_are_folded_in_place() {
    for seed in 0..96 {
        let placement = Placement { offsets: vec![1], in_place: [None, Some(0), Some(1)][seed % 3] };
        check_every_pair(seed as u64, 2, |_| seed / 3 % 3, 2, &placement);
    }
}

#[test]
fn a_lone_input_is_copied_unless_it_is_divided() {
    for (divisor, in_place) in [(1, None), (1, Some(0)), (3, None), (3, Some(0))] {
        check_every_pair(0, 1, |_| 101, divisor, &Placement { offsets: vec![3], in_place });
    }
}

#[test]
fn thousands_of_inputs_are_folded_in_order() {
    let term = |input: usize, position: usize| 1.0 / (input + position + 1) as f32;
    let inputs: Vec<Vec<u8>> = (0..3000)
        .map(|input| (0..87).flat_map(|position| term(input, position).to_le_bytes()).collect())
        .collect();
    check(Scalar::F32, Op::Sum, &inputs, 1, &Placement { offsets: vec![4, 0], in_place: Some(1500) });
}

#[test]
fn halves_are_rounded_once() {
    let sum = |scalar, terms: [[u8; 2]; 5]| {
        reduce(scalar, Op::Sum, &terms.map(|term| term.repeat(201)), 1, &Placement::aligned())
    };
    let brain = |value| bf16::from_f32(value).to_le_bytes();
    let half = |value| f16::from_f32(value).to_le_bytes();
    assert_eq!(sum(Scalar::Bf16, [256.0, 1.0, 1.0, 1.0, 1.0].map(brain)), brain(260.0).repeat(201));
    assert_eq!(sum(Scalar::F16, [2048.0, 1.0, 1.0, 1.0, 1.0].map(half)), half(2052.0).repeat(201));
}

#[test]
fn every_half_is_read_and_rounded_exactly() {
    let every: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for scalar in [Scalar::F16, Scalar::Bf16] {
        let others = sample(scalar, 1 << 16, &mut generator(0));
        check(scalar, Op::Avg, &[every.clone(), others], 2, &Placement::aligned());
    }
}

#[test]
fn negative_zero_is_the_lesser_zero() {
    let zeros = [0.0f64, -0.0].map(|zero| zero.to_le_bytes().to_vec());
    assert_eq!(reduce(Scalar::F64, Op::Min, &zeros, 1, &Placement::aligned()), zeros[1]);
    assert_eq!(reduce(Scalar::F64, Op::Max, &zeros, 1, &Placement::aligned()), zeros[0]);
}

#[test]
fn the_default_is_the_last_available_instruction_set() {
    assert_eq!(Isa::available().last(), Some(&HostCompute::new().isa()));
    assert_eq!(Isa::available()[0].to_string(), "baseline");
}

#[test]
fn a_copy_is_done_when_it_returns() {
    let mut compute = HostCompute::new();
    let inputs = [sample(Scalar::U8, 99, &mut generator(0))];
    // SAFETY: both arrays hold 99 bytes.
    let copy =
        Placement::aligned().run(&inputs, |inputs, output| unsafe { compute.copy(inputs[0], output, 99) });
    assert_eq!(copy, inputs[0]);
    assert!(!compute.is_busy());
}
