//! Allocation. Each call on a heap waits for all its members, which with a quiet before it is the barrier that the
//! specification asks for.

use std::ffi::{c_long, c_void};
use std::ptr::{NonNull, null_mut};

use unisono::{Multi, Result, SymmetricHeap};

use super::{heap_of, size};
use crate::abi::SHMEMX_HEAP_DEFAULT;
use crate::boundary::{About, bad_argument};
use crate::handles::Handle;
use crate::state;

const ANY_TYPE: usize = align_of::<libc::max_align_t>();

pub fn malloc(heap: Handle, size: usize) -> Result<*mut c_void> {
    align(heap, ANY_TYPE, size)
}

/// Every block suits atomics and signals.
pub fn malloc_with_hints(size: usize, _hints: c_long) -> Result<*mut c_void> {
    malloc(SHMEMX_HEAP_DEFAULT, size)
}

pub fn calloc(heap: Handle, count: usize, size: usize) -> Result<*mut c_void> {
    let bytes = count.saturating_mul(size);
    obtain(heap, bytes, |heap| heap.allocate_zeroed(bytes, ANY_TYPE).about("count or size"))
}

pub fn align(heap: Handle, alignment: usize, size: usize) -> Result<*mut c_void> {
    obtain(heap, size, |heap| match alignment.is_power_of_two() {
        true => heap.allocate_block(size, alignment).about("size"),
        false => Err(bad_argument("alignment", format_args!("{alignment} is not a power of two"))),
    })
}

pub fn realloc(heap: Handle, ptr: *mut c_void, size: usize) -> Result<*mut c_void> {
    match size {
        _ if ptr.is_null() => malloc(heap, size),
        0 => free(heap, ptr).map(|()| null_mut()),
        _ => obtain(heap, size, |heap| heap.resize_block(ptr.cast(), size).about("ptr")),
    }
}

pub fn free(heap: Handle, ptr: *mut c_void) -> Result<()> {
    let heap = heap_of(heap)?;
    if ptr.is_null() {
        return Ok(());
    }
    state::pe()?.courier.quiet()?;
    heap.free_block(ptr.cast()).about("ptr")
}

fn obtain(
    handle: Handle,
    bytes: usize,
    ask: impl FnOnce(&SymmetricHeap<Multi>) -> Result<Option<NonNull<u8>>>,
) -> Result<*mut c_void> {
    let (pe, heap) = (state::pe()?, heap_of(handle)?);
    if bytes == 0 {
        return Ok(null_mut());
    }
    pe.courier.quiet()?;
    let block = ask(heap)?;
    if block.is_none() && handle == SHMEMX_HEAP_DEFAULT {
        size::warn_of_no_room(pe, bytes, heap.memory().len());
    }
    Ok(block.map_or(null_mut(), |block| block.as_ptr().cast()))
}
