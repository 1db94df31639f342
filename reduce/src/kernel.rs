//! The one reduction kernel: a tile of values stays in registers while all inputs are folded into it.
//!
//! # Safety
//! Every function here needs what a [`Kernel`] needs, for the elements that it is asked to fold.

use std::{hint::assert_unchecked, mem::MaybeUninit, ops::Range, ptr};

use crate::{
    CACHE_LINE,
    codegen::{keep_loop_as_written, prefetch, unrolled, with_const},
    format::Format,
    operation::Operation,
    target::Target,
};

/// An instance of [`reduce`]. It needs arguments as `Reduction` describes them, and a CPU that has
/// the instructions that it was compiled for.
pub type Kernel = unsafe fn(inputs: &[*const u8], output: *mut u8, count: usize, divisor: u32);

/// Up to this many elements go one by one. A vector load could not take its bytes from the narrower
/// stores that have just written them, and would wait until those reach the cache.
const FEW_ELEMENTS: usize = 4;
/// From this size on, stores that never straddle cache lines repay a separate pass over the head.
const WORTH_ALIGNING_BYTES: usize = 2048;
/// Vectors in a full tile: enough to hide the latency of arithmetic, few enough for 16 registers.
const TILE_VECTORS: usize = 4;
/// Hardware prefetchers lose track when one instruction reads many arrays in turn, so this many inputs
/// after the first each have their own.
const INPUTS_APART: usize = 7;
/// Smaller arrays fit the L1 cache together, where prefetches only compete with loads.
const WORTH_PREFETCHING_BYTES: usize = 16 << 10;
const PREFETCH_DISTANCE_BYTES: usize = 1024;
const NARROWEST_VECTOR_BYTES: usize = 16;

#[inline(always)]
pub unsafe fn reduce<T: Target, F: Format, O: Operation<F::Value>>(
    inputs: &[*const u8],
    output: *mut u8,
    count: usize,
    divisor: u32,
) {
    // SAFETY: each path covers the caller's `count` elements.
    unsafe {
        // The smallest allreduce of two ranks runs without a loop.
        if inputs.len() == 2 && count <= 2 {
            let fold = Fold::<F> { inputs, output: output.cast(), rest: 0..count, divisor };
            unrolled!(element in ..2, {
                if element < count {
                    fold.tile::<T, O, 1, 1, 1>(element);
                }
            });
        } else if O::COPIES_LONE_INPUT && inputs.len() == 1 {
            copy_lone_input(inputs[0], output, count * size_of::<F>());
        } else if const { !F::VECTORISES } || count <= FEW_ELEMENTS {
            Fold::<F> { inputs, output: output.cast(), rest: 0..count, divisor }.tiles::<T, O, 1, 1, 1>();
        } else if count < WORTH_ALIGNING_BYTES / size_of::<F>() {
            T::fold_vectors::<F, O>(inputs, output, 0..count, divisor);
        } else {
            fold_aligned::<T, F, O>(inputs, output, count, divisor);
        }
    }
}

/// Copies, unless the input is the output.
#[inline(never)]
pub unsafe fn copy_lone_input(input: *const u8, output: *mut u8, len: usize) {
    if !ptr::eq(input, output) {
        // SAFETY: an input that is not the output does not overlap it.
        unsafe { ptr::copy_nonoverlapping(input, output, len) }
    }
}

#[inline(never)]
unsafe fn fold_aligned<T: Target, F: Format, O: Operation<F::Value>>(
    inputs: &[*const u8],
    output: *mut u8,
    count: usize,
    divisor: u32,
) {
    let head = output.addr().wrapping_neg() % CACHE_LINE / size_of::<F>();
    // SAFETY: the head is shorter than a cache line, and the arrays are longer.
    unsafe {
        if head != 0 {
            T::fold_vectors::<F, O>(inputs, output, 0..head, divisor);
        }
        T::fold_vectors::<F, O>(inputs, output, head..count, divisor);
    }
}

