//! Registrations, and how long they last.

use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::budget::Charge;
use crate::process;

/// Memory that a back end has made reachable. Dropping it undoes that, on any thread.
pub trait Registration: Send + Sync {
    /// Where the first byte of the registered range appears in this process.
    fn address(&self) -> *const u8;

    /// False once it has stopped showing the owner's pages. The cache then registers the range again.
    fn is_intact(&self) -> bool {
        true
    }
}

pub(crate) struct Held<R> {
    range: Range<u64>,
    registration: ManuallyDrop<R>,
    generation: u64,
    _charge: Charge,
}

impl<R> Drop for Held<R> {
    fn drop(&mut self) {
        // A forked child shares its parent's devices, so it would undo the parent's registration.
        if self.generation == process::generation() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.registration) };
        }
    }
}

/// A registration in use. It lasts as long as this does, whatever the cache evicts.
pub struct Pinned<R>(Arc<Held<R>>);

impl<R: Registration + 'static> Pinned<R> {
    pub(crate) fn new(range: Range<u64>, registration: R, charge: Charge) -> Self {
        let (registration, generation) = (ManuallyDrop::new(registration), process::generation());
        Self(Arc::new(Held { range, registration, generation, _charge: charge }))
    }

    /// What was registered: the range that was asked for, or more.
    pub fn range(&self) -> Range<u64> {
        self.0.range.clone()
    }

    /// Where an address of the registered range appears in this process.
    pub fn translate(&self, address: u64) -> *const u8 {
        self.0.registration.address().wrapping_add((address - self.0.range.start) as usize)
    }

    pub(crate) fn to_kept(&self) -> Kept {
        Kept(self.0.clone())
    }
}

impl<R> Clone for Pinned<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> Deref for Pinned<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.0.registration
    }
}

/// The cache's own hold on a registration of any type.
pub(crate) struct Kept(Arc<dyn std::any::Any + Send + Sync>);

impl Kept {
    pub fn is_idle(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub fn pin<R: Registration + 'static>(&self) -> Option<Pinned<R>> {
        self.0.clone().downcast().ok().map(Pinned)
    }
}
