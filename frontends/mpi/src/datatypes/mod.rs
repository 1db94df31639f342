//! What is known of each datatype. The library packs them all itself, so that it can on any thread, and from a GPU.

mod arrays;
mod derived;
mod predefined;

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use unisono::{Layout, Result, Segment};

use crate::abi::{Abi, Code, Handle, SUCCESS};
use crate::boundary::guard;
use crate::job::{Job, lock};
use crate::mpi::{self, ask, check};
pub use derived::block;
pub use predefined::Basic;

const ACTION: &str = "read a datatype";
const QUICK: usize = 128;

pub struct Description {
    /// It names no scalar.
    pub layout: Arc<Layout>,
    /// MPI's lower bound.
    pub lower: isize,
    /// What all its entries are, if they are alike and predefined operations apply to them.
    pub basic: Option<Basic>,
    pub is_derived: bool,
}

impl Description {
    /// Where an element lies, if a buffer of them has no gap.
    pub fn dense(&self) -> Option<Segment> {
        self.layout.as_run().filter(|run| run.len == 0 || run.len as isize == self.layout.extent())
    }
}

pub struct Datatypes {
    /// Predefined types that are one scalar: the handle, and in the lowest byte its [number](Basic::number).
    quick: [AtomicUsize; QUICK],
    known: Mutex<FxHashMap<Handle, Arc<Description>>>,
    /// Of an attribute by which MPI tells us that a derived type is gone. Its value is the handle.
    key: c_int,
}

/// Spreads handles over a table whose length is a power of two.
#[inline(always)]
pub fn slot_of(handle: Handle, slots: usize) -> usize {
    handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - slots.ilog2())
}

impl Datatypes {
    /// # Safety
    /// MPI is initialised while this lives.
    pub unsafe fn new() -> Result<Self> {
        // SAFETY: the caller's promise.
        let key = ask(ACTION, |key| unsafe {
            mpi::Type_create_keyval(mpi::copy_nothing, forget, key, null_mut())
        })?;
        Ok(Self { quick: [const { AtomicUsize::new(usize::MAX) }; QUICK], known: Mutex::default(), key })
    }

    /// What a predefined type without gaps is, if it has been described lately.
    #[inline(always)]
    pub fn quickly(&self, datatype: Handle) -> Option<Basic> {
        let entry = self.quick[slot_of(datatype, QUICK)].load(Relaxed);
        Basic::from_number(entry as u8).filter(|_| entry >> 8 == datatype)
    }

    /// # Safety
    /// The datatype is live.
    pub unsafe fn describe(&self, abi: &Abi, datatype: Handle) -> Result<Arc<Description>> {
        let known = lock(&self.known).get(&datatype).cloned();
        // SAFETY: the caller's promise.
        let description = known.map_or_else(|| unsafe { self.learn(abi, datatype) }, Ok)?;
        if let Some(basic) =
            description.basic.filter(|_| !description.is_derived && description.dense().is_some())
        {
            self.quick[slot_of(datatype, QUICK)].store(datatype << 8 | usize::from(basic.number()), Relaxed);
        }
        Ok(description)
    }

    /// # Safety
    /// As for [`Datatypes::describe`].
    unsafe fn learn(&self, abi: &Abi, datatype: Handle) -> Result<Arc<Description>> {
        let (mut lower, mut extent) = (0, 0);
        // SAFETY: the caller's promise.
        unsafe {
            check(mpi::Type_get_extent_x(datatype, &mut lower, &mut extent), ACTION)?;
            let size = ask(ACTION, |size| mpi::Type_size_x(datatype, size))? as usize;
            let recipe = derived::Recipe::of(self, abi, datatype)?;
            let (layout, basic) = match &recipe {
                Some(recipe) => (recipe.layout(abi, size, extent)?, recipe.basic()),
                None => (predefined::layout(abi, datatype, size, extent)?, Basic::of(datatype, size)?),
            };
            if recipe.is_some() {
                check(mpi::Type_set_attr(datatype, self.key, without_provenance_mut(datatype)), ACTION)?;
            }
            let description =
                Description { layout: Arc::new(layout), lower, basic, is_derived: recipe.is_some() };
            Ok(Arc::clone(lock(&self.known).entry(datatype).insert_entry(Arc::new(description)).get()))
        }
    }
}

unsafe extern "C" fn forget(_: Handle, _: c_int, datatype: *mut c_void, _: *mut c_void) -> Code {
    Job::get().inspect(|job| guard(|| drop(lock(&job.datatypes.known).remove(&datatype.addr()))));
    SUCCESS
}

intercept! {
    // A predefined type is known by its name, so it is looked at while it has that.
    ["Type_set_name"] (datatype: Handle, name: *const c_char) |job| {
        let datatype = job.abi.handle(datatype);
        if datatype != job.abi.datatype_null && derived::Envelope::of(datatype).is_ok_and(|it| it.is_predefined(&job.abi)) {
            job.datatypes.describe(&job.abi, datatype).ok();
        }
        Err(Detour::Pass)
    };
}
