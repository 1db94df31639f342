//! Shared memory for the ranks of this node, and the network for the rest, as one transport.

use unisono_core::{
    Arrival, Capabilities, ContextRank, Envelope, Key, Loan, Peek, PeerState, Result, Traffic, Transport,
};
use unisono_net::Network;
use unisono_shm::Shm;

use super::berth::Berth;

pub struct Transports {
    /// Absent if the job is on one node.
    pub network: Option<Network>,
    /// Present with the network.
    pub berth: Option<Berth>,
    pub shm: Shm,
}

impl Transports {
    #[cold]
    #[inline(always)]
    fn far(&mut self) -> &mut Network {
        self.network.as_mut().expect("a job of several nodes has a network")
    }
}

/// Calls the method of the transport that reaches the peer.
macro_rules! to {
    ($self:ident, $peer:expr, $($call:tt)*) => {
        if $self.shm.is_near($peer) { $self.shm.$($call)* } else { $self.far().$($call)* }
    };
}

impl Transport for Transports {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        self.shm.capabilities()
    }

    fn across_nodes(&self) -> Option<&Capabilities> {
        self.network.as_ref().map(Network::capabilities)
    }

    fn node_of(&self, rank: ContextRank) -> ContextRank {
        self.shm.node_of(rank)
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
                // With a copy for the network, the envelope of a call on one node stays in registers.
                [only] if !self.shm.is_near(*only) => self.far().send(to, &{ *envelope }, payload),
                _ => self.shm.send(to, envelope, payload),
            }
        }
    }

    fn is_behind(&mut self, peer: ContextRank) -> bool {
        to!(self, peer, is_behind(peer))
    }

    #[inline(always)]
    fn receive(&mut self, from: ContextRank) -> Result<Option<Arrival>> {
        to!(self, from, receive(from))
    }

    #[inline(always)]
    fn release(&mut self, from: ContextRank) {
        to!(self, from, release(from))
    }

    #[inline(always)]
    fn peek(&mut self, from: ContextRank, envelope: &Envelope, len: usize, spins: u32) -> Peek {
        to!(self, from, peek(from, &{ *envelope }, len, spins))
    }

    #[inline(always)]
    fn skip(&mut self, from: ContextRank) {
        to!(self, from, skip(from))
    }

    #[inline]
    unsafe fn offer(&mut self, from: ContextRank, envelope: &Envelope, into: *mut [u8]) -> bool {
        // SAFETY: the caller's promise.
        unsafe { to!(self, from, offer(from, envelope, into)) }
    }

    fn withdraw(&mut self, from: ContextRank, key: &Key) {
        to!(self, from, withdraw(from, key))
    }

    fn abandon(&mut self, call: &Key) {
        self.network.iter_mut().for_each(|network| network.abandon(call));
    }

    #[inline]
    fn shortest_loan(&self, to: Option<ContextRank>) -> usize {
        match (to, &self.network) {
            (Some(peer), Some(network)) if !self.shm.is_near(peer) => network.shortest_loan(to),
            _ => self.shm.shortest_loan(to),
        }
    }

    unsafe fn lend(
        &mut self,
        to: &[ContextRank],
        envelope: &Envelope,
        buffer: *const [u8],
        piecemeal: bool,
        loans: &mut Vec<(ContextRank, Loan)>,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { to!(self, to[0], lend(to, envelope, buffer, piecemeal, loans)) }
    }

    unsafe fn lend_on_device(
        &mut self,
        to: ContextRank,
        envelope: &Envelope,
        buffer: *const [u8],
    ) -> Option<Loan> {
        // SAFETY: the caller's promise.
        unsafe { to!(self, to, lend_on_device(to, envelope, buffer)) }
    }

    fn is_returned(&mut self, to: ContextRank, loan: &Loan) -> bool {
        to!(self, to, is_returned(to, loan))
    }

    fn end_loan(&mut self, to: ContextRank, loan: &Loan) {
        to!(self, to, end_loan(to, loan))
    }

    fn map(&mut self, from: ContextRank, loan: &Loan) -> Result<Option<*const u8>> {
        to!(self, from, map(from, loan))
    }

    unsafe fn read(
        &mut self,
        from: ContextRank,
        loan: &Loan,
        offset: usize,
        into: *mut [u8],
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { to!(self, from, read(from, loan, offset, into)) }
    }

    unsafe fn read_whole(&mut self, from: ContextRank, loan: &Loan, into: *mut [u8]) -> Option<Result<bool>> {
        // SAFETY: the caller's promise.
        unsafe { to!(self, from, read_whole(from, loan, into)) }
    }

    unsafe fn read_onto_device(
        &mut self,
        from: ContextRank,
        loan: &Loan,
        into: *mut [u8],
    ) -> Option<Result<bool>> {
        // SAFETY: the caller's promise.
        unsafe { to!(self, from, read_onto_device(from, loan, into)) }
    }

    fn confirm(&mut self, from: ContextRank, loan: &Loan) -> bool {
        to!(self, from, confirm(from, loan))
    }

    fn return_loan(&mut self, from: ContextRank, loan: &Loan) {
        to!(self, from, return_loan(from, loan))
    }

    /// The network reads it from shared memory when a peer asks.
    #[inline(always)]
    fn announce(&mut self, call: &Envelope) {
        self.shm.announce(call);
    }

    fn inquire(&mut self, peer: ContextRank) {
        to!(self, peer, inquire(peer))
    }

    fn inspect(&mut self, peer: ContextRank) -> PeerState {
        to!(self, peer, inspect(peer))
    }

    fn senders(&mut self, peers: &mut Vec<(ContextRank, bool)>) {
        self.shm.senders(peers);
        self.network.iter_mut().for_each(|network| network.senders(peers));
    }

    fn traffic(&self) -> Vec<Traffic> {
        self.shm.traffic().into_iter().chain(self.network.iter().flat_map(Network::traffic)).collect()
    }
}
