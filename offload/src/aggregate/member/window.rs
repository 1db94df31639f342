//! A member's pieces, from when they are given until their results are taken, and the order in which they go.
//!
//! Members begin calls in any order, and the aggregator has room for only [`Terms::chunks`] of each one's. So a
//! piece is announced first, once it lies here whole. The results of these openings come in one order for all
//! members, and confirmed pieces are sent in that order, before anything else. Pieces that are not yet confirmed
//! may use only half of the room. The oldest confirmed piece therefore always has the other half on every member,
//! and needs nothing more of any caller: it ends, whatever is held back.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unisono_core::{ContextRank, Error, Key, Kind, Piece, Result, Snag};

use crate::aggregate::message::{Breach, Message, Name, Statement, Terms};

/// The most buffers that are kept for later pieces.
const SPARES: usize = 4;
/// The most pieces of one call.
const PIECES_AHEAD: usize = 64;

#[derive(Clone, Copy)]
enum Standing {
    Unconfirmed,
    Confirmed,
    Disputed(Statement),
}

struct Flight {
    name: Name,
    statement: Statement,
    is_wanted: bool,
    /// The result replaces what was given, a chunk at a time.
    bytes: Vec<u8>,
    chunks: usize,
    sent: usize,
    summed: usize,
    standing: Standing,
}

impl Flight {
    fn has_landed(&self) -> bool {
        matches!(self.standing, Standing::Confirmed) && self.summed == self.chunks
    }

    fn store(&mut self, place: std::ops::Range<usize>, result: &[u8]) -> Result<(), Breach> {
        match self.is_wanted {
            true if result.len() != place.len() => return Err(Breach("a result of the wrong length")),
            true => self.bytes[place].copy_from_slice(result),
            false => {}
        }
        Ok(())
    }
}

/// Each call's pieces, in order. A call without any has no entry.
#[derive(Default)]
struct Calls(FxHashMap<(u64, u32), VecDeque<Flight>>);

impl Calls {
    fn flight(&mut self, name: Name) -> Option<&mut Flight> {
        let flights = self.0.get_mut(&name.call())?;
        let index = name.after(&flights.front()?.name);
        flights.get_mut(index)
    }
}

pub struct Window {
    terms: Terms,
    me: ContextRank,
    calls: Calls,
    unannounced: VecDeque<Name>,
    /// These two hold the pieces that have chunks to send.
    confirmed: VecDeque<Name>,
    unconfirmed: VecDeque<Name>,
    /// What has been given or sent, and has no result yet.
    openings: usize,
    chunks: usize,
    /// Those of the chunks whose pieces are not confirmed.
    early_chunks: usize,
    spares: Vec<Vec<u8>>,
}

impl Window {
    pub fn new(terms: Terms, me: ContextRank) -> Self {
        let [unannounced, confirmed, unconfirmed] = Default::default();
        let (calls, spares) = Default::default();
        Self {
            terms,
            me,
            calls,
            unannounced,
            confirmed,
            unconfirmed,
            openings: 0,
            chunks: 0,
            early_chunks: 0,
            spares,
        }
    }

    /// See [`Conduit::give`](unisono_core::Conduit::give).
    pub fn give(
        &mut self,
        piece: &Piece,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        let name = Name::new(&piece.envelope.key, piece.fragment);
        self.check(name)?;
        if !self.has_room_for(name) {
            return Ok(false);
        }
        let mut bytes = self.spares.pop().unwrap_or_default();
        bytes.resize(piece.len, 0);
        fill(&mut bytes)?;
        self.calls.0.entry(name.call()).or_default().push_back(Flight {
            name,
            statement: Statement {
                envelope: piece.envelope.to_words(),
                len: piece.len as u32,
                rank: self.me.0,
            },
            is_wanted: piece.root == self.me || !piece.envelope.signature.kind().is_some_and(Kind::is_rooted),
            bytes,
            chunks: self.terms.chunks_of(piece.len),
            sent: 0,
            summed: 0,
            standing: Standing::Unconfirmed,
        });
        self.unannounced.push_back(name);
        self.openings += 1;
        Ok(true)
    }

    /// Most openings are kept for calls that have no piece here, so that hundreds of calls may be held back.
    fn has_room_for(&self, name: Name) -> bool {
        let Terms { chunk_bytes, chunks, openings, .. } = self.terms;
        let Some(flights) = self.calls.0.get(&name.call()) else { return self.openings < openings as usize };
        let ahead: usize = flights.iter().skip(1).map(|flight| flight.bytes.len()).sum();
        self.openings < openings as usize / 4
            && flights.len() < PIECES_AHEAD
            && ahead < chunks as usize * chunk_bytes as usize
    }

