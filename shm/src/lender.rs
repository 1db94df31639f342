//! Decides whether a buffer is lent or copied, and keeps the books of what is lent.
//!
//! That is the sender's own choice, among the mechanisms that its receivers have shown to work. The
//! message says which was used, so ranks need no agreement, and the result's bits do not depend on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use unisono_core::settings::SingleCopy;
use unisono_core::{Loan, Settings};

use crate::freshness::Freshness;
use crate::heap::Heap;
use crate::layout::{INLINE_BYTES, LOANS};
use crate::ledger::Entry;
use crate::node::Node;
use crate::outbox::{Receivers, Tally};

/// How a receiver reads a lent buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// It is in the node's file.
    Mapped,
    Xpmem,
    Cma,
}

impl Mechanism {
    /// Best first.
    pub const ALL: [Self; 3] = [Self::Mapped, Self::Xpmem, Self::Cma];

    pub const fn name(self) -> &'static str {
        ["mapped", "xpmem", "cma"][self as usize]
    }

    pub const fn bit(self) -> u32 {
        1 << self as u32
    }

    /// The mechanism of a loan, unless its ticket is malformed.
    pub fn of(loan: &Loan) -> Option<Self> {
        Self::ALL.get(loan.ticket as usize / LOANS % 4).copied()
    }

    pub fn is_allowed(self, settings: &Settings) -> bool {
        use SingleCopy::*;
        matches!(
            (self, settings.single_copy),
            (Self::Mapped, _) | (_, Auto) | (Self::Xpmem, Xpmem) | (Self::Cma, Cma)
        )
    }

    /// The shortest buffer for which this is used. `None` if it never is.
    pub fn threshold(self, settings: &Settings) -> Option<usize> {
        let default = match self {
            Self::Mapped | Self::Xpmem => Some(32 << 10),
            Self::Cma if settings.single_copy == SingleCopy::Auto && ring_beats_cma() => None,
            Self::Cma => Some(256 << 10),
        };
        let set = settings.single_copy_min.map(|bytes| (bytes as usize).max(INLINE_BYTES + 1));
        set.or(default).filter(|_| self.is_allowed(settings))
    }
}

/// On AMD's processors, two cores copying through a ring outrun one core that pins pages and copies.
fn ring_beats_cma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The ledger entry of a loan that `lender` made.
pub fn entry<'a>(node: &'a Node, lender: usize, loan: &Loan) -> &'a Entry {
    &node.status(lender).ledger[loan.ticket as usize % LOANS]
}

pub struct Lender {
    pub heap: Arc<Heap>,
    /// By mechanism; `usize::MAX` for never.
    thresholds: [usize; 3],
    /// The least of them while the heap is empty, and while it is not.
    shortest: [usize; 2],
    /// A system call for each fragment costs more than CMA saves, so only a user's wish brings that about.
    cma_piecemeal: bool,
    /// Absent if the user has said which blocks are lent.
    freshness: Option<Freshness>,
    free_entries: Vec<u16>,
    serial: u64,
    pub tallies: [Tally; 3],
}

impl Lender {
    pub fn new(node: &Node, settings: &Settings) -> Self {
        let mut lender = Self {
            heap: Arc::new(Heap::new(Arc::clone(&node.file), node.heap(node.me))),
            thresholds: [Mechanism::Mapped.threshold(settings).unwrap_or(usize::MAX), usize::MAX, usize::MAX],
            shortest: [usize::MAX; 2],
            cma_piecemeal: settings.single_copy == SingleCopy::Cma,
            freshness: settings.single_copy_min.is_none().then(Freshness::new),
            free_entries: (0..LOANS as u16).collect(),
            serial: 0,
            tallies: Default::default(),
        };
        lender.use_kernel(node, settings);
        lender
    }

    /// Sets the thresholds of the mechanisms that go through the kernel.
    pub fn use_kernel(&mut self, node: &Node, settings: &Settings) {
        let is_exported = node.status(node.me).segment.load(Relaxed) != 0;
        let xpmem = Mechanism::Xpmem.threshold(settings).filter(|_| is_exported).unwrap_or(usize::MAX);
        let cma = Mechanism::Cma.threshold(settings).unwrap_or(usize::MAX);
        let mapped = self.thresholds[Mechanism::Mapped as usize];
        self.thresholds = [mapped, xpmem, cma];
        self.shortest = [xpmem.min(cma), xpmem.min(cma).min(mapped)];
    }

    #[inline]
    pub fn shortest(&self) -> usize {
        self.shortest[usize::from(self.heap.is_used())]
    }

    /// How all the receivers can read the buffer, and where they will find it.
    ///
    /// # Safety
    /// The buffer is readable.
    pub unsafe fn choose(
        &mut self,
        node: &Node,
        to: impl Receivers,
        buffer: *const [u8],
        piecemeal: bool,
    ) -> Option<(Mechanism, u64)> {
        let long_enough =
            Mechanism::ALL.into_iter().filter(|&way| buffer.len() >= self.thresholds[way as usize]);
        let mut usable = long_enough.filter(|way| {
            to.clone().all(|peer| node.control(node.me, peer).reads_by.load(Relaxed) & way.bit() != 0)
        });
        let chosen = usable.find_map(|way| match way {
            Mechanism::Mapped => self.heap.offset_of(buffer).map(|offset| (way, offset)),
            Mechanism::Cma if piecemeal && !self.cma_piecemeal => None,
            Mechanism::Xpmem | Mechanism::Cma => Some((way, buffer.expose_provenance() as u64)),
        });
        // SAFETY: the caller's promise.
        let mut is_rewritten =
            || self.freshness.as_mut().is_some_and(|it| unsafe { it.is_rewritten(buffer) });
        let has_entries = to.count() <= self.free_entries.len();
        chosen.filter(|&(way, _)| has_entries && (way == Mechanism::Cma || !is_rewritten()))
    }

    /// Opens one of the loans that [`Lender::choose`] allowed.
    pub fn open(&mut self, node: &Node, mechanism: Mechanism, place: u64, len: usize) -> Loan {
        let index = self.free_entries.pop().expect("choose() counted the free entries");
        self.serial += 1;
        let ticket = (self.serial * 4 + mechanism as u64) * LOANS as u64 + u64::from(index);
        let loan = Loan { len: len as u64, place, ticket };
        entry(node, node.me, &loan).open(ticket);
        self.tallies[mechanism as usize].count(len);
        loan
    }

    pub fn close(&mut self, node: &Node, loan: &Loan) {
        entry(node, node.me, loan).close();
        self.free_entries.push((loan.ticket % LOANS as u64) as u16);
    }
}
