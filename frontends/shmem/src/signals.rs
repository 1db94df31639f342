//! Signals, with a put or alone.

use std::ffi::c_int;
use std::ptr::null_mut;

use unisono::Result;
use unisono::raw::{Completion, Update};

use crate::abi::{SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET};
use crate::atomics::locate_word;
use crate::boundary::bad_argument;
use crate::contexts::courier;
use crate::handles::Handle;
use crate::rma;

#[allow(clippy::too_many_arguments, reason = "they are the specification's")]
#[inline(never)]
pub unsafe fn put<T>(
    ctx: Handle,
    dest: *mut T,
    source: *const T,
    nelems: usize,
    sig_addr: *mut u64,
    signal: u64,
    sig_op: c_int,
    pe: c_int,
    completion: Completion,
) -> Result<()> {
    let update = match sig_op {
        SHMEM_SIGNAL_SET => Update::Swap(signal),
        SHMEM_SIGNAL_ADD => Update::Add(signal),
        _ => return Err(bad_argument("sig_op", format_args!("{sig_op} is not a SHMEM_SIGNAL_ operation"))),
    };
    let courier = courier(ctx)?;
    let word = locate_word(courier, "sig_addr", sig_addr, pe)?;
    // SAFETY: the caller's promise, and the update fetches nothing.
    unsafe {
        rma::put(ctx, dest, source, nelems, pe, completion)?;
        courier.fence_to(&word)?;
        courier.update(&word, update, null_mut(), completion)
    }
}

#[inline(never)]
pub fn send(ctx: Handle, sig_addr: *mut u64, update: Update, pe: c_int) -> Result<()> {
    let courier = courier(ctx)?;
    let word = locate_word(courier, "sig_addr", sig_addr, pe)?;
    // SAFETY: it fetches nothing.
    unsafe { courier.update(&word, update, null_mut(), Completion::Now) }
}
