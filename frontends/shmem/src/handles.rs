//! What C holds of a team, a context or a heap: a slot's index, and how often that slot has been used.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use unisono::{Error, Result};

use crate::boundary::bad_argument;

/// The low half is the index and the high half the generation. C sees a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// The indices below this are for the headers' constants, whose generation is 0.
const PREDEFINED: u32 = 16;
/// Each shelf has twice the slots of the one before, and never moves.
const SHELVES: usize = 24;

impl Handle {
    pub const INVALID: Self = Self(0);

    pub fn is_predefined(self) -> bool {
        (1..PREDEFINED as usize).contains(&self.0)
    }

    /// The shelf, and the place on it.
    #[inline(always)]
    fn position(self) -> (usize, usize) {
        let place = self.0 as u32 as usize + PREDEFINED as usize;
        ((place.ilog2() - PREDEFINED.ilog2()) as usize, place - (1 << place.ilog2()))
    }

    /// The same slot's next handle. A slot that has run out of generations is not used again.
    fn successor(self) -> Option<Self> {
        self.0.checked_add(1 << 32).map(Self)
    }
}

/// The live objects of one kind. Looking one up takes no lock.
pub struct Handles<T> {
    /// What a message calls one: "team".
    kind: &'static str,
    shelves: [OnceLock<Box<[Slot<T>]>>; SHELVES],
    stock: Mutex<Stock>,
}

struct Slot<T> {
    /// The handle of its value, or 0.
    holder: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

struct Stock {
    /// The next handles of the slots that have been emptied.
    spare: Vec<Handle>,
    first_unused: u32,
}

// SAFETY: a value is written only under the stock's lock, while no handle leads to it.
unsafe impl<T: Send + Sync> Sync for Handles<T> {}

impl<T> Handles<T> {
    pub const fn new(kind: &'static str) -> Self {
        let stock = Mutex::new(Stock { spare: Vec::new(), first_unused: PREDEFINED });
        Self { kind, shelves: [const { OnceLock::new() }; SHELVES], stock }
    }

    /// Makes a handle for the value, unless hundreds of millions are live.
    pub fn insert(&self, value: T) -> Option<Handle> {
        let mut stock = self.stock();
        let handle = stock.spare.pop().or_else(|| {
            let fresh = Handle(stock.first_unused as usize).successor()?;
            (fresh.position().0 < SHELVES).then(|| stock.first_unused += 1).map(|()| fresh)
        })?;
        self.fill(&mut stock, handle, value);
        Some(handle)
    }

    /// Gives a value to one of the headers' constants, which has none.
    pub fn define(&self, handle: Handle, value: T) {
        assert!(handle.is_predefined());
        self.fill(&mut self.stock(), handle, value);
    }

    /// The value, or an error about the argument `name`.
    ///
    /// # Safety
    /// The handle is not removed while the result is in use. OpenSHMEM asks that of the program.
    #[inline(always)]
    pub unsafe fn get(&self, handle: Handle, name: &str) -> Result<&T> {
        // SAFETY: the slot was filled before its holder was set, and by the caller's promise it stays so.
        let value = self.live(handle).and_then(|slot| unsafe { &*slot.value.get() }.as_ref());
        value.ok_or_else(|| self.unknown(handle, name))
    }

    /// Every value.
    ///
    /// # Safety
    /// None is removed while the result is in use.
    pub unsafe fn all(&self) -> Vec<&T> {
        let (_stock, slots) = (self.stock(), self.shelves.iter().filter_map(OnceLock::get).flatten());
        // SAFETY: nothing writes a value while we hold the stock, and by the caller's promise these stay.
        slots.filter_map(|slot| unsafe { &*slot.value.get() }.as_ref()).collect()
    }

    /// Takes the value out. From then on, the handle is known to be stale.
    pub fn remove(&self, handle: Handle, name: &str) -> Result<T> {
        let mut stock = self.stock();
        let value = self.live(handle).and_then(|slot| Self::empty(&mut stock, slot));
        drop(stock);
        value.ok_or_else(|| self.unknown(handle, name))
    }

