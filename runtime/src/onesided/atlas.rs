//! Finds the symmetric memory that an address lies in.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use unisono_core::{Error, MemoryKind, Result};

use super::Exposure;

/// A context's symmetric memory: that in which one address names the same offset on every member.
#[derive(Default)]
pub struct Atlas {
    /// These are found without a lock.
    for_good: [OnceLock<Arc<Exposure>>; 2],
    others: RwLock<Vec<Arc<Exposure>>>,
    /// Whether one lies on a GPU, and so a transfer must ask where its local buffer is.
    has_gpu_memory: AtomicBool,
    /// The addresses of the static variables, and why they are not symmetric, if they are not.
    statics: OnceLock<(Vec<Range<usize>>, Option<Error>)>,
}

impl Atlas {
    /// Its addresses are symmetric until it is removed.
    pub fn add(&self, exposure: Arc<Exposure>) {
        self.change(|others| others.push(exposure));
    }

    /// The same for one that stays as long as the context. The first two such are the quickest to find.
    pub fn add_for_good(&self, exposure: Arc<Exposure>) {
        if !self.for_good.iter().any(|place| place.set(Arc::clone(&exposure)).is_ok()) {
            self.add(exposure);
        }
    }

    /// Undoes [`Atlas::add`].
    pub fn remove(&self, exposure: &Exposure) {
        self.change(|others| others.retain(|other| !std::ptr::eq(&**other, exposure)));
    }

    /// Whether any of its memory lies on a GPU.
    #[inline(always)]
    pub fn has_gpu_memory(&self) -> bool {
        self.has_gpu_memory.load(Relaxed)
    }

    pub(crate) fn note_statics(&self, addresses: Vec<Range<usize>>, trouble: Option<Error>) {
        self.statics.get_or_init(|| (addresses, trouble));
    }

    pub(super) fn is_static(&self, address: *const u8) -> bool {
        self.statics
            .get()
            .is_some_and(|(ranges, _)| ranges.iter().any(|range| range.contains(&address.addr())))
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Exposure>>)) {
        let mut others = self.others.write().unwrap_or_else(PoisonError::into_inner);
        change(&mut others);
        let mut all = self.for_good.iter().filter_map(OnceLock::get).chain(&*others);
        self.has_gpu_memory.store(all.any(|exposure| exposure.memory() != MemoryKind::Host), Relaxed);
    }

    /// The kind of memory that those bytes lie in. It is an error unless they are symmetric.
    #[inline(always)]
    pub fn memory_of(&self, address: *const u8, len: usize) -> Result<MemoryKind> {
        self.search(|exposure| exposure.offset_of(address, len).map(|_| exposure.memory()))
            .ok_or_else(|| self.refusal(address, len))
    }

    /// The exposure that holds those bytes, and their offset.
    ///
    /// # Safety
    /// It is not removed while the reference is used.
    #[inline(always)]
    pub(super) unsafe fn find(&self, address: *const u8, len: usize) -> Option<(&Exposure, usize)> {
        // SAFETY: the caller's promise.
        unsafe { self.search_for_long(|exposure| Some((exposure, exposure.offset_of(address, len)?))) }
    }

    /// The first answer that an exposure gives.
    ///
    /// # Safety
    /// One to which the answer refers is not removed while that is used.
    #[inline(always)]
    pub(super) unsafe fn search_for_long<'a, R>(
        &'a self,
        ask: impl Fn(&'a Exposure) -> Option<R>,
    ) -> Option<R> {
        // SAFETY: it lies behind an `Arc`, so it stays in place when the lock is released.
        self.search(|exposure| ask(unsafe { &*std::ptr::from_ref(exposure) }))
    }

    #[inline(always)]
    fn search<R>(&self, ask: impl Fn(&Exposure) -> Option<R>) -> Option<R> {
        for place in &self.for_good {
            if let Some(answer) = place.get().and_then(|exposure| ask(exposure)) {
                return Some(answer);
            }
        }
        self.search_others(ask)
    }

    #[inline(never)]
    fn search_others<R>(&self, ask: impl Fn(&Exposure) -> Option<R>) -> Option<R> {
        self.others.read().unwrap_or_else(PoisonError::into_inner).iter().find_map(|exposure| ask(exposure))
    }

    #[cold]
    pub(super) fn refusal(&self, address: *const u8, len: usize) -> Error {
        let trouble = self.statics.get().and_then(|(_, trouble)| trouble.as_ref());
        match (self.search(|exposure| exposure.offset_of(address, 1)), trouble) {
            (None, Some(trouble)) if self.is_static(address) => {
                Error::invalid(format_args!("{address:p} is not a symmetric address: {trouble}"))
            }
            (Some(_), _) => Error::invalid(format_args!(
                "{len} bytes from {address:p} on run past the end of the symmetric memory that they start in"
            )),
            (None, _) => Error::invalid(format_args!(
                "{address:p} is not a symmetric address: it lies in no symmetric heap, and is no static variable"
            )),
        }
    }
}
