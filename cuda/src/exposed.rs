//! Memory on a GPU that the node's other ranks map for as long as it lasts.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use unisono_core::{ContextRank, Error, Result};
use unisono_memory::{Pinned, Registration, RegistrationCache};

use crate::Device;
use crate::driver::{Allocation, Memory, Stream};
use crate::graveyard::Buried;
use crate::ipc::{Export, Exports, Import, Imports};

/// Any threads may use it at once. Each of its operations has ended when it returns, and waits for no other stream.
pub struct Exposed {
    memory: Buried<Memory>,
    stream: Stream,
    cache: Arc<RegistrationCache>,
}

/// Another rank's [`Exposed`] memory, mapped here.
pub struct Imported(Pinned<Import>);

impl Imported {
    /// The address of its first byte, which only the GPU can follow.
    pub fn base(&self) -> *mut u8 {
        self.0.address().cast_mut()
    }
}

impl Exposed {
    /// So many zeros.
    pub fn new(device: Device, bytes: usize, cache: Arc<RegistrationCache>) -> Result<Self> {
        let memory = Buried::new(Memory::new(device.0, bytes)?);
        let exposed = Self { memory, stream: Stream::new(device.0, true)?, cache };
        // SAFETY: these are its bytes.
        unsafe { exposed.zero(exposed.bytes().cast(), bytes) }.map(|()| exposed)
    }

    /// Its addresses, which only the GPU can follow.
    pub fn bytes(&self) -> *mut [u8] {
        let range = self.memory.range();
        slice_from_raw_parts_mut(range.start as _, (range.end - range.start) as usize)
    }

    /// What another process needs to map it.
    pub fn export(&self) -> Result<Export> {
        let allocation = Allocation::holding(self.memory.range().start)
            .ok_or_else(|| Error::system("export GPU memory", "its context has been reset"))?;
        Exports::new(self.cache.clone()).export(&allocation, self.memory.context)
    }

    /// Maps a peer's for this one's GPU. The cache closes any old mapping that is in its way.
    pub fn import(&self, peer: ContextRank, export: &Export) -> Result<Imported> {
        let imports = Imports::new(self.cache.clone(), self.memory.context);
        imports.note_epoch(peer, 0);
        let import = imports.import(peer, export, false);
        import
            .map(Imported)
            .map_err(|error| error.within(format_args!("the GPU memory of rank {peer} of the job")))
    }

    /// # Safety
    /// The bytes lie on a GPU, and nothing else uses them.
    pub unsafe fn zero(&self, start: *mut u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.stream.zero(start.addr() as u64, len) }.and(self.stream.synchronize())
    }

    /// Copies between memory of any kinds.
    ///
    /// # Safety
    /// The ranges are valid, and either the same or apart.
    pub unsafe fn copy(&self, from: *const u8, into: *mut u8, len: usize) -> Result<()> {
        let [from, into] = [from.expose_provenance() as u64, into.expose_provenance() as u64];
        if len == 0 || from == into {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.stream.copy(from, into, len) }.and(self.stream.synchronize())
    }
}
