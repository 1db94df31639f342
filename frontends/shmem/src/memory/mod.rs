//! Symmetric memory: the heaps, and the executable's static variables.

mod backing;
mod blocks;
mod pages;
mod segments;
mod size;
mod team_heaps;

use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, slice_from_raw_parts_mut, with_exposed_provenance_mut};

use unisono::raw::Target;
use unisono::{Error, Multi, Result, SymmetricHeap};

use self::backing::EXECUTABLE;
pub use self::blocks::*;
pub use self::team_heaps::*;
use crate::abi::SHMEMX_HEAP_DEFAULT;
use crate::handles::{Handle, Handles};
use crate::state::{self, Pe};
use crate::teams;

static HEAPS: Handles<SymmetricHeap<Multi>> = Handles::new("heap");

fn heap_of(handle: Handle) -> Result<&'static SymmetricHeap<Multi>> {
    // SAFETY: a program does not destroy a heap while it uses it.
    unsafe { HEAPS.get(handle, "heap") }
}

/// What must come before the runtime starts any thread.
pub fn prepare() {
    // If it fails, `open` tries again, and keeps the reason.
    backing::file().ok();
}

/// Makes the default heap, and the static variables symmetric.
pub fn open(pe: &Pe) -> Result<()> {
    let heap = size::default_heap(&pe.world)?;
    heap.keep_for_good();
    HEAPS.define(SHMEMX_HEAP_DEFAULT, heap);
    let file = backing::file().map_err(|cause| Error::system("share the program's static variables", cause));
    let pieces = EXECUTABLE.segments.iter().map(|segment| {
        let start = with_exposed_provenance_mut(segment.pages.start);
        (segment.offset, slice_from_raw_parts_mut(start, segment.pages.len()))
    });
    // SAFETY: the segments now map the file, and move again only before another initialization.
    unsafe { pe.context.share_statics(EXECUTABLE.fingerprint, pieces.collect(), file) }
}

/// Closes all heaps. All PEs have completed their operations.
pub fn close() -> Result<()> {
    let mut heaps = HEAPS.remove_all(|_| true);
    // Each waits for its team, so all PEs take them in one order.
    heaps.sort_by_key(SymmetricHeap::id);
    heaps.into_iter().map(SymmetricHeap::close).fold(Ok(()), Result::and)
}

/// Flushes all heaps, in the same order, and leaves them open.
pub fn flush_all() -> Result<()> {
    // SAFETY: a program does not destroy a heap while it exits.
    let mut heaps = unsafe { HEAPS.all() };
    heaps.sort_by_key(|heap| heap.id());
    heaps.into_iter().map(SymmetricHeap::flush).fold(Ok(()), Result::and)
}

pub fn ptr(dest: *const c_void, pe: c_int) -> Result<*mut c_void> {
    Ok(byte_at(dest, pe)?.and_then(|target| target.address()).map_or(null_mut(), <*mut u8>::cast))
}

pub fn team_ptr(team: Handle, dest: *const c_void, pe: c_int) -> Result<*mut c_void> {
    let world = &state::pe()?.world;
    let in_world = teams::members(team, "team")?.and_then(|team| team.translate(pe.cast_unsigned(), world));
    in_world.map_or(Ok(null_mut()), |pe| ptr(dest, pe.cast_signed()))
}

pub fn addr_accessible(addr: *const c_void, pe: c_int) -> Result<bool> {
    Ok(byte_at(addr, pe)?.is_some())
}

/// A query answers no for an address or a PE that a transfer would refuse.
fn byte_at(address: *const c_void, pe: c_int) -> Result<Option<Target<'static>>> {
    // SAFETY: a program does not destroy a heap while it uses it.
    Ok(unsafe { state::pe()?.courier.locate(pe.cast_unsigned(), address.cast(), 1) }.ok())
}
