//! A courier's transfers whose target or local buffer lies on a GPU. The driver's copies make them, at once.

use std::ptr::slice_from_raw_parts_mut;

use unisono_core::{MemoryKind, Result};
use unisono_net::{Copier, Job};

use super::{Completion, Courier, Target};
use crate::Threading;

/// What passes through the host at once, between a GPU and the network.
const CHUNK: usize = 1 << 20;

impl<M: Threading> Courier<M> {
    /// Carries out a put or a get while the context has a heap on a GPU. False if no copy of ours is needed.
    ///
    /// # Safety
    /// The job's memory is valid.
    #[inline(never)]
    pub(super) unsafe fn transfer_by_driver(&self, target: Target<'_>, job: Job) -> Result<bool> {
        let (local, is_put) = match job {
            Job::Put(from) => (from.cast::<u8>().cast_mut(), true),
            Job::Get(into) => (into.cast(), false),
            _ => return Ok(false),
        };
        // SAFETY: the buffer's heap is open during the call.
        let of_local = || unsafe { self.atlas.find(local, target.len) }?.0.copier();
        let Some(copier) = target.exposure.copier().or_else(of_local) else { return Ok(false) };
        // SAFETY: the caller's promise, and the target lies in an open exposure.
        unsafe {
            match target.address().or_else(|| target.on_gpu()) {
                Some(near) if is_put => copier.copy(local, near, target.len)?,
                Some(near) => copier.copy(near, local, target.len)?,
                None if unisono_cuda::memory_of(local) == MemoryKind::Host => return Ok(false),
                None => self.transfer_through_host(&target, local, is_put, copier)?,
            }
        }
        Ok(true)
    }

    unsafe fn transfer_through_host(
        &self,
        target: &Target<'_>,
        local: *mut u8,
        is_put: bool,
        copier: &dyn Copier,
    ) -> Result<()> {
        let mut chunk = vec![0_u8; target.len.min(CHUNK)];
        (0..target.len).step_by(CHUNK).try_for_each(|done| {
            let (part, local) = (target.slice(done, CHUNK.min(target.len - done)), local.wrapping_add(done));
            let host = slice_from_raw_parts_mut(chunk.as_mut_ptr(), part.len);
            // SAFETY: the caller's promise, and each step has done with the chunk when it returns.
            unsafe {
                if is_put {
                    copier.copy(local, host.cast(), part.len)?;
                    self.dispatch(part, Job::Put(host), Completion::Now)
                } else {
                    self.dispatch(part, Job::Get(host), Completion::Now)?;
                    copier.copy(host.cast(), local, part.len)
                }
            }
        })
    }
}
