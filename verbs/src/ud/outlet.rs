//! Posts packets to the device.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use unisono_core::Error;

use crate::{Buffers, CompletionQueue, QueuePair, status_text, sys};

/// The most packets in one call.
const BATCH: usize = 16;
/// How long a drop waits for the last acknowledgements to leave.
const LINGER: Duration = Duration::from_millis(20);

/// An address handle, and a queue pair behind it.
pub type Target = (*mut sys::Ah, u32);

/// Requests of which only the fields that vary are written again.
struct Requests {
    batch: [(sys::SendWr, sys::Sge); BATCH],
    single: sys::SendWr,
}

// SAFETY: its pointers are set anew before each use.
unsafe impl Send for Requests {}

/// The send queue is a ring, and each request has the slot of its place in it.
pub struct Outlet {
    /// It is dropped before the memory that its requests name.
    pub pair: QueuePair,
    completions: Arc<CompletionQueue>,
    slots: Buffers,
    requests: Box<Requests>,
    staged: usize,
    /// Counts of requests: all, those up to the last signalled one, and those known to be complete.
    posted: u64,
    signalled: u64,
    completed: u64,
    /// Why the queue pair has stopped, if it has.
    pub failure: Option<Error>,
}

impl Outlet {
    /// The slots are as many as the send queue is deep, a power of two.
    pub fn new(pair: QueuePair, completions: Arc<CompletionQueue>, slots: Buffers, qkey: u32) -> Self {
        let mut request = sys::SendWr { num_sge: 1, opcode: sys::WR_SEND, ..<_>::default() };
        request.wr.ud.remote_qkey = qkey;
        Self {
            pair,
            completions,
            requests: Box::new(Requests { batch: [(request, slots.entry(0, 0)); BATCH], single: request }),
            slots,
            staged: 0,
            posted: 0,
            signalled: 0,
            completed: 0,
            failure: None,
        }
    }

    #[cold]
    pub fn fail(&mut self, cause: impl std::fmt::Display) {
        let action = format_args!("exchange datagrams on {}", self.pair.port().name);
        let remedy = "check the port with `unisono probe`";
        self.failure.get_or_insert(Error::system(action, format_args!("{cause}; {remedy}")));
    }

    /// Frees the places of the sends that have completed.
    #[inline]
    pub fn reap(&mut self) {
        if self.completed < self.signalled {
            self.take_completions();
        }
    }

    #[inline(never)]
    fn take_completions(&mut self) {
        for completion in self.completions.poll(&mut [MaybeUninit::uninit(); BATCH]) {
            self.completed = self.completed.max(completion.wr_id);
            if completion.status != sys::WC_SUCCESS {
                self.fail(status_text(completion.status));
            }
        }
    }

    /// Gives the last batch a moment to leave, since destroying the pair would drop it.
    pub fn linger(&mut self) {
        let start = Instant::now();
        while self.completed < self.signalled && self.failure.is_none() && start.elapsed() < LINGER {
            self.take_completions();
            thread::yield_now();
        }
    }

    /// Whether every send is known to be complete.
    pub fn is_idle(&self) -> bool {
        self.posted == self.completed
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.posted - self.completed >= self.slots.count().into()
    }

    /// # Safety
    /// That of [`QueuePair::post`].
    #[inline]
    unsafe fn post(&mut self, first: *mut sys::SendWr) {
        // SAFETY: the caller's promise.
        if let Err(cause) = unsafe { self.pair.post(first) } {
            self.fail(cause);
        }
    }

    /// Adds a copy of the packet to a batch, or returns false if there is no room just now.
    ///
    /// # Safety
    /// The handle lives until the outlet [is idle](Outlet::is_idle) or dropped.
    pub unsafe fn stage(&mut self, target: Target, packet: &[u8]) -> bool {
        if self.staged == BATCH {
            self.flush();
        }
        if self.is_full() {
            self.take_completions();
            if self.is_full() {
                return false;
            }
        }
        assert!(packet.len() <= self.slots.slot_bytes());
        let slot = self.posted as u32 & (self.slots.count() - 1);
        // SAFETY: the packet fits, and the ring has room, so the device has finished with this slot.
        unsafe { self.slots.slot(slot).copy_from_nonoverlapping(packet.as_ptr(), packet.len()) };
        let (request, entry) = &mut self.requests.batch[self.staged];
        self.staged += 1;
        self.posted += 1;
        *entry = self.slots.entry(slot, packet.len());
        aim(
            request,
            target,
            self.posted,
            if packet.len() <= self.pair.inline_bytes() { sys::SEND_INLINE } else { 0 },
        );
        true
    }

    pub fn flush(&mut self) {
        let chain = &mut self.requests.batch[..std::mem::take(&mut self.staged)];
        let Some((last, _)) = chain.last_mut() else { return };
        // One completion stands for all requests before it.
        last.send_flags |= sys::SEND_SIGNALED;
        self.signalled = self.posted;
        let mut next = ptr::null_mut();
        for (request, entry) in chain.iter_mut().rev() {
            (request.next, request.sg_list) = (next, entry);
            next = request;
        }
        // SAFETY: each packet lies in a slot that waits for its completion, and handles are kept.
        unsafe { self.post(next) };
    }

    /// A shortcut for one short packet in two pieces, while there is no batch. It may decline.
    ///
    /// # Safety
    /// That of [`Outlet::stage`].
    #[inline]
    pub unsafe fn send_at_once(&mut self, target: Target, prefix: &[u8], payload: &[u8]) -> bool {
        if prefix.len() + payload.len() > self.pair.inline_bytes() || self.is_full() {
            return false;
        }
        self.posted += 1;
        let mut flags = sys::SEND_INLINE;
        if self.posted - self.signalled >= (self.slots.count() / 4).into() {
            (flags, self.signalled) = (flags | sys::SEND_SIGNALED, self.posted);
        }
        let entry =
            |bytes: &[u8]| sys::Sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: 0 };
        let mut entries = [entry(prefix), entry(payload)];
        let request = &mut self.requests.single;
        aim(request, target, self.posted, flags);
        // Some devices take an empty entry for one of 2 GiB.
        (request.sg_list, request.num_sge) = (entries.as_mut_ptr(), if payload.is_empty() { 1 } else { 2 });
        let request = ptr::from_mut(request);
        // SAFETY: inline data needs no key and is copied within the call, and handles are kept.
        unsafe { self.post(request) };
        true
    }
}

#[inline]
fn aim(request: &mut sys::SendWr, (handle, qpn): Target, count: u64, flags: u32) {
    (request.wr_id, request.send_flags) = (count, flags);
    (request.wr.ud.ah, request.wr.ud.remote_qpn) = (handle, qpn);
}
