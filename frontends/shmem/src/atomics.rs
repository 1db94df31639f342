//! Atomics. The table says which update each routine makes.

use std::ffi::c_int;
use std::mem::{MaybeUninit, transmute_copy};
use std::ptr::null_mut;

use unisono::raw::{Completion, Courier, Target, Update};
use unisono::{Element, Error, Multi, Result};

use crate::boundary::{bad_argument, require};
use crate::contexts::{courier, locate};
use crate::handles::Handle;

/// An operand of 4 or 8 bytes, as an [`Update`] holds it.
#[inline(always)]
pub fn bits<T: Element>(value: T) -> u64 {
    // SAFETY: it is a number of the size that is read.
    unsafe {
        if size_of::<T>() == 4 { transmute_copy::<T, u32>(&value).into() } else { transmute_copy(&value) }
    }
}

#[inline(always)]
pub fn apply<T>(ctx: Handle, word: *const T, update: Update, pe: c_int) -> Result<()> {
    // SAFETY: it fetches nothing.
    unsafe { carry_out(ctx, word, update, pe, null_mut(), Completion::Now) }
}

#[inline(always)]
pub fn fetch<T: Element>(ctx: Handle, word: *const T, update: Update, pe: c_int) -> Result<T> {
    let mut old = MaybeUninit::uninit();
    // SAFETY: `old` outlives the completion, which fills it, and any bits are an element.
    unsafe { carry_out(ctx, word, update, pe, old.as_mut_ptr(), Completion::Now).map(|()| old.assume_init()) }
}

#[inline(always)]
pub unsafe fn fetch_later<T>(
    ctx: Handle,
    fetch: *mut T,
    word: *const T,
    update: Update,
    pe: c_int,
) -> Result<()> {
    require(fetch, "fetch")?;
    // SAFETY: the caller's promise.
    unsafe { carry_out(ctx, word, update, pe, fetch, Completion::ByQuiet) }
}

/// Hundreds of routines share it. A call costs little beside the processor's atomic.
///
/// # Safety
/// `old` is null, or valid until the completion.
#[inline(never)]
unsafe fn carry_out<T>(
    ctx: Handle,
    word: *const T,
    update: Update,
    pe: c_int,
    old: *mut T,
    completion: Completion,
) -> Result<()> {
    let (courier, name) = (courier(ctx)?, if matches!(update, Update::Fetch) { "source" } else { "dest" });
    // SAFETY: the caller's promise.
    unsafe { courier.update(&locate_word(courier, name, word, pe)?, update, old.cast(), completion) }
}

/// The word that `pe` has at a symmetric address, which is the argument `name`.
#[inline(always)]
pub fn locate_word<'a, T>(
    courier: &'a Courier<Multi>,
    name: &str,
    word: *const T,
    pe: c_int,
) -> Result<Target<'a>> {
    let target = locate(courier, name, word, size_of::<T>(), pe)?;
    require_aligned(word, name).map(|()| target)
}

#[inline(always)]
pub fn require_aligned<T>(word: *const T, name: &str) -> Result<()> {
    if word.is_aligned() { Ok(()) } else { Err(misaligned(word.cast(), align_of::<T>(), name)) }
}

#[cold]
#[inline(never)]
fn misaligned(word: *const (), alignment: usize, name: &str) -> Error {
    bad_argument(
        name,
        format_args!("{word:p} is not aligned to {alignment} bytes, as an atomic access must be"),
    )
}
