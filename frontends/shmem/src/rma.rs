//! Put and get. They are inlined, so that within a node one is a few comparisons and a copy.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use unisono::Result;
use unisono::raw::Completion;

use crate::boundary::{bytes_of, require};
use crate::contexts::{courier, locate, rank_of};
use crate::handles::Handle;

#[inline(always)]
pub unsafe fn put<T>(
    ctx: Handle,
    dest: *mut T,
    source: *const T,
    nelems: usize,
    pe: c_int,
    completion: Completion,
) -> Result<()> {
    if nelems == 0 {
        return move_nothing(ctx, pe);
    }
    let (courier, len) = (courier(ctx)?, bytes_of::<T>(nelems, "nelems")?);
    let target = locate(courier, "dest", dest, len, pe)?;
    require(source, "source")?;
    // SAFETY: the caller's promise.
    unsafe { courier.put(&target, slice_from_raw_parts(source.cast(), len), completion) }
}

#[inline(always)]
pub unsafe fn get<T>(
    ctx: Handle,
    dest: *mut T,
    source: *const T,
    nelems: usize,
    pe: c_int,
    completion: Completion,
) -> Result<()> {
    if nelems == 0 {
        return move_nothing(ctx, pe);
    }
    let (courier, len) = (courier(ctx)?, bytes_of::<T>(nelems, "nelems")?);
    let target = locate(courier, "source", source, len, pe)?;
    require(dest, "dest")?;
    // SAFETY: the caller's promise.
    unsafe { courier.get(&target, slice_from_raw_parts_mut(dest.cast(), len), completion) }
}

/// With no elements, the pointers may be anything.
#[cold]
pub fn move_nothing(ctx: Handle, pe: c_int) -> Result<()> {
    rank_of(courier(ctx)?, "pe", pe).map(drop)
}

#[inline(always)]
pub unsafe fn p<T>(ctx: Handle, dest: *mut T, value: T, pe: c_int) -> Result<()> {
    // SAFETY: the value outlives the completion.
    unsafe { put(ctx, dest, &raw const value, 1, pe, Completion::Now) }
}

#[inline(always)]
pub unsafe fn g<T>(ctx: Handle, source: *const T, pe: c_int) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: the value outlives the completion, which fills it, and any bits are a C number.
    unsafe { get(ctx, value.as_mut_ptr(), source, 1, pe, Completion::Now).map(|()| value.assume_init()) }
}
