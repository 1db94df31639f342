//! Posts packets to the device.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rustix::time::{ClockId, clock_gettime};
use unisono_core::{ContextRank, Error};

use super::UdAddress;
use super::protocol::{Network, Time};
use crate::{AddressHandle, Buffers, CompletionQueue, QueuePair, status_text, sys};

/// The most packets in one call.
const BATCH: usize = 16;
/// How long a drop waits for the last acknowledgements to leave.
const LINGER: Duration = Duration::from_millis(20);

struct Route {
    /// None if the peer cannot be reached.
    handle: Option<AddressHandle>,
    qpn: u32,
}

/// A chain of requests of which only the fields that vary are written again.
struct Batch([(sys::SendWr, sys::Sge); BATCH]);

// SAFETY: its pointers are set anew before each use.
unsafe impl Send for Batch {}

/// The send queue is a ring, and each request has the slot of its place in it.
pub struct Outlet {
    /// It is dropped before the memory and the handles that its requests name.
    pub pair: QueuePair,
    completions: Arc<CompletionQueue>,
    slots: Buffers,
    batch: Box<Batch>,
    staged: usize,
    /// Counts of requests: all, those up to the last signalled one, and those known to be complete.
    posted: u64,
    signalled: u64,
    completed: u64,
    pub addresses: Vec<UdAddress>,
    /// For each rank, 0 or one more than the index of its route.
    numbers: Vec<u32>,
    routes: Vec<Route>,
    /// Peers whose packets are dropped, and why, until that is reported.
    pub unreachable: Vec<(ContextRank, Error)>,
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
            batch: Box::new(Batch([(request, slots.entry(0, 0)); BATCH])),
            slots,
            staged: 0,
            posted: 0,
            signalled: 0,
            completed: 0,
            addresses: Vec::new(),
            numbers: Vec::new(),
            routes: Vec::new(),
            unreachable: Vec::new(),
            failure: None,
        }
    }

    pub fn meet(&mut self, mut addresses: Vec<UdAddress>) {
        addresses.shrink_to_fit();
        self.numbers = vec![0; addresses.len()];
        self.addresses = addresses;
    }

    #[cold]
    fn add_route(&mut self, to: ContextRank) -> u32 {
        let address = self.addresses[to.0 as usize];
        let handle = match address.exists() {
            true => AddressHandle::new(self.pair.port(), &address.port),
            false => Err(Error::unsupported(format_args!("rank {} has no UD endpoint", to.0))),
        };
        let handle = handle.map_err(|error| self.unreachable.push((to, error))).ok();
        self.routes.push(Route { handle, qpn: address.qpn });
        self.numbers[to.0 as usize] = self.routes.len() as u32;
        self.routes.len() as u32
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

    #[inline]
    fn has_room(&mut self) -> bool {
        let is_free = |this: &Self| this.posted - this.completed < this.slots.count().into();
        is_free(self) || {
            self.take_completions();
            is_free(self)
        }
    }

    /// Fills in the next request of the batch, unless the peer cannot be reached. If `is_lasting`, the packet
    /// stays as it is until the batch is posted.
    #[inline(always)]
    fn add(&mut self, to: ContextRank, packet: &[u8], is_lasting: bool) {
        let number = match self.numbers[to.0 as usize] {
            0 => self.add_route(to),
            number => number,
        };
        let Route { handle: Some(handle), qpn } = &self.routes[number as usize - 1] else { return };
        let is_inline = packet.len() <= self.pair.inline_bytes();
        let (request, entry) = &mut self.batch.0[self.staged];
        let mut source = packet.as_ptr();
        if !(is_inline && is_lasting) {
            assert!(packet.len() <= self.slots.slot_bytes());
            let slot = self.slots.slot(self.posted as u32 & (self.slots.count() - 1));
            // SAFETY: the packet fits, and the ring has room, so the device has finished with this slot.
            unsafe { slot.copy_from_nonoverlapping(source, packet.len()) };
            source = slot;
        }
        (entry.addr, entry.length) = (source as u64, packet.len() as u32);
        self.staged += 1;
        self.posted += 1;
        request.wr_id = self.posted;
        request.send_flags = if is_inline { sys::SEND_INLINE } else { 0 };
        (request.wr.ud.ah, request.wr.ud.remote_qpn) = (handle.raw(), *qpn);
    }

    /// Posts the batch. One completion for its last request stands for all before it.
    #[inline(always)]
    fn post(&mut self, wants_completion: bool) {
        let chain = &mut self.batch.0[..std::mem::take(&mut self.staged)];
        let Some((last, _)) = chain.last_mut() else { return };
        if wants_completion {
            last.send_flags |= sys::SEND_SIGNALED;
            self.signalled = self.posted;
        }
        let mut next = ptr::null_mut();
        for (request, entry) in chain.iter_mut().rev() {
            (request.next, request.sg_list) = (next, entry);
            next = request;
        }
        // SAFETY: what is not inline lies in a slot that waits for its completion, and handles are kept.
        if let Err(cause) = unsafe { self.pair.post(next) } {
            self.fail(cause);
        }
    }
}

impl Network for Outlet {
    #[inline]
    fn now(&self) -> Time {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        time.tv_sec as Time * 1_000_000_000 + time.tv_nsec as Time
    }

    fn stage(&mut self, to: ContextRank, packet: &[u8]) -> bool {
        if self.staged == BATCH {
            self.flush();
        }
        let has_room = self.has_room();
        if has_room {
            self.add(to, packet, false);
        }
        has_room
    }

    fn flush(&mut self) {
        self.post(true);
    }

    #[inline(always)]
    fn send(&mut self, to: ContextRank, packet: &[u8]) -> bool {
        let has_room = self.has_room();
        if has_room {
            // There is no batch, and saying so spares the loop over it.
            self.staged = 0;
            self.add(to, packet, true);
            self.post(4 * (self.posted - self.signalled) >= self.slots.count().into());
        }
        has_room
    }
}
