//! Completion queues, and sleeping on them.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::{io, ptr, slice};

use rustix::fs::{OFlags, fcntl_setfl};
use unisono_core::Result;

use crate::device::Owned;
use crate::{Device, sys};

/// A completion queue with a channel of its own.
pub struct CompletionQueue {
    pub(crate) raw: Owned<sys::Cq>,
    poll: sys::PollCq,
    channel: Owned<sys::CompChannel>,
    device: Arc<Device>,
}

impl CompletionQueue {
    /// `depth` must cover every completion that can be waiting at once: an overrun breaks the queue.
    pub fn new(device: &Arc<Device>, depth: u32) -> Result<Arc<Self>> {
        let (library, context) = (device.library, device.context.raw());
        // SAFETY: the queue is dropped before its channel, and both before the device.
        let create = || unsafe {
            let channel = Owned::new((library.create_comp_channel)(context), library.destroy_comp_channel)?;
            fcntl_setfl(BorrowedFd::borrow_raw((*channel.raw()).fd), OFlags::NONBLOCK)?;
            let raw = (library.create_cq)(context, depth as _, ptr::null_mut(), channel.raw(), 0);
            let raw = Owned::new(raw, library.destroy_cq)?;
            io::Result::Ok(Self {
                raw,
                poll: (*device.operations()).poll_cq,
                channel,
                device: device.clone(),
            })
        };
        create().map(Arc::new).map_err(|cause| device.refusal("a completion queue", cause))
    }

    /// Takes the completions that are waiting, as far as there is room.
    #[inline]
    pub fn poll<'a>(&self, room: &'a mut [MaybeUninit<sys::Wc>]) -> &'a [sys::Wc] {
        let first = room.as_mut_ptr().cast();
        // SAFETY: the call fills in as many entries as it says. Of one that reports an error, only
        // `wr_id`, `status`, `qp_num` and `vendor_err` mean anything.
        unsafe {
            let count = (self.poll)(self.raw.raw(), room.len() as _, first);
            slice::from_raw_parts(first, count.max(0) as usize)
        }
    }

    /// Makes the next completion signal the descriptor. Those that are waiting do not, so poll after this.
    /// Returns false if the device refuses, and then nothing may sleep on it.
    pub fn arm(&self) -> bool {
        // SAFETY: the queue is alive, and every provider has this call.
        unsafe { ((*self.device.operations()).req_notify_cq)(self.raw.raw(), 0) == 0 }
    }

    /// Readable from a signal until [`CompletionQueue::acknowledge`].
    pub fn descriptor(&self) -> RawFd {
        // SAFETY: the channel is alive.
        unsafe { (*self.channel.raw()).fd }
    }

    /// Takes the signals that have come, without waiting.
    pub fn acknowledge(&self) {
        let (library, mut queue, mut tag) = (self.device.library, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel serves only our queue. Destroying it would wait for an unacknowledged event.
        unsafe {
            while (library.get_cq_event)(self.channel.raw(), &mut queue, &mut tag) == 0 {
                (library.ack_cq_events)(queue, 1);
            }
        }
    }
}
