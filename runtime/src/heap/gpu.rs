//! A heap in GPU memory, which only the driver's copies reach.

use std::sync::Arc;

use bytemuck::Zeroable;
use unisono_core::Result;
use unisono_cuda::{Device, Export, Exposed};
use unisono_net::{Copier, Reach};

use crate::onesided::Parts;
use crate::{Team, Threading};

pub struct GpuMemory(Exposed);

/// All members call it.
pub fn parts<M: Threading>(team: &Team<M>, number: u32, bytes: usize) -> Result<(Parts, Arc<GpuMemory>)> {
    let cache = Arc::clone(team.shared().hold().transport().shm.cache());
    let has_neighbours = team.state().members.iter().any(|member| team.is_neighbour(member));
    let made = Device::open(number)
        .and_then(|device| Exposed::new(device, bytes, cache))
        .and_then(|own| Ok((if has_neighbours { own.export()? } else { Export::zeroed() }, own)));
    let (export, own) = team.agree(made)?;
    let imports = team.map_neighbours(export, |member, export| own.import(member, &export))?;
    let near = imports.iter().map(|(member, import)| (*member, import.base())).collect();
    let memory = Arc::new(GpuMemory(own));
    let reach = Reach::Copier(Arc::clone(&memory) as _);
    Ok((Parts { own: memory.0.bytes(), reach, near, keep: Box::new(imports) }, memory))
}

impl GpuMemory {
    /// # Safety
    /// The bytes are this memory's.
    pub unsafe fn zero(&self, start: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.zero(start, len) }
    }

    /// The driver does not copy between ranges that overlap, so those go through the host.
    ///
    /// # Safety
    /// Both ranges are this memory's. If they overlap, `into` is the lower.
    pub unsafe fn move_down(&self, from: *const u8, into: *mut u8, len: usize) -> Result<()> {
        const CHUNK: usize = 1 << 20;
        // SAFETY: the caller's promise, and a chunk is read before any of it is overwritten.
        unsafe {
            if from.addr().abs_diff(into.addr()) >= len {
                return self.copy(from, into, len);
            }
            let mut chunk = vec![0; len.min(CHUNK)];
            (0..len).step_by(CHUNK).try_for_each(|done| {
                let len = CHUNK.min(len - done);
                self.copy(from.wrapping_add(done), chunk.as_mut_ptr(), len)?;
                self.copy(chunk.as_ptr(), into.wrapping_add(done), len)
            })
        }
    }
}

impl Copier for GpuMemory {
    unsafe fn copy(&self, from: *const u8, into: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.copy(from, into, len) }
    }
}
