//! Which instance of the kernel serves each type and operation.

use unisono_core::{Complex, Located, LongDouble, Op, Scalar, f16};

use crate::{
    Isa,
    format::Format,
    half::PairedBf16,
    kernel::Kernel,
    number::{Float, Integer, Ordered},
    operation::{And, Avg, Logical, Max, MaxLoc, Min, MinLoc, Or, Prod, Sum, Xor},
    target::{self, Baseline, Target},
};

/// The kernels of one instruction set.
pub struct Table {
    pub isa: Isa,
    kernels: [[Kernel; Op::ALL.len()]; Scalar::ALL.len()],
}

impl Table {
    pub fn of(isa: Isa) -> &'static Self {
        match isa {
            Isa::Baseline => &const { Self::new::<Baseline>(Isa::Baseline) },
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => &const { Self::new::<target::Avx2>(Isa::Avx2) },
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => &const { Self::new::<target::Avx512>(Isa::Avx512) },
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => &const { Self::new::<target::Neon>(Isa::Neon) },
        }
    }

    #[inline]
    pub fn kernel(&self, scalar: Scalar, op: Op) -> Kernel {
        self.kernels[scalar as usize][op as usize]
    }

    const fn new<T: Target>(isa: Isa) -> Self {
        let mut kernels = [[undefined as Kernel; Op::ALL.len()]; Scalar::ALL.len()];
        let mut cell = 0;
        while cell < Scalar::ALL.len() * Op::ALL.len() {
            let (scalar, op) = (Scalar::ALL[cell / Op::ALL.len()], Op::ALL[cell % Op::ALL.len()]);
            if op.applies_to(scalar) {
                kernels[scalar as usize][op as usize] = choose::<T>(scalar, op);
            }
            cell += 1;
        }
        Self { isa, kernels }
    }
}

fn undefined(_: &[*const u8], _: *mut u8, _: usize, _: u32) {
    panic!("the operation does not apply to the type");
}

/// Types that gain nothing from vectors share the baseline's kernels.
const fn choose<T: Target>(scalar: Scalar, op: Op) -> Kernel {
    match scalar {
        Scalar::I8 => signed::<T, i8, u8>(op),
        Scalar::I16 => signed::<T, i16, u16>(op),
        Scalar::I32 => signed::<T, i32, u32>(op),
        Scalar::I64 => signed::<T, i64, u64>(op),
        Scalar::I128 => signed::<Baseline, i128, u128>(op),
        Scalar::U8 => unsigned::<T, u8>(op),
        Scalar::U16 => unsigned::<T, u16>(op),
        Scalar::U32 => unsigned::<T, u32>(op),
        Scalar::U64 => unsigned::<T, u64>(op),
        Scalar::U128 => unsigned::<Baseline, u128>(op),
        Scalar::F16 => float::<T, f16>(op),
        Scalar::Bf16 => float::<T, PairedBf16>(op),
        Scalar::F32 => float::<T, f32>(op),
        Scalar::F64 => float::<T, f64>(op),
        Scalar::LongDouble => float::<Baseline, LongDouble>(op),
        Scalar::ComplexF32 => complex::<T, f32>(op),
        Scalar::ComplexF64 => complex::<T, f64>(op),
        Scalar::ComplexLongDouble => complex::<Baseline, LongDouble>(op),
        Scalar::LocatedI16 => located::<i16>(op),
        Scalar::LocatedI32 => located::<i32>(op),
        Scalar::LocatedI64 => located::<i64>(op),
        Scalar::LocatedF32 => located::<f32>(op),
        Scalar::LocatedF64 => located::<f64>(op),
        Scalar::LocatedLongDouble => located::<LongDouble>(op),
    }
}

/// In two's complement only comparisons depend on the sign.
const fn signed<T: Target, F: Format<Value: Ordered>, Unsigned: Format<Value: Integer>>(op: Op) -> Kernel {
    match op {
        Op::Min | Op::Max => extreme::<T, F>(op),
        _ => unsigned::<T, Unsigned>(op),
    }
}

const fn unsigned<T: Target, F: Format<Value: Integer>>(op: Op) -> Kernel {
    match op {
        Op::Sum => T::reduce::<F, Sum>,
        Op::Prod => T::reduce::<F, Prod>,
        Op::LogicalAnd => T::reduce::<F, Logical<And>>,
        Op::LogicalOr => T::reduce::<F, Logical<Or>>,
        Op::LogicalXor => T::reduce::<F, Logical<Xor>>,
        Op::BitAnd => T::reduce::<F, And>,
        Op::BitOr => T::reduce::<F, Or>,
        Op::BitXor => T::reduce::<F, Xor>,
        _ => extreme::<T, F>(op),
    }
}

const fn float<T: Target, F: Format<Value: Float>>(op: Op) -> Kernel {
    match op {
        Op::Sum => T::reduce::<F, Sum>,
        Op::Prod => T::reduce::<F, Prod>,
        Op::Avg => average::<T, F>,
        _ => extreme::<T, F>(op),
    }
}

const fn extreme<T: Target, F: Format<Value: Ordered>>(op: Op) -> Kernel {
    match op {
        Op::Min => T::reduce::<F, Min>,
        Op::Max => T::reduce::<F, Max>,
        _ => unreachable!(),
    }
}

/// Sums and averages treat the real and imaginary parts alike, as twice as many floats.
const fn complex<T: Target, F: Format<Value: Float>>(op: Op) -> Kernel {
    match op {
        // SAFETY: `count` complex numbers are `2 * count` floats; the rest is `Kernel`'s contract.
        Op::Sum => |inputs, output, count, _| unsafe { T::reduce::<F, Sum>(inputs, output, 2 * count, 1) },
        // SAFETY: as for the sum.
        Op::Avg => |inputs, output, count, by| unsafe { average::<T, F>(inputs, output, 2 * count, by) },
        Op::Prod => T::reduce::<Complex<F>, Prod>,
        _ => unreachable!(),
    }
}

const fn located<F: Format<Value: Ordered>>(op: Op) -> Kernel {
    match op {
        Op::MinLoc => Baseline::reduce::<Located<F>, MinLoc>,
        Op::MaxLoc => Baseline::reduce::<Located<F>, MaxLoc>,
        _ => unreachable!(),
    }
}

/// Partial results have a divisor of 1, and are spared the slow division.
unsafe fn average<T: Target, F: Format<Value: Float>>(
    inputs: &[*const u8],
    output: *mut u8,
    count: usize,
    divisor: u32,
) {
    let kernel: Kernel = if divisor == 1 { T::reduce::<F, Sum> } else { T::reduce::<F, Avg> };
    // SAFETY: this function has the contract of a `Kernel`.
    unsafe { kernel(inputs, output, count, divisor) }
}
