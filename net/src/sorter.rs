//! Puts the frames from all wires in order, and pieces in their senders' inboxes.

use std::collections::VecDeque;

use unisono_core::{ContextRank, Form, Head, Key, Lease, Loss, Sink};

use crate::frame::{Frame, Header, SEQUENCES};
use crate::loans::{Borrowed, Note};
use crate::peer::{Peers, Piece, cost};
use crate::pool::{Home, Payload, Pool};

/// What has to be done once the wires are free again.
pub enum Chore {
    Act(Frame, Payload),
    Mourn(Loss),
}

pub struct Sorter {
    pub peers: Peers,
    pub pool: Pool,
    pub borrowed: Borrowed,
    pub chores: VecDeque<(ContextRank, Chore)>,
    /// The wire that is being polled is that of the circuits.
    pub polls_circuits: bool,
    /// Frames and bytes that were received straight into a caller's buffer.
    pub landed: [u64; 2],
}

impl Sorter {
    pub fn new(ranks: u32) -> Self {
        let (pool, borrowed, chores) = Default::default();
        Self { peers: Peers::new(ranks), pool, borrowed, chores, polls_circuits: false, landed: [0; 2] }
    }

    /// See [`Transport::withdraw`](unisono_core::Transport::withdraw).
    pub fn withdraw(&mut self, from: ContextRank, key: &Key) {
        let peer = self.peers.of(from);
        if let Some(unused) = peer.offers.iter().position(|(envelope, _)| envelope.key == *key) {
            peer.offers.swap_remove(unused);
            return;
        }
        // Its call has failed, so the frame keeps only its place in the order.
        let mut void = |frame_key: &Key, payload: &mut Payload| {
            if frame_key == key && matches!(payload.home, Home::Caller) {
                *payload = self.pool.take(payload.bytes.len());
            }
        };
        let open = peer.open.iter_mut().filter_map(|(header, payload)| Some((header.as_mut()?, payload)));
        for (header, payload) in
            open.chain(peer.early.values_mut().map(|(header, payload)| (header, payload)))
        {
            if let Frame::Piece(_, envelope) = &header.frame {
                void(&envelope.key, payload);
            }
        }
        peer.inbox.range_mut(peer.handed..).for_each(|piece| void(&piece.envelope.key, &mut piece.payload));
    }

    #[inline(always)]
    fn sort(&mut self, from: ContextRank, header: Header, payload: Payload) {
        let peer = self.peers.of(from);
        if header.sequence != peer.expected {
            peer.early.insert(header.sequence, (header, payload));
            return;
        }
        self.accept(from, header, payload);
        if !self.peers.of(from).early.is_empty() {
            self.catch_up(from);
        }
    }

    #[inline(never)]
    fn catch_up(&mut self, from: ContextRank) {
        while let Some((header, payload)) =
            Some(self.peers.of(from)).and_then(|peer| peer.early.remove(&peer.expected))
        {
            self.accept(from, header, payload);
        }
    }

    #[inline(always)]
    fn accept(&mut self, from: ContextRank, header: Header, payload: Payload) {
        let peer = self.peers.of(from);
        (peer.expected, peer.credit, peer.has_spoken) =
            ((peer.expected + 1) % SEQUENCES, header.credit, true);
        match header.frame {
            Frame::Piece(form, envelope) => {
                let cost = cost(payload.bytes.len());
                if form == Form::Loan {
                    self.borrowed.note(from, bytemuck::pod_read_unaligned(payload.as_slice()));
                }
                peer.circuit.warm(cost);
                peer.inbox.push_back(Piece { form, envelope, payload, cost });
            }
            Frame::Credit => {}
            frame => self.chores.push_back((from, Chore::Act(frame, payload))),
        }
    }

    /// `None` if the frame is malformed, repeated, or from a peer that has been given up.
    #[inline(always)]
    fn admit(&mut self, from: ContextRank, head: &Head, len: usize) -> Option<Header> {
        let (header, peer) = (Header::decode(head)?, self.peers.of(from));
        let is_new = header.sequence.wrapping_sub(peer.expected) % SEQUENCES < SEQUENCES / 2;
        let fits = len == size_of::<Note>() || !matches!(header.frame, Frame::Piece(Form::Loan, _));
        (is_new && fits && peer.fate.is_none()).then_some(header)
    }
}

impl Sink for Sorter {
    fn deliver(&mut self, from: ContextRank, head: &Head, bytes: &[u8], lease: Option<Lease>) -> bool {
        let Some(header) = self.admit(from, head, bytes.len()) else { return false };
        let lease = lease.filter(|_| matches!(header.frame, Frame::Piece(..)));
        let payload = match lease {
            Some(lease) => Payload { bytes, home: Home::Wire(lease) },
            None => self.pool.copy(bytes),
        };
        self.sort(from, header, payload);
        lease.is_some()
    }

    fn has_place(&self, from: ContextRank) -> bool {
        self.peers.get(from).is_some_and(|peer| !peer.offers.is_empty())
    }

    fn place(&mut self, from: ContextRank, head: &Head, len: usize) -> *mut u8 {
        if let Some((_, payload)) =
            self.peers.of(from).open.as_ref().filter(|(_, open)| open.bytes.len() == len)
        {
            return payload.bytes.cast::<u8>().cast_mut();
        }
        let (header, peer) = (self.admit(from, head, len), self.peers.of(from));
        let frame = header.map(|header| header.frame);
        let offered = peer.offers.iter().position(|&(envelope, into)| {
            frame == Some(Frame::Piece(Form::Last, envelope)) && into.len() == len
        });
        let payload = match offered {
            Some(offer) => {
                self.landed = [self.landed[0] + 1, self.landed[1] + len as u64];
                Payload { bytes: peer.offers.swap_remove(offer).1, home: Home::Caller }
            }
            None => self.pool.take(len),
        };
        peer.open.insert((header, payload)).1.bytes.cast::<u8>().cast_mut()
    }

    fn complete(&mut self, from: ContextRank) {
        if let Some((Some(header), payload)) = self.peers.of(from).open.take() {
            self.sort(from, header, payload);
        }
    }

    fn lose(&mut self, peer: ContextRank, loss: Loss) {
        // Once we have hung up, the peer may free its half. By the time of a chore, ours may be gone too.
        if !self.polls_circuits || !self.peers.of(peer).circuit.has_hung_up() {
            self.chores.push_back((peer, Chore::Mourn(loss)));
        }
    }
}
