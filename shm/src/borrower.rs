//! Reads the buffers that peers lend.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use unisono_core::{Error, Loan, Result, Settings};
use unisono_memory::{Access, Mapping, PeerSpace, Pinned, Registration, RegistrationCache};

use crate::cma;
use crate::layout::WINDOW;
use crate::lender::{self, Mechanism};
use crate::node::Node;
use crate::xpmem::{Attachment, Permit, Segment};

/// Leaves in this rank's status what peers need to try CMA and XPMEM on it.
pub fn invite(node: &Node, settings: &Settings) -> Option<Segment> {
    let status = node.status(node.me);
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty()).ok();
    status.probe_value.store(u64::from_ne_bytes(random) | 1, Relaxed);
    status.probe_address.store(status.probe_value.as_ptr().expose_provenance() as u64, Relaxed);
    let segment = Mechanism::Xpmem.is_allowed(settings).then(Segment::export)?.ok()?;
    status.segment.store(segment.id(), Relaxed);
    Some(segment)
}

/// What it takes to read one peer's memory.
struct Keys {
    process: Option<i32>,
    permit: Option<Arc<Permit>>,
    heap: PeerSpace,
    attached: PeerSpace,
}

/// A peer's buffer, as it appears here.
enum View {
    Mapped(Pinned<Mapping>),
    Attached(Pinned<Attachment>),
}

impl View {
    fn translate(&self, place: u64) -> *const u8 {
        match self {
            Self::Mapped(window) => window.translate(place),
            Self::Attached(attachment) => attachment.translate(place),
        }
    }

    fn is_intact(&self) -> bool {
        match self {
            Self::Mapped(window) => window.is_intact(),
            Self::Attached(attachment) => attachment.is_intact(),
        }
    }
}

pub struct Borrower {
    keys: Box<[Keys]>,
    pub cache: Arc<RegistrationCache>,
    /// The mapping of each loan that is being read, by lender and ticket.
    in_use: FxHashMap<(usize, u64), View>,
}

impl Borrower {
    /// Tries each mechanism on each peer, and tells the peer which worked.
    pub fn new(node: &Node, settings: &Settings) -> Self {
        let try_peer = |peer| {
            let status = node.status(peer);
            let (address, value) = (status.probe_address.load(Relaxed), status.probe_value.load(Relaxed));
            let process = Mechanism::Cma.is_allowed(settings).then(|| node.process(peer)).flatten();
            let process =
                process.filter(|&id| id > 0 && cma::read_word(id, address).is_ok_and(|word| word == value));
            let segment = Some(status.segment.load(Relaxed)).filter(|&id| id != 0);
            let permit =
                segment.filter(|_| Mechanism::Xpmem.is_allowed(settings)).and_then(|id| Permit::get(id).ok());
            let reads_by = Mechanism::Mapped.bit()
                | process.map_or(0, |_| Mechanism::Cma.bit())
                | permit.as_ref().map_or(0, |_| Mechanism::Xpmem.bit());
            node.control(peer, node.me).reads_by.store(reads_by, Relaxed);
            (process, permit)
        };
        let cache = RegistrationCache::of(settings.caching);
        let keys = |peer| {
            let (process, permit) = if peer == node.me { (None, None) } else { try_peer(peer) };
            Keys { process, permit, heap: cache.peer_space(WINDOW), attached: cache.peer_space(WINDOW) }
        };
        Self { keys: (0..node.layout.ranks).map(keys).collect(), cache, in_use: FxHashMap::default() }
    }

    pub fn map(&mut self, node: &Node, peer: usize, loan: &Loan) -> Result<Option<*const u8>> {
        let malformed = || Error::system("read a peer's buffer", "its description is malformed");
        let mechanism = Mechanism::of(loan).ok_or_else(malformed)?;
        let end = loan.place.checked_add(loan.len).filter(|&end| end < 1 << 62).ok_or_else(malformed)?;
        let range = loan.place..end;
        let Keys { process, permit, heap, attached } = &self.keys[peer];
        let view = match (mechanism, permit) {
            (Mechanism::Mapped, _) if node.heap(peer).start <= loan.place && end <= node.heap(peer).end => {
                View::Mapped(
                    self.cache.pin(heap, range, |wide| Mapping::new(&*node.file, wide, Access::Read))?,
                )
            }
            (Mechanism::Xpmem, Some(permit)) => {
                match self.cache.pin(attached, range, |wide| permit.attach(wide)) {
                    Err(_) if process.is_some() => return Ok(None),
                    attachment => View::Attached(attachment?),
                }
            }
            (Mechanism::Cma, _) if process.is_some() => return Ok(None),
            _ => return Err(malformed()),
        };
        let address = view.translate(loan.place);
        self.in_use.insert((peer, loan.ticket), view);
        Ok(Some(address))
    }

    /// # Safety
    /// `into` is writable.
    pub unsafe fn read(&self, node: &Node, peer: usize, address: u64, into: *mut [u8]) -> Result<()> {
        let process = self.keys[peer].process;
        // SAFETY: the caller's promise.
        let read = unsafe { cma::read(process.unwrap_or_default(), address, into) };
        // The id of a dead process may have passed to another.
        if node.process(peer) != process {
            return Err(Error::system("read a peer's buffer", "its process has ended"));
        }
        read.map_err(|cause| {
            node.await_death(peer);
            Error::system("read a peer's buffer by CMA", format_args!("{cause}; set UNISONO_SINGLE_COPY=off"))
        })
    }

    pub fn confirm(&self, node: &Node, peer: usize, loan: &Loan) -> bool {
        let is_intact = self.in_use.get(&(peer, loan.ticket)).is_none_or(View::is_intact);
        let holds = lender::entry(node, peer, loan).holds(loan.ticket);
        if holds && !is_intact {
            node.await_death(peer);
        }
        holds && is_intact
    }

    pub fn give_back(&mut self, node: &Node, peer: usize, loan: &Loan) {
        lender::entry(node, peer, loan).give_back(loan.ticket);
        self.in_use.remove(&(peer, loan.ticket));
    }
}
