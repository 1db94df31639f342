//! A transport unlike shared memory: slow, cramped, apt to take part of a message, and without loans.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use unisono_core::{
    Arrival, Capabilities, ContextRank, Envelope, Form, Link, Loan, MemoryKind, PeerState, Result, Traffic,
    Transport,
};

use super::nodes::{BETWEEN_NODES, Nodes};
use super::{Dice, Time};

pub const FRAGMENT_BYTES: usize = 64;
pub const QUEUE_PIECES: usize = 3;
const LONGEST_DELAY_MICROS: usize = 40;

struct Piece {
    due: Duration,
    envelope: Envelope,
    form: Form,
    payload: Vec<u8>,
}

/// From one rank to another. A piece takes up room until it is released.
#[derive(Default)]
struct Queue {
    pieces: VecDeque<Piece>,
    received: usize,
}

#[derive(Default)]
pub struct Network {
    queues: HashMap<[ContextRank; 2], Queue>,
    pub nodes: Option<Nodes>,
    pub dead: Option<ContextRank>,
    pub partial_sends: usize,
    pub refused_sends: usize,
}

impl Network {
    fn queue(&mut self, from: ContextRank, to: ContextRank) -> &mut Queue {
        self.queues.entry([from, to]).or_default()
    }

    pub fn is_drained(&self) -> bool {
        self.queues.values().all(|queue| queue.pieces.is_empty())
    }
}

/// One rank's end of the network.
pub struct Port {
    pub me: ContextRank,
    pub network: Rc<RefCell<Network>>,
    pub time: Time,
    pub dice: Dice,
}

impl Transport for Port {
    fn capabilities(&self) -> &Capabilities {
        &Capabilities {
            name: "simulated",
            memory: &[MemoryKind::Host],
            fragment_bytes: FRAGMENT_BYTES,
            buffered_bytes: QUEUE_PIECES * FRAGMENT_BYTES,
            link: Link {
                latency_ns: 2e4,
                overhead_ns: 1e3,
                bytes_per_ns: 0.01,
                multicast: false,
                crowding: 1.0,
            },
        }
    }

    fn across_nodes(&self) -> Option<&Capabilities> {
        self.network.borrow().nodes.is_some().then_some(&BETWEEN_NODES)
    }

    fn node_of(&self, rank: ContextRank) -> ContextRank {
        self.network.borrow().nodes.as_ref().map_or(ContextRank(0), |nodes| nodes.node_of(rank))
    }

    unsafe fn send(
        &mut self,
        to: &[ContextRank],
        envelope: &Envelope,
        payload: *const [u8],
    ) -> Option<usize> {
        let mut network = self.network.borrow_mut();
        network.nodes.iter_mut().for_each(|nodes| nodes.note_send(self.me, to));
        if to.iter().any(|&peer| network.queue(self.me, peer).pieces.len() == QUEUE_PIECES) {
            network.refused_sends += 1;
            return None;
        }
        // SAFETY: the caller's promise. An empty payload may be null, and is not read.
        let payload = if payload.is_empty() { &[] } else { unsafe { &*payload } };
        let (taken, form) = match payload.len() {
            len @ 2.. if self.dice.below(4) == 0 => (1 + self.dice.below(len - 1), Form::More),
            len => (len, Form::Last),
        };
        network.partial_sends += usize::from(form == Form::More);
        for &peer in to {
            let due = self.time.now() + Duration::from_micros(self.dice.below(LONGEST_DELAY_MICROS) as u64);
            let piece = Piece { due, envelope: *envelope, form, payload: payload[..taken].to_vec() };
            network.queue(self.me, peer).pieces.push_back(piece);
        }
        Some(taken)
    }

    fn is_behind(&mut self, peer: ContextRank) -> bool {
        !self.network.borrow_mut().queue(self.me, peer).pieces.is_empty()
    }

    fn receive(&mut self, from: ContextRank) -> Result<Option<Arrival>> {
        let mut network = self.network.borrow_mut();
        let Queue { pieces, received } = network.queue(from, self.me);
        let next = pieces.get(*received).filter(|piece| piece.due <= self.time.now());
        *received += usize::from(next.is_some());
        Ok(next.map(|piece| Arrival { envelope: piece.envelope, form: piece.form, payload: &*piece.payload }))
    }

    fn release(&mut self, from: ContextRank) {
        let mut network = self.network.borrow_mut();
        let Queue { pieces, received } = network.queue(from, self.me);
        *received = received.checked_sub(1).expect("only a received piece is released");
        // Work that still reads the piece must give a wrong result, not the right one by luck.
        pieces[0].payload.fill(0xA5);
        std::hint::black_box(pieces.pop_front());
    }

    fn shortest_loan(&self, _: Option<ContextRank>) -> usize {
        usize::MAX
    }

    unsafe fn lend(
        &mut self,
        _: &[ContextRank],
        _: &Envelope,
        _: *const [u8],
        _: bool,
        _: &mut Vec<(ContextRank, Loan)>,
    ) -> bool {
        false
    }

    fn is_returned(&mut self, _: ContextRank, _: &Loan) -> bool {
        unreachable!("nothing is lent")
    }

    fn end_loan(&mut self, _: ContextRank, _: &Loan) {
        unreachable!("nothing is lent")
    }

    fn map(&mut self, _: ContextRank, _: &Loan) -> Result<Option<*const u8>> {
        unreachable!("nothing is lent")
    }

    unsafe fn read(&mut self, _: ContextRank, _: &Loan, _: usize, _: *mut [u8]) -> Result<bool> {
        unreachable!("nothing is lent")
    }

    fn confirm(&mut self, _: ContextRank, _: &Loan) -> bool {
        unreachable!("nothing is lent")
    }

    fn return_loan(&mut self, _: ContextRank, _: &Loan) {
        unreachable!("nothing is lent")
    }

    fn announce(&mut self, _: &Envelope) {}

    fn inspect(&mut self, peer: ContextRank) -> PeerState {
        if self.network.borrow().dead == Some(peer) { PeerState::Dead } else { PeerState::Alive(None) }
    }

    fn senders(&mut self, _: &mut Vec<(ContextRank, bool)>) {}

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}
