use std::slice;

use proptest::prelude::*;
use unisono_core::{Error, ErrorKind, Result, Scalar, UserOp};
use unisono_reduce::{Spare, fold_user};

use crate::{
    arrays::{Placement, generator, sample},
    seeded,
};

/// Neither commutative nor associative, so only a left fold in order gives the right answer.
fn mix(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left.wrapping_mul(3).wrapping_add(*right)).collect()
}

/// Applies [`mix`], and checks what [`UserOp::combine`] is promised.
#[derive(Clone, Copy, Debug)]
struct Demanding {
    size: usize,
    alignment: usize,
}

impl UserOp for Demanding {
    fn is_commutative(&self) -> bool {
        false
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) -> Result<()> {
        let len = count * self.size;
        assert!([left, right, out].iter().all(|array| array.addr() % self.alignment == 0), "misaligned");
        assert!([left, right].iter().all(|input| input.addr().abs_diff(out.addr()) >= len), "overlapping");
        // SAFETY: each array holds `count` elements.
        unsafe {
            out.copy_from(
                mix(slice::from_raw_parts(left, len), slice::from_raw_parts(right, len)).as_ptr(),
                len,
            )
        };
        Ok(())
    }
}

struct Failing;

impl UserOp for Failing {
    fn is_commutative(&self) -> bool {
        true
    }

    unsafe fn combine(&self, _: *const u8, _: *const u8, _: *mut u8, _: usize) -> Result<()> {
        Err(Error::new(ErrorKind::Callback, "refused"))
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_user_op_is_folded_from_the_left_on_the_arrays_it_was_promised(
        seed: u64,
        (size, alignment) in prop::sample::select(&[(1, 1), (3, 1), (12, 4), (16, 16), (96, 32), (256, 64), (20_000, 32)]),
        inputs in 1..7usize,
        bytes in prop_oneof![0..300usize, 0..70_000usize],
        placement in Placement::any(),
    ) {
        let (count, mut rng) = (bytes / size, generator(seed));
        let inputs = vec![vec![0; count * size]; inputs].into_iter().map(|mut input| {
            rng.fill_bytes(&mut input);
            input
        });
        let inputs: Vec<_> = inputs.collect();
        let result = placement.run(&inputs, |inputs, output| {
            let op = Demanding { size, alignment };
            // SAFETY: every array holds `count` elements.
            unsafe { fold_user(&op, size, inputs, output, count, &mut Spare::default()) }.unwrap();
        });
        prop_assert!(Some(result) == inputs.into_iter().reduce(|left, right| mix(&left, &right)));
    }
}

#[test]
fn the_error_of_a_user_op_is_returned() {
    let (input, mut output) = (sample(Scalar::U8, 8, &mut generator(0)), [0; 8]);
    // SAFETY: every array holds 8 bytes.
    let result = unsafe {
        fold_user(&Failing, 1, &[input.as_ptr(); 2], output.as_mut_ptr(), 8, &mut Spare::default())
    };
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Callback);
}

#[test]
fn spare_memory_is_aligned_and_stays_put_until_it_must_grow() {
    let mut spare = Spare::default();
    for bytes in [0, 1, 65, 1 << 20] {
        let memory = spare.reserve(bytes);
        assert_eq!(memory.addr() % 64, 0);
        // SAFETY: that many bytes were reserved.
        unsafe { memory.write_bytes(1, bytes) };
        assert_eq!([spare.reserve(bytes / 2), spare.reserve(bytes)], [memory; 2]);
    }
}
