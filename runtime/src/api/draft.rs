//! The buffer of an armed collective, while the program fills it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use unisono_core::{Call, Datatype, Element, Error, ErrorKind, MemoryKind, Result, Shape};

use crate::event::Event;

/// The buffer of an [armed](super::Persistent::arm) collective, or a part of it. The collective cannot fire until
/// all parts have been dropped. If a panic drops one, it fails instead.
#[must_use = "dropping it lets the collective fire"]
pub struct Draft<'a, T> {
    /// Not a reference, which would have to stay valid throughout the drop that fires the collective.
    items: *mut [T],
    release: Arc<Release>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a mutable borrow of the items.
unsafe impl<T: Send> Send for Draft<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Draft<'_, T> {}

/// Goes with the last part.
struct Release(Event);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.signal();
    }
}

impl<T> Draft<'_, T> {
    /// # Safety
    /// The items are valid while this is borrowed from, and nothing else uses them before `released` happens.
    pub(super) unsafe fn new(items: *mut [T], released: Event) -> Self {
        Self { items, release: Arc::new(Release(released)), borrow: PhantomData }
    }

    /// Cuts it into parts of `len` elements, and a shorter last one, which different threads may fill.
    ///
    /// # Panics
    /// If `len` is zero.
    pub fn into_chunks(mut self, len: usize) -> Vec<Self> {
        let release = Arc::clone(&self.release);
        self.chunks_mut(len)
            .map(|items| Self { items, release: Arc::clone(&release), borrow: PhantomData })
            .collect()
    }
}

/// The buffer that a call works in. Only a view that may be written can be that.
pub(super) fn buffer_of<T: Element>(call: &Call<'_>) -> Result<*mut [T]> {
    let data = &call.destination;
    match (data.datatype, data.shape, data.memory) {
        _ if !call.in_place => Err(Error::invalid(
            "only a broadcast, or a collective in place, lends its buffer while it is armed",
        )),
        (Datatype::Scalar(scalar), Shape::Count(len), MemoryKind::Host) if scalar == T::SCALAR => {
            Ok(std::ptr::slice_from_raw_parts_mut(data.base.cast(), len))
        }
        _ => {
            Err(Error::invalid(format_args!("its buffer is no plain array of {} in host memory", T::SCALAR)))
        }
    }
}

impl<T> Deref for Draft<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the promise made to `new`, and parts do not overlap.
        unsafe { &*self.items }
    }
}

impl<T> DerefMut for Draft<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { &mut *self.items }
    }
}

impl<T> Drop for Draft<'_, T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let error = Error::new(ErrorKind::Aborted, "the thread that was filling its buffer panicked");
            self.release.0.settle(Err(error));
        }
    }
}
