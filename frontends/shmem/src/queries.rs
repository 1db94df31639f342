//! What a program may ask about the library and the job.

use std::ffi::{c_char, c_int};

use unisono::Result;

use crate::abi::{SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION, SHMEM_THREAD_SINGLE, SHMEM_VENDOR_STRING};
use crate::boundary::{give, require};
use crate::state;

pub fn my_pe() -> Result<c_int> {
    Ok(state::pe()?.world.rank().cast_signed())
}

pub fn n_pes() -> Result<c_int> {
    Ok(state::pe()?.world.size().cast_signed())
}

pub fn pe_accessible(pe: c_int) -> Result<bool> {
    Ok((0..n_pes()?).contains(&pe))
}

pub unsafe fn initialized(initialized: *mut c_int) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { give(initialized, "initialized", state::pe().is_ok().into()) }
}

/// It may be asked at any time.
pub unsafe fn thread_level(provided: *mut c_int) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { give(provided, "provided", state::pe().map_or(SHMEM_THREAD_SINGLE, |pe| pe.thread_level)) }
}

pub unsafe fn version(major: *mut c_int, minor: *mut c_int) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { give(major, "major", SHMEM_MAJOR_VERSION).and(give(minor, "minor", SHMEM_MINOR_VERSION)) }
}

pub unsafe fn name(name: *mut c_char) -> Result<()> {
    require(name, "name")?;
    // SAFETY: the caller has room for SHMEM_MAX_NAME_LEN characters.
    unsafe { name.copy_from(SHMEM_VENDOR_STRING.as_ptr(), SHMEM_VENDOR_STRING.count_bytes() + 1) };
    Ok(())
}
