//! Queues of receive buffers.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{io, ptr};

use unisono_core::Result;

use crate::device::Owned;
use crate::library::checked;
use crate::{Buffers, Device, sys};

/// The most receives that [`ReceiveQueue::post_slots`] posts in one call.
const CHAIN: usize = 32;

/// A queue pair's own receive queue, or a shared one. A request has one entry.
pub trait ReceiveQueue {
    /// Posts a chain of requests.
    ///
    /// # Safety
    /// The chain is valid, and the device may write its buffers until they complete or the queue is dropped.
    unsafe fn post_receive(&self, first: *mut sys::RecvWr) -> io::Result<()>;

    /// Posts whole slots. The `wr_id` of each is `tag` plus its index.
    ///
    /// # Safety
    /// The slots exist, and nothing uses them until they complete or the queue is dropped.
    unsafe fn post_slots(&self, buffers: &Buffers, slots: &[u32], tag: u64) -> io::Result<()> {
        let mut chain = [MaybeUninit::<(sys::RecvWr, sys::Sge)>::uninit(); CHAIN];
        for slots in slots.chunks(CHAIN) {
            let mut next = ptr::null_mut();
            for (&slot, link) in slots.iter().zip(&mut chain).rev() {
                let request =
                    sys::RecvWr { wr_id: tag + u64::from(slot), next, num_sge: 1, ..<_>::default() };
                let (request, entry) = link.write((request, buffers.entry(slot, buffers.slot_bytes())));
                request.sg_list = entry;
                next = request;
            }
            // SAFETY: the chain was just built, and the caller vouches for the slots.
            unsafe { self.post_receive(next) }?;
        }
        Ok(())
    }
}

/// Receive buffers for many RC pairs.
pub struct SharedReceiveQueue {
    pub(crate) raw: Owned<sys::Srq>,
    device: Arc<Device>,
}

impl SharedReceiveQueue {
    /// One with room for `depth` buffers.
    pub fn new(device: &Arc<Device>, depth: u32) -> Result<Arc<Self>> {
        let attr = sys::SrqAttr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let (library, mut wanted) = (device.library, sys::SrqInitAttr { attr, ..<_>::default() });
        // SAFETY: we keep the device.
        unsafe { Owned::new((library.create_srq)(device.domain.raw(), &mut wanted), library.destroy_srq) }
            .map(|raw| Arc::new(Self { raw, device: Arc::clone(device) }))
            .map_err(|cause| device.refusal("a shared receive queue", cause))
    }
}

impl ReceiveQueue for SharedReceiveQueue {
    #[inline]
    unsafe fn post_receive(&self, first: *mut sys::RecvWr) -> io::Result<()> {
        // SAFETY: the provider made this queue, so it has the call. The caller vouches for the chain.
        checked(unsafe {
            ((*self.device.operations()).post_srq_recv)(self.raw.raw(), first, &mut ptr::null_mut())
        })
    }
}
