//! Memory that peers read, write and update, and the serving of those who cannot do that by their device.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Atomic, ContextRank, Keys, Purpose, Region};

use crate::frame::{self, Frame, Place, Request};
use crate::hub::Hub;

/// What a peer needs to know of a window. It does not change, so it is exchanged once.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteWindow {
    pub(crate) id: u64,
    /// Zero if it is not registered.
    pub(crate) address: u64,
    pub(crate) keys: Keys,
    has_device_atomics: u64,
}

impl RemoteWindow {
    /// Whether its owner's device can apply atomics to it.
    pub fn has_device_atomics(&self) -> bool {
        self.has_device_atomics != 0
    }
}

/// Applies an atomic with the CPU, and returns the old value.
pub fn apply(atomic: Atomic, word: &AtomicU64) -> u64 {
    match atomic {
        Atomic::Add(addend) => word.fetch_add(addend, SeqCst),
        Atomic::CompareSwap(expected, new) => {
            word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
        }
    }
}

#[derive(Default)]
pub struct Windows {
    open: HashMap<u64, (*mut [u8], Option<Region>)>,
    /// The peers that have put to no window since their last flush, which then fails.
    strays: HashSet<ContextRank>,
    serial: u64,
    /// A peer has been served since this was last cleared.
    pub has_served: bool,
}

impl Windows {
    pub fn store(&mut self, from: ContextRank, place: Place, bytes: &[u8]) {
        self.has_served = true;
        match self.find(place, bytes.len()) {
            // SAFETY: the range lies in a window, which its owner has opened to such writes.
            Some(into) => unsafe { into.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) },
            None => _ = self.strays.insert(from),
        }
    }

    pub fn close(&mut self, window: &RemoteWindow) {
        self.open.remove(&window.id);
    }

    fn find(&self, Place { window, offset }: Place, len: usize) -> Option<*mut u8> {
        let (memory, _) = self.open.get(&window)?;
        let is_inside = offset.checked_add(len as u64).is_some_and(|end| end <= memory.len() as u64);
        is_inside.then(|| memory.cast::<u8>().wrapping_add(offset as usize))
    }
}

impl Hub {
    /// # Safety
    /// The memory stays valid, and may be written at any time, until the window is closed.
    pub unsafe fn open_window(&mut self, memory: *mut [u8]) -> RemoteWindow {
        self.windows.serial += 1;
        let circuits = self.wires.circuits.as_mut().filter(|_| !memory.is_empty());
        let has_atomics = circuits.as_ref().is_some_and(|circuits| circuits.has_atomics());
        // One that cannot be registered is served by frames.
        let region = circuits.and_then(|circuits| circuits.register(memory, Purpose::Window).ok());
        let window = RemoteWindow {
            id: self.windows.serial,
            address: region.as_ref().map_or(0, |region| region.base.expose_provenance() as u64),
            keys: region.as_ref().map(|region| region.remote).unwrap_or_default(),
            has_device_atomics: (has_atomics && region.is_some()).into(),
        };
        self.windows.open.insert(window.id, (memory, region));
        window
    }

    pub fn serve(&mut self, from: ContextRank, number: u64, request: Request, operands: &[u8]) {
        self.windows.has_served = true;
        let old;
        let result: Option<&[u8]> = match request {
            Request::Flush => (!self.windows.strays.remove(&from)).then_some(&[]),
            Request::Get(place, len) => {
                let from =
                    self.windows.find(place, len as usize).filter(|_| len as usize <= self.frame_bytes);
                // SAFETY: the range lies in a window.
                from.map(|from| unsafe { std::slice::from_raw_parts(from, len as usize) })
            }
            Request::Atomic(place) => {
                let word = self.windows.find(place, size_of::<u64>()).map(<*mut u8>::cast::<u64>);
                let target = word.filter(|word| word.is_aligned()).zip(frame::atomic(operands));
                // SAFETY: the word is aligned, and lies in a window.
                old = target.map(|(word, atomic)| apply(atomic, unsafe { AtomicU64::from_ptr(word) }));
                old.as_ref().map(bytemuck::bytes_of)
            }
        };
        self.post(from, Frame::Reply { number, is_served: result.is_some() }, result.unwrap_or_default());
    }
}
