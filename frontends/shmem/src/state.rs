//! What this PE has from its first `shmem_init` to its last `shmem_finalize`.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use unisono::raw::Courier;
use unisono::{Context, Error, Multi, Result, Team};

pub struct Pe {
    /// The default context.
    pub courier: Courier<Multi>,
    pub context: Context<Multi>,
    pub world: Team<Multi>,
    pub thread_level: c_int,
}

static PE: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());

/// The PE, for the length of the routine that asks.
#[inline(always)]
pub fn pe() -> Result<&'static Pe> {
    // SAFETY: it is null or came from `publish`, and no routine runs beside `withdraw`.
    unsafe { PE.load(Acquire).as_ref() }.ok_or_else(not_initialized)
}

#[cold]
#[inline(never)]
fn not_initialized() -> Error {
    Error::invalid("the library is not initialized; call it between shmem_init and shmem_finalize")
}

pub fn publish(pe: Pe) -> &'static Pe {
    let pe = Box::into_raw(Box::new(pe));
    PE.store(pe, Release);
    // SAFETY: it lives until `withdraw`.
    unsafe { &*pe }
}

/// # Safety
/// No reference to the PE is in use.
pub unsafe fn withdraw() -> Option<Box<Pe>> {
    let pe = PE.swap(ptr::null_mut(), AcqRel);
    // SAFETY: it came from `publish`, and by the caller's promise is ours alone.
    (!pe.is_null()).then(|| unsafe { Box::from_raw(pe) })
}
