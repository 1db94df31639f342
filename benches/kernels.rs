//! The bytes a second that reduction kernels read and write, as a share of what `memcpy` does.
//!
//! Both go through the same memory: for a kernel with `n` inputs and an output, `memcpy` copies
//! one half of those `n + 1` buffers to the other, so that neither fits a cache that the other does not.

mod timing;

use std::hint::black_box;

use timing::{median, time};
use unisono_core::{Compute, Op, Reduction, Scalar};
use unisono_reduce::{HostCompute, Isa, Spare};

const CASES: [(Scalar, Op); 8] = [
    (Scalar::F32, Op::Sum),
    (Scalar::F64, Op::Sum),
    (Scalar::F32, Op::Max),
    (Scalar::Bf16, Op::Sum),
    (Scalar::F16, Op::Sum),
    (Scalar::I32, Op::Sum),
    (Scalar::I64, Op::Min),
    (Scalar::U8, Op::BitXor),
];
const BUFFER_MIB: [usize; 3] = [4, 16, 64];
const INPUTS: [usize; 3] = [2, 4, 8];
const TURNS: usize = 9;

fn share(
    mut compute: HostCompute,
    (scalar, op): (Scalar, Op),
    memory: *mut u8,
    bytes: usize,
    inputs: usize,
) -> f64 {
    let inputs: Vec<_> = (1..=inputs).map(|index| memory.wrapping_add(index * bytes).cast_const()).collect();
    let reduction =
        Reduction { scalar, op, inputs: &inputs, output: memory, count: bytes / scalar.size(), divisor: 1 };
    let half = (inputs.len() + 1) * bytes / 2;
    // SAFETY: the memory holds the output and all inputs, side by side. The copy goes towards the output,
    // and so leaves the inputs' values as they were.
    let (mut copy, mut reduce) = unsafe {
        (
            || black_box(memory).copy_from_nonoverlapping(memory.add(half), half),
            || compute.reduce(black_box(reduction)),
        )
    };
    let calls = ((64 << 20) / half).max(1) as u32;
    median((0..TURNS).map(|_| {
        copy();
        let copying = time(calls, &mut copy);
        reduce();
        copying / time(calls, &mut reduce)
    }))
}

fn main() {
    let (mut spare, len) = (Spare::default(), (BUFFER_MIB[2] << 20) * (INPUTS[2] + 1));
    let memory = spare.reserve(len);
    // SAFETY: the memory was just reserved. The byte makes a normal number in every float type.
    unsafe { memory.write_bytes(0x3c, len) };
    for isa in Isa::available().into_iter().filter(|&isa| isa != Isa::Baseline) {
        let compute = HostCompute::with_isa(isa).expect("it is available");
        print!("\n{:>7} MiB x inputs", isa.to_string());
        let shapes = || BUFFER_MIB.into_iter().flat_map(|mib| INPUTS.map(|inputs| (mib, inputs)));
        shapes().for_each(|(mib, inputs)| print!("{:>7}", format!("{mib}x{inputs}")));
        for case in CASES {
            print!("\n{:>20}", format!("{} {}", case.0, case.1));
            shapes().for_each(|(mib, inputs)| {
                print!("{:6.0}%", 100.0 * share(compute, case, memory, mib << 20, inputs))
            });
        }
        println!();
    }
}
