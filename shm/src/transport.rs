//! Puts the parts together as a [`Transport`].

use std::sync::Arc;

use unisono_core::{
    Arrival, Bootstrap, Capabilities, ContextRank, Envelope, Link, Loan, MemoryKind, Peek, PeerState, Result,
    Settings, Traffic, Transport,
};

use crate::borrower::{self, Borrower};
use crate::bulletin::Bulletin;
use crate::heap::Heap;
use crate::inbox::Inbox;
use crate::layout::{BLOCK_BYTES, POOL_BYTES};
use crate::lender::{self, Lender, Mechanism};
use crate::node::Node;
use crate::outbox::{Outbox, Receivers, Tally};
use crate::rendezvous;
use crate::xpmem::Segment;

/// The transport's name in `UNISONO_TRANSPORTS`.
pub const NAME: &str = "shm";
const ELSEWHERE: u16 = u16::MAX;

/// What shared memory offers a node with so many ranks for each core.
pub fn capabilities(crowding: f64) -> Capabilities {
    Capabilities {
        name: NAME,
        memory: &[MemoryKind::Host],
        fragment_bytes: BLOCK_BYTES,
        buffered_bytes: POOL_BYTES,
        link: Link { latency_ns: 200.0, overhead_ns: 15.0, bytes_per_ns: 15.0, multicast: true, crowding },
    }
}

/// One rank's end of the shared-memory transport.
pub struct Shm {
    /// Each context rank's number within the node.
    local: Box<[u16]>,
    inboxes: Box<[Inbox]>,
    outbox: Outbox,
    last_call: *const Bulletin,
    lender: Lender,
    borrower: Borrower,
    capabilities: Capabilities,
    _segment: Option<Segment>,
    /// Everything above points into it.
    node: Node,
}

// SAFETY: its pointers lead into the node's mapping, which it keeps alive and which belongs to no thread.
unsafe impl Send for Shm {}

impl Shm {
    /// Connects the ranks of each node. Every rank of the job calls it, and all fail if one does.
    pub fn connect(bootstrap: &mut dyn Bootstrap, settings: &Settings) -> Result<Self> {
        let (node, members, segment) = rendezvous::meet(bootstrap, |node| borrower::invite(node, settings))?;
        let mut local = vec![ELSEWHERE; bootstrap.size() as usize];
        for (number, member) in members.iter().enumerate() {
            local[member.index()] = number as u16;
        }
        Ok(Self {
            local: local.into(),
            // SAFETY: this rank's end of each ring is made here and nowhere else, and is kept beside the node.
            inboxes: (0..members.len()).map(|peer| unsafe { Inbox::new(&node, peer) }).collect(),
            // SAFETY: as above.
            outbox: unsafe { Outbox::new(&node) },
            last_call: &node.status(node.me).last_call,
            lender: Lender::new(&node, settings),
            borrower: Borrower::new(&node, settings),
            capabilities: capabilities(node.crowding()),
            _segment: segment,
            node,
        })
    }

    /// The allocator of buffers that peers map directly.
    pub fn heap(&self) -> &Arc<Heap> {
        &self.lender.heap
    }

    #[inline(always)]
    fn local(&self, rank: ContextRank) -> usize {
        self.local[rank.index()].into()
    }
}

#[inline(always)]
fn receivers<'a>(local: &'a [u16], ranks: &'a [ContextRank]) -> impl Receivers + 'a {
    ranks.iter().map(|rank| local[rank.index()].into())
}

impl Transport for Shm {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn reaches(&self, peer: ContextRank) -> bool {
        self.local[peer.index()] != ELSEWHERE
    }

    #[inline(always)]
    unsafe fn send(
        &mut self,
        to: &[ContextRank],
        envelope: &Envelope,
        payload: *const [u8],
    ) -> Option<usize> {
        // SAFETY: the caller's promise.
        unsafe {
            match to {
                // Compiled apart, a send to one rank has no loops.
                [only] => self.outbox.send(std::iter::once(self.local(*only)), envelope, payload),
                _ => self.outbox.send(receivers(&self.local, to), envelope, payload),
            }
        }
    }