    /// See [`Conduit::take`](unisono_core::Conduit::take).
    pub fn take(&mut self, piece: &Piece, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool, Snag> {
        let name = Name::new(&piece.envelope.key, piece.fragment);
        self.check(name)?;
        let Some(flight) = self.calls.flight(name).filter(|flight| flight.has_landed()) else {
            return Ok(false);
        };
        drain(&flight.bytes)?;
        flight.is_wanted = false;
        self.retire(name);
        Ok(true)
    }

    /// Whether all of the call's results have come.
    pub fn finish(&self, call: &Key) -> Result<bool, Snag> {
        let name = Name::new(call, 0);
        self.check(name).map(|()| !self.calls.0.contains_key(&name.call()))
    }

    /// Fails if the call's oldest piece is disputed. A later one is in its turn.
    fn check(&self, name: Name) -> Result<(), Snag> {
        let oldest = self.calls.0.get(&name.call()).and_then(VecDeque::front);
        match oldest.map(|flight| (flight.statement, flight.standing)) {
            Some((ours, Standing::Disputed(theirs))) if ours.envelope == theirs.envelope => {
                let cause = format_args!("rank {} of the job cuts it into other fragments", theirs.rank);
                Err(Error::system("aggregate the call", cause).into())
            }
            Some((_, Standing::Disputed(theirs))) => {
                Err(Snag::Mismatch(ContextRank(theirs.rank), theirs.envelope()))
            }
            _ => Ok(()),
        }
    }

    /// Forgets the pieces at the front of a call that nobody needs any more.
    fn retire(&mut self, name: Name) {
        let Some(flights) = self.calls.0.get_mut(&name.call()) else { return };
        while flights.front().is_some_and(|flight| flight.has_landed() && !flight.is_wanted) {
            self.spares.extend(flights.pop_front().map(|flight| flight.bytes));
            self.spares.truncate(SPARES);
        }
        if flights.is_empty() {
            self.calls.0.remove(&name.call());
        }
    }

    /// Whether some result has yet to come.
    pub fn is_waiting(&self) -> bool {
        self.openings + self.chunks + self.confirmed.len() > 0
    }

    /// The call's first piece that some member may not have given.
    pub fn first_unconfirmed(&self, call: &Key) -> Option<Name> {
        let mut flights = self.calls.0.get(&Name::new(call, 0).call())?.iter();
        flights.find(|flight| matches!(flight.standing, Standing::Unconfirmed)).map(|flight| flight.name)
    }

    /// Writes the next message for the aggregator, if one may go.
    pub fn next(&mut self, into: &mut Vec<u8>) -> bool {
        if let Some(name) = self.unannounced.pop_front() {
            let flight = self.calls.flight(name).expect("a piece stays until its results have come");
            let data = if flight.chunks == 0 { &flight.bytes[..] } else { &[] };
            Message::Opening { statement: flight.statement, is_wanted: flight.is_wanted, data }
                .write(name, into);
            self.unconfirmed.extend((flight.chunks > 0).then_some(name));
            return true;
        }
        let (room, is_early) = (self.terms.chunks as usize, self.confirmed.is_empty());
        let has_room = self.chunks < room && (!is_early || self.early_chunks < room / 2);
        let queue = if is_early { &mut self.unconfirmed } else { &mut self.confirmed };
        let Some(&name) = queue.front().filter(|_| has_room) else { return false };
        let flight = self.calls.flight(name).expect("a piece stays until its results have come");
        Message::Chunk(&flight.bytes[self.terms.place(flight.sent, flight.bytes.len())]).write(name, into);
        flight.sent += 1;
        if flight.sent == flight.chunks {
            queue.pop_front();
        }
        self.chunks += 1;
        self.early_chunks += usize::from(is_early);
        true
    }

    /// Takes in a message from the aggregator.
    pub fn accept(&mut self, bytes: &[u8]) -> Result<(), Breach> {
        const UNASKED: Breach = Breach("a result that was not asked for");
        let (name, message) = Message::read(bytes)?;
        let flight = self.calls.flight(name).ok_or(UNASKED)?;
        match (message, flight.standing) {
            (Message::Opening { statement, data, .. }, Standing::Unconfirmed)
                if statement.agrees_with(&flight.statement) && !self.unannounced.contains(&name) =>
            {
                flight.store(0..if flight.chunks == 0 { flight.bytes.len() } else { 0 }, data)?;
                flight.standing = Standing::Confirmed;
                self.openings -= 1;
                self.early_chunks -= flight.sent;
                if let Some(index) = self.unconfirmed.iter().position(|&other| other == name) {
                    self.confirmed.extend(self.unconfirmed.remove(index));
                }
            }
            (Message::Chunk(data), Standing::Confirmed) if flight.summed < flight.sent => {
                flight.store(self.terms.place(flight.summed, flight.bytes.len()), data)?;
                flight.summed += 1;
                self.chunks -= 1;
            }
            (Message::Mismatch(statements), Standing::Unconfirmed) => {
                let theirs = statements.into_iter().find(|theirs| !theirs.agrees_with(&flight.statement));
                flight.standing = Standing::Disputed(theirs.ok_or(UNASKED)?);
            }
            _ => return Err(UNASKED),
        }
        self.retire(name);
        Ok(())
    }
}
