//! Heaps that belong to a team: `shmemx_heap_*`, but for allocation.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use unisono::settings::LogLevel;
use unisono::{ErrorKind, Medium, Result};

use super::{HEAPS, heap_of};
use crate::boundary::{About, bad_argument, give, require};
use crate::handles::Handle;
use crate::{state, teams};

pub unsafe fn create(team: Handle, size: usize, heap: *mut Handle) -> Result<c_int> {
    // SAFETY: the caller's promise.
    unsafe { make("shmemx_heap_create", team, size, Medium::Host, heap) }
}

pub unsafe fn create_gpu(team: Handle, size: usize, device: c_int, heap: *mut Handle) -> Result<c_int> {
    let number =
        device.try_into().map_err(|_| bad_argument("device", format_args!("{device} is negative")))?;
    // SAFETY: the caller's promise.
    unsafe { make("shmemx_heap_create_gpu", team, size, Medium::Gpu(number), heap) }
}

pub unsafe fn open_files(team: Handle, size: usize, path: *const c_char, heap: *mut Handle) -> Result<c_int> {
    require(path, "path")?;
    // SAFETY: the caller's promise.
    unsafe {
        let pattern = Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
        make("shmemx_heap_open", team, size, Medium::File(pattern), heap)
    }
}

/// A refusal that all members share leaves the team unharmed, so the program hears of it and may go on.
unsafe fn make(
    routine: &str,
    team: Handle,
    size: usize,
    medium: Medium<'_>,
    heap: *mut Handle,
) -> Result<c_int> {
    let pe = state::pe()?;
    // SAFETY: the caller's promise.
    unsafe { give(heap, "heap", Handle::INVALID) }?;
    if team == Handle::INVALID {
        return Ok(1);
    }
    match teams::for_point_to_point(team)?.heap(size, medium) {
        Ok(made) => {
            let handle = HEAPS.insert(made).ok_or_else(|| bad_argument("heap", "too many heaps are open"))?;
            // SAFETY: the caller's promise.
            unsafe { give(heap, "heap", handle) }.map(|()| 0)
        }
        Err(error) if matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::System) => {
            let words = format_args!("PE {}: {routine}: {error}", pe.world.rank());
            unisono::log(pe.context.settings().log, LogLevel::Warn, words);
            Ok(1)
        }
        Err(error) => Err(error),
    }
}

pub fn destroy(heap: Handle) -> Result<()> {
    state::pe()?.courier.quiet()?;
    match heap {
        Handle::INVALID => Ok(()),
        _ if heap.is_predefined() => Err(bad_argument("heap", "the default heap cannot be destroyed")),
        _ => HEAPS.remove(heap, "heap")?.close(),
    }
}

pub fn flush(heap: Handle) -> Result<()> {
    state::pe()?.courier.quiet()?;
    heap_of(heap)?.flush()
}

pub fn base(heap: Handle) -> Result<*mut c_void> {
    Ok(heap_of(heap)?.memory().cast())
}

pub fn capacity(heap: Handle) -> Result<usize> {
    Ok(heap_of(heap)?.memory().len())
}

pub unsafe fn set_name(heap: Handle, ptr: *const c_void, name: *const c_char) -> Result<()> {
    // SAFETY: the caller's promise.
    heap_of(heap)?.name_block(ptr.cast(), unsafe { text(name) }?).about("ptr or name")
}

pub unsafe fn find(heap: Handle, name: *const c_char, size: *mut usize) -> Result<*mut c_void> {
    // SAFETY: the caller's promise.
    let (block, size) = unsafe { (heap_of(heap)?.find_block(text(name)?), size.as_mut()) };
    size.into_iter().for_each(|size| *size = block.map_or(0, |block| block.len()));
    Ok(block.map_or(null_mut(), |block| block.as_ptr().cast()))
}

unsafe fn text<'a>(name: *const c_char) -> Result<&'a str> {
    require(name, "name")?;
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(name) }.to_str().map_err(|_| bad_argument("name", "it is not UTF-8"))
}
