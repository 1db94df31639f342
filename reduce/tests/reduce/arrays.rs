//! Test data, at chosen alignments and between guard bytes.

use proptest::{
    prelude::*,
    test_runner::{RngAlgorithm, TestRng},
};
use unisono_core::Scalar;

use crate::oracle;

const GUARD: u8 = 0xa5;
const GUARD_LEN: usize = 256;

/// An array with guard bytes on both sides.
pub struct Guarded {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Guarded {
    /// A copy of `contents` that starts `offset` bytes into a cache line.
    pub fn new(contents: &[u8], offset: usize) -> Self {
        let len = contents.len();
        let mut memory = vec![GUARD; len + offset + 2 * GUARD_LEN + 64];
        let start = memory.as_ptr().align_offset(64) + GUARD_LEN + offset;
        memory[start..][..len].copy_from_slice(contents);
        Self { memory, start, len }
    }

    pub fn pointer(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.start)
    }

    /// Panics if a guard has changed.
    pub fn contents(&self) -> &[u8] {
        let (before, rest) = self.memory.split_at(self.start);
        let (contents, after) = rest.split_at(self.len);
        assert!(before.iter().chain(after).all(|&byte| byte == GUARD), "a guard byte was overwritten");
        contents
    }
}

/// Where the arrays of a fold lie.
#[derive(Clone, Debug)]
pub struct Placement {
    /// From the start of a cache line, for the output and then each input in turn.
    pub offsets: Vec<usize>,
    /// The input that is also the output, modulo the number of inputs.
    pub in_place: Option<usize>,
}

impl Placement {
    pub fn aligned() -> Self {
        Self { offsets: vec![0], in_place: None }
    }

    pub fn any() -> impl Strategy<Value = Self> {
        let offset = prop_oneof![Just(0), Just(16), 0..64usize];
        (prop::collection::vec(offset, 1..5), any::<Option<usize>>())
            .prop_map(|(offsets, in_place)| Self { offsets, in_place })
    }

    /// Calls `fold(inputs, output)` and returns the output. Panics if anything else has changed.
    pub fn run(&self, inputs: &[Vec<u8>], fold: impl FnOnce(&[*const u8], *mut u8)) -> Vec<u8> {
        let blank = vec![GUARD; inputs[0].len()];
        let originals = || [&blank].into_iter().chain(inputs);
        let mut arrays: Vec<_> = originals()
            .zip(self.offsets.iter().cycle())
            .map(|(array, &offset)| Guarded::new(array, offset))
            .collect();
        let pointers: Vec<_> = arrays.iter_mut().map(|array| array.pointer().cast_const()).collect();
        let output = self.in_place.map_or(0, |input| 1 + input % inputs.len());
        fold(&pointers[1..], pointers[output].cast_mut());
        for (position, (array, original)) in arrays.iter().zip(originals()).enumerate() {
            assert!(position == output || array.contents() == original, "an input was overwritten");
        }
        arrays[output].contents().to_vec()
    }
}

pub fn generator(seed: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::XorShift, &[seed.to_le_bytes(), (!seed).to_le_bytes()].concat())
}

/// `count` elements that are rich in ties and edge cases, with noise in their padding.
pub fn sample(scalar: Scalar, count: usize, rng: &mut TestRng) -> Vec<u8> {
    let part = oracle::part(scalar);
    let mut array = vec![0; count * scalar.size()];
    rng.fill_bytes(&mut array);
    for value in array.chunks_mut(if scalar.is_complex() { part.size() } else { scalar.size() }) {
        let noise = u128::from(rng.next_u64()) << 64 | u128::from(rng.next_u64());
        let bits = match rng.next_u32() {
            choice if part.is_float() => oracle::sample_float(part, choice, noise),
            choice if choice % 4 == 0 => (noise % 3).wrapping_sub(1),
            choice if choice % 4 == 1 => (1 << (8 * part.size() - 1)) - noise % 2,
            _ => noise,
        };
        value[..part.size()].copy_from_slice(&oracle::bytes(part, bits));
    }
    array
}
