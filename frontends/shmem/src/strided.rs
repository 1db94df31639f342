//! Strided put and get.

use std::ffi::c_int;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use unisono::Result;
use unisono::raw::Completion::ByQuiet;
use unisono::raw::Target;

use crate::boundary::{bad_argument, bytes_of, require};
use crate::contexts::{courier, locate};
use crate::handles::Handle;
use crate::rma::move_nothing;

/// `count` blocks of `block` elements, which start `dst` elements apart in `dest` and `sst` in `source`.
pub struct Strides {
    dst: isize,
    sst: isize,
    block: usize,
    count: usize,
    /// The argument that `count` is.
    counter: &'static str,
}

/// `dest` or `source`, and its stride, with the names of those arguments.
struct Array<T> {
    name: &'static str,
    address: *const T,
    stride_name: &'static str,
    stride: isize,
}

/// The blocks in one array, in bytes.
#[derive(Clone, Copy)]
struct Side {
    step: usize,
    /// From the first block's start to the last one's end.
    span: usize,
}

impl Strides {
    pub fn of_elements(dst: isize, sst: isize, nelems: usize) -> Self {
        Self { dst, sst, block: 1, count: nelems, counter: "nelems" }
    }

    pub fn of_blocks(dst: isize, sst: isize, bsize: usize, nblocks: usize) -> Self {
        Self { dst, sst, block: bsize, count: nblocks, counter: "nblocks" }
    }

    fn arrays<T>(&self, dest: *const T, source: *const T) -> [Array<T>; 2] {
        [
            Array { name: "dest", address: dest, stride_name: "dst", stride: self.dst },
            Array { name: "source", address: source, stride_name: "sst", stride: self.sst },
        ]
    }

    fn side<T>(&self, array: &Array<T>) -> Result<Side> {
        let (name, stride, element) = (array.stride_name, array.stride, size_of::<T>());
        let Self { block, count, counter, .. } = *self;
        let elements = usize::try_from(stride).ok().filter(|&stride| stride >= block);
        let elements = elements.ok_or_else(|| {
            bad_argument(name, format_args!("it is {stride}, and must be at least {block}"))
        })?;
        let measure = || {
            let step = if count == 1 { block } else { elements }.checked_mul(element)?;
            let span = step.checked_mul(count - 1)?.checked_add(block * element)?;
            isize::try_from(span).is_ok().then_some(Side { step, span })
        };
        measure().ok_or_else(|| {
            bad_argument(counter, format_args!("{count} strides of {name} = {stride} overflow an address"))
        })
    }
}

#[inline(never)]
pub unsafe fn put<T>(ctx: Handle, dest: *mut T, source: *const T, strides: Strides, pe: c_int) -> Result<()> {
    let (courier, [symmetric, local]) = (courier(ctx)?, strides.arrays(dest, source));
    transfer(ctx, symmetric, local, &strides, pe, |target, offset, len| {
        // SAFETY: the caller's promise, and the transfer completes before it returns.
        unsafe { courier.put(target, slice_from_raw_parts(source.byte_add(offset).cast(), len), ByQuiet) }
    })
}

#[inline(never)]
pub unsafe fn get<T>(ctx: Handle, dest: *mut T, source: *const T, strides: Strides, pe: c_int) -> Result<()> {
    let (courier, [local, symmetric]) = (courier(ctx)?, strides.arrays(dest, source));
    transfer(ctx, symmetric, local, &strides, pe, |target, offset, len| {
        // SAFETY: as in `put`.
        unsafe { courier.get(target, slice_from_raw_parts_mut(dest.byte_add(offset).cast(), len), ByQuiet) }
    })
}

/// Calls `start` with each block's target, local offset and length, and waits once for them all.
#[inline(always)]
fn transfer<T>(
    ctx: Handle,
    symmetric: Array<T>,
    local: Array<T>,
    strides: &Strides,
    pe: c_int,
    start: impl Fn(&Target<'_>, usize, usize) -> Result<()>,
) -> Result<()> {
    if strides.count == 0 || strides.block == 0 {
        return move_nothing(ctx, pe);
    }
    let (courier, block) = (courier(ctx)?, bytes_of::<T>(strides.block, "bsize")?);
    let (there, here) = (strides.side(&symmetric)?, strides.side(&local)?);
    let whole = locate(courier, symmetric.name, symmetric.address, there.span, pe)?;
    require(local.address, local.name)?;
    let mut blocks = (0..strides.count).map(|index| (index * there.step, index * here.step));
    if there.step == block && here.step == block {
        start(&whole, 0, there.span)?;
    } else if strides.block == 1 {
        // With a constant length, each copy is one load and one store.
        blocks.try_for_each(|(far, near)| start(&whole.slice(far, size_of::<T>()), near, size_of::<T>()))?;
    } else {
        blocks.try_for_each(|(far, near)| start(&whole.slice(far, block), near, block))?;
    }
    if whole.address().is_some() { Ok(()) } else { courier.quiet_to(pe.cast_unsigned()) }
}
