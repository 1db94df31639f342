//! Keeps a user's operation and its datatype alive while a collective needs them, though the program frees them.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use crate::abi::{Handle, SUCCESS};
use crate::boundary::{Detour, Served};
use crate::job::{Job, lock};
use crate::mpi;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Operation,
    /// A derived one.
    Datatype,
}

#[derive(Default)]
struct Use {
    leases: usize,
    /// MPICH gives out one handle several times, and each is freed.
    frees: usize,
}

static IN_USE: Mutex<BTreeMap<(Object, Handle), Use>> = Mutex::new(BTreeMap::new());

/// It may call MPI when it is dropped, so that happens on a thread of the program's.
pub struct Lease(Object, Handle);

impl Lease {
    pub fn new(object: Object, handle: Handle) -> Self {
        lock(&IN_USE).entry((object, handle)).or_default().leases += 1;
        Self(object, handle)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Self(object, handle), mut in_use) = (&*self, lock(&IN_USE));
        let used = in_use.get_mut(&(*object, *handle)).expect("`new` entered it");
        used.leases -= 1;
        if used.leases > 0 {
            return;
        }
        let frees = in_use.remove(&(*object, *handle)).map_or(0, |used| used.frees);
        drop(in_use);
        let free = if *object == Object::Operation { mpi::Op_free } else { mpi::Type_free };
        // SAFETY: the program has asked for it.
        (0..frees).for_each(|_| _ = unsafe { free(&mut { *handle }) });
    }
}

intercept! {
    ["Op_free"] (op: *mut c_void) |job| put_off(job, Object::Operation, op, job.abi.op_null);
    ["Type_free"] (datatype: *mut c_void) |job| put_off(job, Object::Datatype, datatype, job.abi.datatype_null);
}

/// # Safety
/// `place` is null or holds a handle.
unsafe fn put_off(job: &Job, object: Object, place: *mut c_void, null: Handle) -> Served {
    if place.is_null() {
        return Err(Detour::Pass);
    }
    // SAFETY: the caller's promise.
    unsafe {
        lock(&IN_USE).get_mut(&(object, job.abi.read(place, 0))).ok_or(Detour::Pass)?.frees += 1;
        job.abi.write(place, 0, null);
    }
    Ok(SUCCESS)
}
