//! Memory that peers read, write and update, and the serving of those who cannot do that by their device.

use std::collections::{HashMap, HashSet};
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bytemuck::{Pod, Zeroable};
use unisono_core::{ContextRank, Keys, Purpose, Region, Result};

use crate::frame::{Frame, Place, Request};
use crate::hub::Hub;
use crate::update::{Update, store};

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

/// What may touch a window's memory.
#[derive(Clone)]
pub enum Reach {
    /// The CPU, and a NIC that can register it.
    Nic,
    /// The CPU alone, so peers are served by frames.
    Cpu,
    /// Only this. Peers are served by frames, and get no atomics.
    Copier(Arc<dyn Copier>),
}

impl Reach {
    /// `None` for the host's memory.
    pub fn copier(&self) -> Option<&dyn Copier> {
        match self {
            Self::Copier(copier) => Some(&**copier),
            Self::Nic | Self::Cpu => None,
        }
    }
}

/// Reaches a device's memory, from any thread.
pub trait Copier: Send + Sync {
    /// Copies between memory of any kinds, and waits for that.
    ///
    /// # Safety
    /// The ranges are valid, and either the same or apart.
    unsafe fn copy(&self, from: *const u8, into: *mut u8, len: usize) -> Result<()>;
}

struct Window {
    memory: *mut [u8],
    reach: Reach,
    _region: Option<Region>,
}

#[derive(Default)]
pub struct Windows {
    open: HashMap<u64, Window>,
    /// The peers that have had a write go astray since their last flush, which then fails.
    strays: HashSet<ContextRank>,
    serial: u64,
    /// A peer has been served since this was last cleared.
    pub has_served: bool,
}

impl Windows {
    pub fn store(&mut self, from: ContextRank, place: Place, bytes: &[u8]) {
        self.has_served = true;
        // The program may see this put, and must then see the ones before it.
        fence(Ordering::Release);
        // SAFETY: the range lies in a window, which its owner has opened to such writes.
        let is_stored = self.find(place, bytes.len()).is_some_and(|(into, copier)| unsafe {
            if let Some(copier) = copier {
                return copier.copy(bytes.as_ptr(), into, bytes.len()).is_ok();
            }
            store(bytes.as_ptr(), into, bytes.len());
            true
        });
        self.strays.extend((!is_stored).then_some(from));
    }

    /// Applies an update that has no reply.
    pub fn update_unseen(&mut self, from: ContextRank, place: Place, payload: &[u8]) {
        self.has_served = true;
        if self.update(place, payload, &mut [0; 8]).is_none() {
            self.strays.insert(from);
        }
    }

    /// The word's old value, unless the place or the payload is malformed.
    fn update<'a>(&self, place: Place, payload: &[u8], old: &'a mut [u8; 8]) -> Option<&'a [u8]> {
        let (update, width) = Update::decode(payload)?;
        let (word, _) = self
            .find(place, width)
            .filter(|(word, copier)| word.addr().is_multiple_of(width) && copier.is_none())?;
        // SAFETY: the word is aligned, and lies in a window.
        unsafe { update.apply(slice_from_raw_parts_mut(word, width), old.as_mut_ptr()) };
        Some(&old[..width])
    }

    pub fn close(&mut self, window: &RemoteWindow) {
        self.open.remove(&window.id);
    }

    fn find(&self, Place { window, offset }: Place, len: usize) -> Option<(*mut u8, Option<&dyn Copier>)> {
        let Window { memory, reach, .. } = self.open.get(&window)?;
        let is_inside = offset.checked_add(len as u64).is_some_and(|end| end <= memory.len() as u64);
        is_inside.then(|| (memory.cast::<u8>().wrapping_add(offset as usize), reach.copier()))
    }
}

impl Hub {
    /// # Safety
    /// The memory stays valid, and may be written at any time, until the window is closed.
    pub unsafe fn open_window(&mut self, memory: *mut [u8], reach: Reach) -> RemoteWindow {
        self.windows.serial += 1;
        let circuits =
            self.wires.circuits.as_mut().filter(|_| !memory.is_empty() && matches!(reach, Reach::Nic));
        let has_atomics = circuits.as_ref().is_some_and(|circuits| circuits.has_atomics());
        // One that cannot be registered is served by frames.
        let region = circuits.and_then(|circuits| circuits.register(memory, Purpose::Window).ok());
        let window = RemoteWindow {
            id: self.windows.serial,
            address: region.as_ref().map_or(0, |region| region.base.expose_provenance() as u64),
            keys: region.as_ref().map(|region| region.remote).unwrap_or_default(),
            has_device_atomics: (has_atomics && region.is_some()).into(),
        };
        self.windows.open.insert(window.id, Window { memory, reach, _region: region });
        window
    }

    pub fn give_receipt(&mut self, to: ContextRank, number: u64) {
        if number != 0 {
            let is_stored = !self.windows.strays.remove(&to);
            self.post(to, Frame::Receipt(number, is_stored), &[]);
        }
    }

    pub fn serve(&mut self, from: ContextRank, number: u64, request: Request, operands: &[u8]) {
        self.windows.has_served = true;
        let (mut old, mut copy) = ([0; 8], Vec::new());
        let result: Option<&[u8]> = match request {
            Request::Flush => (!self.windows.strays.remove(&from)).then_some(&[]),
            Request::Get(place, len) => {
                let from =
                    self.windows.find(place, len as usize).filter(|_| len as usize <= self.frame_bytes);
                // SAFETY: the range lies in a window, and the copy has room for it.
                from.and_then(|(from, copier)| unsafe {
                    let Some(copier) = copier else {
                        return Some(std::slice::from_raw_parts(from, len as usize));
                    };
                    copy.resize(len as usize, 0);
                    copier.copy(from, copy.as_mut_ptr(), copy.len()).ok().map(|()| &copy[..])
                })
            }
            Request::Update(place) => self.windows.update(place, operands, &mut old),
        };
        self.post(from, Frame::Reply { number, is_served: result.is_some() }, result.unwrap_or_default());
    }
}
