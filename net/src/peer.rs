//! What is kept of a peer, from the first frame to or from it.

use std::collections::{HashMap, VecDeque};

use unisono_core::{Arrival, ContextRank, Envelope, Form, Key, Loan};

use crate::frame::{Frame, Header};
use crate::liveness::{Fate, Vigil};
use crate::pool::Payload;
use crate::switchboard::Circuit;
use crate::writes::Writes;

/// What a piece costs beside its payload, so that credit also bounds the number of short ones.
const PIECE_COST: u32 = 256;

/// The credit that a piece of this length takes until its receiver releases it.
#[inline(always)]
pub fn cost(len: usize) -> u32 {
    PIECE_COST + len as u32
}

pub struct Piece {
    pub form: Form,
    pub envelope: Envelope,
    pub payload: Payload,
    pub cost: u32,
}

impl Piece {
    #[inline(always)]
    pub fn arrival(&self) -> Arrival {
        let len = if self.form == Form::Loan { size_of::<Loan>() } else { self.payload.bytes.len() };
        let payload = std::ptr::slice_from_raw_parts(self.payload.bytes.cast(), len);
        Arrival { envelope: self.envelope, form: self.form, payload }
    }
}

/// The sums of credit wrap.
#[derive(Default)]
pub struct Peer {
    /// The number of the next frame to it.
    pub sequence: u32,
    /// The cost of all pieces that we have sent it, and of those that it has released.
    pub spent: u32,
    pub credit: u32,
    /// Frames that found no room, and for which no caller waits.
    pub backlog: VecDeque<(Frame, Vec<u8>)>,
    /// Pieces that the wire has taken but holds back, and that their senders think refused.
    pub held_back: Vec<Key>,
    pub was_refused: bool,
    /// What `freed` was when a piece last found no credit.
    pub freed_at_refusal: u32,

    /// The number of the next frame from it.
    pub expected: u32,
    pub has_spoken: bool,
    /// Frames that overtook that one, by number.
    pub early: HashMap<u32, (Header, Payload)>,
    /// The frame that is coming in parts. It has no header if it is malformed.
    pub open: Option<(Option<Header>, Payload)>,
    pub offers: Vec<(Envelope, *mut [u8])>,
    /// Its pieces, in order, until they are released. The first `handed` have been received.
    pub inbox: VecDeque<Piece>,
    pub handed: usize,
    /// The cost of all its pieces that we have released, and how much of that it has been told.
    pub freed: u32,
    pub told: u32,

    pub circuit: Circuit,
    pub writes: Writes,
    /// The bytes in the replies that it owes us.
    pub asked_bytes: usize,
    pub vigil: Vigil,
    pub fate: Option<Fate>,
}

/// A word for each rank of the job, and a [`Peer`] for each that has been talked to.
pub struct Peers {
    table: Box<[Option<Box<Peer>>]>,
    pub known: Vec<ContextRank>,
}

impl Peers {
    pub fn new(ranks: u32) -> Self {
        Self { table: (0..ranks).map(|_| None).collect(), known: Vec::new() }
    }

    #[inline(always)]
    pub fn get(&self, rank: ContextRank) -> Option<&Peer> {
        self.table[rank.index()].as_deref()
    }

    #[inline(always)]
    pub fn of(&mut self, rank: ContextRank) -> &mut Peer {
        self.table[rank.index()].get_or_insert_with(|| meet(&mut self.known, rank))
    }
}

#[cold]
fn meet(known: &mut Vec<ContextRank>, rank: ContextRank) -> Box<Peer> {
    known.push(rank);
    Box::default()
}