    fn is_behind(&mut self, peer: ContextRank) -> bool {
        self.outbox.is_behind(self.local(peer))
    }

    #[inline(always)]
    fn receive(&mut self, from: ContextRank) -> Result<Option<Arrival>> {
        self.inboxes[self.local(from)].receive()
    }

    #[inline(always)]
    fn peek(&mut self, from: ContextRank, envelope: &Envelope, len: usize, spins: u32) -> Peek {
        let peer = self.local(from);
        let answer = self.outbox.answer(peer, len);
        let seen = self.inboxes[peer].peek(envelope, len, spins);
        if let Peek::Expected(_) = seen {
            answer.claim();
        }
        seen
    }

    #[inline(always)]
    fn skip(&mut self, from: ContextRank) {
        let ring = &mut self.inboxes[self.local(from)].ring;
        ring.accept();
        ring.release();
    }

    #[inline(always)]
    fn release(&mut self, from: ContextRank) {
        self.inboxes[self.local(from)].ring.release();
    }

    #[inline]
    fn shortest_loan(&self) -> usize {
        self.lender.shortest()
    }

    unsafe fn lend(
        &mut self,
        to: &[ContextRank],
        envelope: &Envelope,
        buffer: *const [u8],
        piecemeal: bool,
        loans: &mut Vec<(ContextRank, Loan)>,
    ) -> bool {
        let peers = receivers(&self.local, to);
        let chosen = self.lender.choose(&self.node, peers.clone(), buffer, piecemeal);
        let Some((mechanism, place)) = chosen.filter(|_| self.outbox.has_room(peers.clone())) else {
            return false;
        };
        for (&rank, peer) in to.iter().zip(peers) {
            let loan = self.lender.open(&self.node, mechanism, place, buffer.len());
            // SAFETY: each ring has room.
            unsafe { self.outbox.send_loan(peer, envelope, &loan) };
            loans.push((rank, loan));
        }
        true
    }

    fn is_returned(&self, loan: &Loan) -> bool {
        lender::entry(&self.node, self.node.me, loan).is_returned(loan.ticket)
    }

    fn end_loan(&mut self, loan: &Loan) {
        self.lender.close(&self.node, loan);
    }

    fn map(&mut self, from: ContextRank, loan: &Loan) -> Result<Option<*const u8>> {
        self.borrower.map(&self.node, self.local(from), loan)
    }

    unsafe fn read(&mut self, from: ContextRank, loan: &Loan, offset: usize, into: *mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.borrower.read(&self.node, self.local(from), loan.place + offset as u64, into) }
    }

    fn confirm(&mut self, from: ContextRank, loan: &Loan) -> bool {
        self.borrower.confirm(&self.node, self.local(from), loan)
    }

    fn return_loan(&mut self, from: ContextRank, loan: &Loan) {
        self.borrower.give_back(&self.node, self.local(from), loan);
    }

    #[inline(always)]
    fn announce(&mut self, call: &Envelope) {
        // SAFETY: the bulletin lies in the node's mapping.
        unsafe { &*self.last_call }.write(call.to_words());
    }

    fn inspect(&mut self, peer: ContextRank) -> PeerState {
        self.node.inspect(self.local(peer))
    }

    fn traffic(&self) -> Vec<Traffic> {
        let copied = [("slots", self.outbox.in_slots), ("ring", self.outbox.in_ring)];
        let lent = Mechanism::ALL.map(Mechanism::name).into_iter().zip(self.lender.tallies);
        let row =
            |(mechanism, Tally(messages, bytes))| Traffic { transport: NAME, mechanism, messages, bytes };
        copied.into_iter().chain(lent).map(row).collect()
    }
}
