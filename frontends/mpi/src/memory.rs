//! `MPI_Alloc_mem`, from memory that the node's other ranks map.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use unisono::SharedBuffer;

use crate::abi::{Handle, SUCCESS};
use crate::boundary::{Detour, Served};
use crate::job::{Job, lock};
use crate::mpi::{self, ask};

/// A shorter buffer would never be lent.
const SHORTEST: usize = 32 << 10;
/// Each is a mapping, of which the kernel allows a process 65,530.
const MOST_BUFFERS: usize = 8192;

/// By address. They outlive the job, as MPI's own do.
static BUFFERS: Mutex<BTreeMap<usize, SharedBuffer<u8>>> = Mutex::new(BTreeMap::new());

intercept! {
    ["Alloc_mem"] (bytes: isize, info: Handle, base: *mut *mut u8) |job| allocate(job, bytes, job.abi.handle(info), base);
}

export! {
    ["Free_mem"] (base: *mut c_void) |pass| {
        let ours = lock(&BUFFERS).remove(&base.addr());
        ours.map_or_else(pass, |_| SUCCESS)
    };
}

/// Where a buffer lies is each rank's own affair, so whatever stands in the way leaves the call to MPI.
///
/// # Safety
/// MPI's rules.
unsafe fn allocate(job: &Job, bytes: isize, info: Handle, base: *mut *mut u8) -> Served {
    // SAFETY: the caller's promise.
    let has_no_hints =
        || info == job.abi.info_null || ask("", |keys| unsafe { mpi::Info_get_nkeys(info, keys) }) == Ok(0);
    let is_wanted = bytes >= SHORTEST as isize && !base.is_null() && has_no_hints();
    let mut buffers = lock(&BUFFERS);
    if !is_wanted || buffers.len() >= MOST_BUFFERS {
        return Err(Detour::Pass);
    }
    let mut buffer = job.context.allocate(bytes as usize).map_err(|_| Detour::Pass)?;
    // SAFETY: the caller's promise.
    unsafe { base.write(buffer.as_mut_ptr()) };
    buffers.insert(buffer.as_ptr().addr(), buffer);
    Ok(SUCCESS)
}
