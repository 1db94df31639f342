//! Puts the parts together as a [`Transport`].

use std::sync::Arc;

use unisono_core::{
    Arrival, Bootstrap, Capabilities, Channel, ContextRank, Envelope, Link, Loan, MemoryKind, Peek,
    PeerState, Result, Settings, Traffic, Transport,
};
use unisono_memory::RegistrationCache;

use crate::borrower::{self, Borrower};
use crate::bulletin::Bulletin;
use crate::heap::Heap;
use crate::inbox::Inbox;
use crate::layout::{BLOCK_BYTES, POOL_BYTES};
use crate::lender::{self, Lender, Mechanism};
use crate::node::Node;
use crate::outbox::{Outbox, Receivers, Tally};
use crate::rendezvous::{self, Whereabouts};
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
    whereabouts: Whereabouts,
    _segment: Option<Segment>,
    /// Everything above points into it.
    node: Node,
}

// SAFETY: its pointers lead into the node's mapping, which it keeps alive and which belongs to no thread.
unsafe impl Send for Shm {}

impl Shm {
    /// Connects the ranks of each node. Every rank of the job calls it, and all fail if one does.
    /// Unless it `may_share`, each rank is a node of its own.
    pub fn connect(bootstrap: &mut dyn Bootstrap, settings: &Settings, may_share: bool) -> Result<Self> {
        let name = Channel::default().derive_from_bytes(settings.node.as_deref().unwrap_or("").as_bytes()).0;
        let name = if may_share { name } else { bootstrap.rank().0.into() };
        let (node, whereabouts, segment) =
            rendezvous::meet(bootstrap, name, |node| borrower::invite(node, settings))?;
        // SAFETY: the call takes no pointer.
        let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1);
        let crowding = node.crowding().max(f64::from(whereabouts.on_machine[0]) / cores as f64);
        let members = &whereabouts.members;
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
            capabilities: capabilities(crowding),
            whereabouts,
            _segment: segment,
            node,
        })
    }

    /// Has XPMEM and CMA follow these settings, as far as those that it connected with allow.
    pub fn tune_single_copy(&mut self, settings: &Settings) {
        self.lender.use_kernel(&self.node, settings);
    }

    /// The allocator of buffers that peers map directly.
    pub fn heap(&self) -> &Arc<Heap> {
        &self.lender.heap
    }

    /// The context's registration cache, which its other transports share.
    pub fn cache(&self) -> &Arc<RegistrationCache> {
        &self.borrower.cache
    }

    /// Whether that rank is on this node. The methods of [`Transport`] take no other.
    #[inline(always)]
    pub fn is_near(&self, rank: ContextRank) -> bool {
        self.local(rank) < self.inboxes.len()
    }

    /// The number of ranks on this node.
    pub fn node_size(&self) -> u32 {
        self.inboxes.len() as u32
    }

    /// A number that is the same for ranks that reach each other by loopback.
    pub fn machine(&self) -> u64 {
        self.whereabouts.machine
    }

    /// This rank's number among those on its kernel.
    pub fn machine_rank(&self) -> u32 {
        self.whereabouts.on_machine[1]
    }

    /// Reads, on any thread, the call that this rank announced last.
    pub fn last_call(&self) -> impl Fn() -> Option<Envelope> + Send + use<> {
        let (file, me) = (Arc::clone(&self.node.file), self.node.me);
        move || file.status(me).last_call.read().map(Envelope::from_words)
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

    fn node_of(&self, rank: ContextRank) -> ContextRank {
        self.whereabouts.nodes[rank.index()]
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
    fn shortest_loan(&self, _: Option<ContextRank>) -> usize {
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
        // SAFETY: the caller's promise.
        let chosen = unsafe { self.lender.choose(&self.node, peers.clone(), buffer, piecemeal) };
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

    fn is_returned(&mut self, _: ContextRank, loan: &Loan) -> bool {
        lender::entry(&self.node, self.node.me, loan).is_returned(loan.ticket)
    }

    fn end_loan(&mut self, _: ContextRank, loan: &Loan) {
        self.lender.close(&self.node, loan);
    }

    fn map(&mut self, from: ContextRank, loan: &Loan) -> Result<Option<*const u8>> {
        self.borrower.map(&self.node, self.local(from), loan)
    }

    unsafe fn read(
        &mut self,
        from: ContextRank,
        loan: &Loan,
        offset: usize,
        into: *mut [u8],
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.borrower.read(&self.node, self.local(from), loan.place + offset as u64, into) }
            .map(|()| true)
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

    fn senders(&mut self, peers: &mut Vec<(ContextRank, bool)>) {
        let members = self.whereabouts.members.iter().enumerate();
        peers
            .extend(members.filter(|(number, _)| *number != self.node.me).map(|(_, &member)| (member, true)));
    }

    fn traffic(&self) -> Vec<Traffic> {
        let copied = [("slots", self.outbox.in_slots), ("ring", self.outbox.in_ring)];
        let lent = Mechanism::ALL.map(Mechanism::name).into_iter().zip(self.lender.tallies);
        let row =
            |(mechanism, Tally(messages, bytes))| Traffic { transport: NAME, mechanism, messages, bytes };
        copied.into_iter().chain(lent).map(row).collect()
    }
}