/// Folds in ever smaller tiles, down to single elements. A lone input that is to be copied must not
/// get here.
#[inline(always)]
pub unsafe fn fold_vectors<T: Target, F: Format, O: Operation<F::Value>>(
    inputs: &[*const u8],
    output: *mut u8,
    range: Range<usize>,
    divisor: u32,
) {
    let mut fold = Fold::<F> { inputs, output: output.cast(), rest: range, divisor };
    // SAFETY: each step folds some of the elements that are left.
    unsafe {
        with_const!(const { T::VECTOR_BYTES / F::LANE_BYTES }, |LANES| {
            if inputs.len() <= 2 {
                fold.tiles::<T, O, LANES, TILE_VECTORS, 1>();
            }
            fold.tiles::<T, O, LANES, 1, INPUTS_APART>();
        });
        if const { T::VECTOR_BYTES > NARROWEST_VECTOR_BYTES } {
            with_const!(const { NARROWEST_VECTOR_BYTES / F::LANE_BYTES }, |LANES| fold
                .tiles::<T, O, LANES, 1, 1>());
        }
        fold.tiles::<T, O, 1, 1, 1>();
    }
}

/// A reduction in progress.
struct Fold<'a, F> {
    inputs: &'a [*const u8],
    output: *mut F,
    rest: Range<usize>,
    divisor: u32,
}

impl<F: Format> Fold<'_, F> {
    /// Folds as many whole tiles as are left.
    #[inline(always)]
    unsafe fn tiles<
        T: Target,
        O: Operation<F::Value>,
        const LANES: usize,
        const VECTORS: usize,
        const APART: usize,
    >(
        &mut self,
    ) {
        while self.rest.end - self.rest.start >= LANES * VECTORS {
            // SAFETY: a whole tile is left.
            unsafe { self.tile::<T, O, LANES, VECTORS, APART>(self.rest.start) };
            self.rest.start += LANES * VECTORS;
        }
    }

    /// Lines in another core's cache take longer to come than hardware prefetchers allow for. This never
    /// reaches past the array, where it would take lines away from a core that is writing them.
    #[inline(always)]
    fn prefetch<const LANES: usize, const VECTORS: usize>(&self, input: *const u8, start: usize) {
        if const { VECTORS == TILE_VECTORS } && self.rest.end >= WORTH_PREFETCHING_BYTES / size_of::<F>() {
            let ahead =
                (start + PREFETCH_DISTANCE_BYTES / size_of::<F>()).min(self.rest.end - LANES * VECTORS);
            for line in 0..(LANES * VECTORS * size_of::<F>()).div_ceil(CACHE_LINE) {
                prefetch(input.wrapping_add(ahead * size_of::<F>() + line * CACHE_LINE));
            }
        }
    }

    /// Reads the tile of every input before it writes, so the output may be any one of them.
    #[inline(always)]
    unsafe fn tile<
        T: Target,
        O: Operation<F::Value>,
        const LANES: usize,
        const VECTORS: usize,
        const APART: usize,
    >(
        &self,
        start: usize,
    ) {
        let mut tile = [[MaybeUninit::<F::Value>::uninit(); LANES]; VECTORS];
        // SAFETY: there is an input, and `reduce` has dealt with a lone one that can be copied. The tile
        // lies in every array, and the first input fills it.
        unsafe {
            let (first, others) = self.inputs.split_first().unwrap_unchecked();
            assert_unchecked(!(O::COPIES_LONE_INPUT && others.is_empty()));
            self.prefetch::<LANES, VECTORS>(*first, start);
            unrolled!(vector in ..VECTORS, {
                let (from, lanes) = (first.cast::<F>().add(start + vector * LANES), &mut tile[vector]);
                F::read_lanes::<T, LANES>(from, #[inline(always)] |lane, value| {
                    lanes[lane] = MaybeUninit::new(value);
                });
            });
            for group in others.chunks(APART) {
                unrolled!(turn in ..APART, {
                    let Some(input) = group.get(turn) else { break };
                    keep_loop_as_written();
                    self.prefetch::<LANES, VECTORS>(*input, start);
                    unrolled!(vector in ..VECTORS, {
                        let (from, lanes) = (input.cast::<F>().add(start + vector * LANES), &mut tile[vector]);
                        F::read_lanes::<T, LANES>(from, #[inline(always)] |lane, value| {
                            lanes[lane] = MaybeUninit::new(O::combine(lanes[lane].assume_init(), value));
                        });
                    });
                });
            }
            unrolled!(vector in ..VECTORS, {
                let (into, lanes) = (self.output.add(start + vector * LANES), &tile[vector]);
                F::write_lanes::<T, LANES>(into, #[inline(always)] |lane| {
                    O::finish(lanes[lane].assume_init(), self.divisor)
                });
            });
        }
    }
}