    /// Takes out every value that is `wanted`, predefined or not.
    pub fn remove_all(&self, mut wanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut stock = self.stock();
        let slots = self.shelves.iter().filter_map(OnceLock::get).flatten();
        // SAFETY: nothing writes a value while we hold the stock.
        let chosen = slots.filter(|slot| unsafe { &*slot.value.get() }.as_ref().is_some_and(&mut wanted));
        chosen.filter_map(|slot| Self::empty(&mut stock, slot)).collect()
    }

    #[inline(always)]
    fn live(&self, handle: Handle) -> Option<&Slot<T>> {
        let (shelf, place) = handle.position();
        let slot = self.shelves.get(shelf)?.get()?.get(place)?;
        (slot.holder.load(Acquire) == handle.0).then_some(slot)
    }

    fn fill(&self, _: &mut Stock, handle: Handle, value: T) {
        let (shelf, place) = handle.position();
        let vacant = |_| Slot { holder: AtomicUsize::new(0), value: UnsafeCell::new(None) };
        let slot = &self.shelves[shelf].get_or_init(|| (0..PREDEFINED << shelf).map(vacant).collect())[place];
        assert_eq!(slot.holder.load(Relaxed), 0, "the slot is in use");
        // SAFETY: we hold the stock, and no handle leads here yet.
        unsafe { *slot.value.get() = Some(value) };
        slot.holder.store(handle.0, Release);
    }

    fn empty(stock: &mut Stock, slot: &Slot<T>) -> Option<T> {
        let handle = Handle(slot.holder.load(Relaxed));
        slot.holder.store(0, Relaxed);
        // SAFETY: we hold the stock, and the callers of `get` have promised that they have done.
        let value = unsafe { &mut *slot.value.get() }.take()?;
        stock.spare.extend(handle.successor().filter(|_| !handle.is_predefined()));
        Some(value)
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    #[inline(never)]
    fn unknown(&self, handle: Handle, name: &str) -> Error {
        let (kind, index) = (self.kind, handle.0 as u32);
        let was_made = handle.0 >> 32 != 0 && (PREDEFINED..self.stock().first_unused).contains(&index);
        crate::state::pe().err().unwrap_or_else(|| match handle {
            Handle::INVALID => bad_argument(name, format_args!("it is the invalid {kind}")),
            _ if was_made => bad_argument(name, format_args!("this {kind} has been destroyed")),
            _ => bad_argument(name, format_args!("{:#x} is not a {kind}", handle.0)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(handles: &Handles<u32>, handle: Handle) -> Option<u32> {
        // SAFETY: the value is copied at once.
        unsafe { handles.get(handle, "it") }.ok().copied()
    }

    #[test]
    fn a_slot_is_used_again_and_its_old_handles_stay_stale() {
        let handles = Handles::new("number");
        let first = handles.insert(0).unwrap();
        let mut last = first;
        for number in 1..1000 {
            assert_eq!(handles.remove(last, "it"), Ok(number - 1));
            last = handles.insert(number).unwrap();
            assert_eq!(last.position(), first.position());
            assert_eq!((value(&handles, first), value(&handles, last)), (None, Some(number)));
        }
        assert!(handles.remove(first, "it").is_err());
    }

    #[test]
    fn values_keep_their_handles_as_the_table_grows() {
        let handles = Handles::new("number");
        handles.define(Handle(1), 1000);
        let all: Vec<_> = (0..1000).map(|number| handles.insert(number).unwrap()).collect();
        assert_eq!(handles.remove_all(|number| number % 2 == 1).len(), 500);
        for (number, &handle) in (0..).zip(&all) {
            assert_eq!(value(&handles, handle), (number % 2 == 0).then_some(number));
        }
        assert_eq!(value(&handles, Handle(1)), Some(1000));
        for junk in [0, 2, PREDEFINED as usize, usize::MAX] {
            assert_eq!(value(&handles, Handle(junk)), None);
        }
    }
}
