//! The two streams between a child and its parent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use unisono_core::{Address, Datagrams};

use super::letter::Berth;
use super::message::{Breach, Terms};
use crate::seal::{Lane, OVERHEAD, Seal};
use crate::stream::{self, Counts, End, Receiver, Sender, sooner};

/// The packets that a stream holds beside a window of chunks.
const SLACK: usize = 32;
/// How often a member asks after its session while it waits.
pub const ASKING_INTERVAL: Duration = Duration::from_millis(250);
/// So many of those must get through, while no data does, for a way to count as broken.
const FRUITLESS_ASKS: u32 = 32;
pub const BROKEN_WAY: &str = "letters get through, but data does not; check the MTU and the firewall";

/// Its number is the lane's.
#[derive(Clone, Copy)]
pub enum Side {
    Parent,
    Child,
}

pub struct Duplex {
    seal: Arc<Seal>,
    lane: Lane,
    /// Absent once this end has closed.
    sender: Option<Sender>,
    receiver: Receiver,
    room: usize,
    /// The longest message.
    longest: usize,
}

impl Duplex {
    /// `grant` is the parent's, and `depth` the other end's.
    pub fn new(side: Side, grant: &Berth, other: Address, depth: u32, terms: &Terms) -> Self {
        let seal = Arc::new(Seal::new(grant.conduit, &grant.secret));
        let (lane, room) = (Lane { from: side as u16, to: 1 - side as u16 }, terms.chunks as usize + SLACK);
        let longest = terms.longest();
        let terms = stream::Terms {
            longest: (longest + OVERHEAD).max(stream::SHORTEST_PACKET),
            depth: depth.max(1) as usize,
            credit: room as u64,
            receivers: 1,
        };
        let sender = Some(Sender::new(seal.clone(), lane, [other], None, terms));
        let receiver = Receiver::new(seal.clone(), lane, other, terms);
        Self { seal, lane, sender, receiver, room, longest }
    }

    /// The most memory that one end uses for packets.
    pub fn bytes(terms: &Terms) -> u64 {
        2 * (u64::from(terms.chunks) + SLACK as u64) * (terms.longest() + OVERHEAD) as u64
    }

    pub fn conduit(&self) -> u64 {
        self.seal.conduit()
    }

    /// Shows `deliver` the messages that are now in order. False if the packet was of no use.
    pub fn receive(
        &mut self,
        packet: &mut [u8],
        now: Instant,
        mut deliver: impl FnMut(&[u8]) -> Result<(), Breach>,
    ) -> Result<bool, Breach> {
        let opened = self.seal.open(packet).filter(|(header, _)| header.lane.to == self.lane.from);
        let Some((header, body)) = opened else { return Ok(false) };
        if End::of(&header) == Some(End::Sender) {
            return Ok(self.sender.as_mut().is_some_and(|sender| sender.accept(0, &header, body, now)));
        }
        if body.len() > self.longest {
            return Err(Breach("a longer packet than the terms allow"));
        }
        let mut outcome = Ok(());
        let is_useful = self.receiver.accept(&header, body, now, |message| {
            if outcome.is_ok() && !message.is_empty() {
                outcome = deliver(message);
            }
        });
        if self.sender.is_some() {
            self.receiver.grant(self.receiver.delivered() + self.room as u64, now);
        }
        outcome.map(|()| is_useful)
    }

    /// Sends what `next` writes, while it has a message and the stream has room, and says when to call it again.
    pub fn flush(
        &mut self,
        wire: &mut dyn Datagrams,
        now: Instant,
        counts: &mut Counts,
        message: &mut Vec<u8>,
        mut next: impl FnMut(&mut Vec<u8>) -> bool,
    ) -> Option<Instant> {
        let mut due = None;
        while let Some(sender) = &mut self.sender {
            while sender.kept() < self.room && next(message) {
                sender.push(&[message]);
            }
            let was_full = sender.kept() >= self.room;
            due = sender.flush(wire, now, counts);
            // Only a flush forgets what has been acknowledged.
            if !was_full || sender.kept() >= self.room {
                break;
            }
        }
        sooner(due, self.receiver.flush(wire, now, counts))
    }

    /// Has the other end show that it is there.
    pub fn ping(&mut self) {
        self.sender.iter_mut().for_each(|sender| sender.push(&[]));
    }

    /// How many packets the other end has acknowledged, if it has not acknowledged all.
    pub fn backlog(&self) -> Option<u64> {
        let sender = self.sender.as_ref().filter(|sender| sender.kept() > 0)?;
        Some(sender.pushed() - sender.kept() as u64)
    }

    /// Frees its packets. It says farewell at the next flush, and whenever it is probed.
    pub fn close(&mut self, now: Instant) {
        self.sender = None;
        self.receiver.close(now);
    }

    /// Whether either end has closed.
    pub fn has_closed(&self) -> bool {
        self.sender.as_ref().is_none_or(|sender| sender.has_closed(0))
    }
}

/// Tells a broken way from a peer that is not running: that one neither sends nor answers letters.
#[derive(Default)]
pub struct Stall {
    backlog: Option<u64>,
    letters: u32,
    counted_at: Option<Instant>,
}

impl Stall {
    /// A letter has come from the other end of a stream with that [backlog](Duplex::backlog). True if the way is broken.
    pub fn note(&mut self, backlog: Option<u64>, now: Instant) -> bool {
        if backlog.is_none() || backlog != self.backlog {
            *self = Self { backlog, ..Self::default() };
        } else if self.counted_at.is_none_or(|then| now >= then + ASKING_INTERVAL / 2) {
            (self.letters, self.counted_at) = (self.letters + 1, Some(now));
        }
        self.letters >= FRUITLESS_ASKS
    }
}
