//! A rank's side.

mod caller;
mod conduit;
mod opening;
mod tree;
mod trial;
mod window;

use std::time::Instant;

use unisono_core::{Address, ContextRank, Datagrams, Error, Key, Piece, Result, Snag};

pub use caller::{Caller, Contact};
pub use opening::{Aggregate, Locate};
pub use tree::{Chain, Tree};

use super::duplex::{Duplex, Side};
use super::letter::{Carrier, Letter};
use super::message::{Breach, Name};
use crate::station::Tenant;
use crate::stream::Counts;
use window::Window;

/// A member's streams to its aggregator, and the pieces on them. It does no I/O of its own.
pub struct Member {
    aggregator: String,
    duplex: Duplex,
    window: Window,
    message: Vec<u8>,
    results: u64,
    /// The piece whose missing ranks the engine last wanted to know.
    piece: Name,
    breach: Option<Breach>,
}

/// How a [`Member`] fares, for its [`Caller`] to [watch](Caller::watch).
#[derive(Clone, Copy)]
pub struct Pulse {
    is_waiting: bool,
    results: u64,
    backlog: Option<u64>,
    piece: Name,
}

impl Member {
    /// Takes the seat that an aggregator's answer gives it.
    pub fn new(contact: &Contact, joined: &Letter) -> Self {
        let (hop, grant) = (&joined.hops[0], &joined.berth);
        let address = if hop.carrier() == Carrier::Ud { grant.address } else { contact.address };
        Self {
            aggregator: contact.name.clone(),
            duplex: Duplex::new(Side::Child, grant, address, grant.depth, &joined.terms),
            window: Window::new(joined.terms, ContextRank(hop.rank)),
            message: Vec::new(),
            results: 0,
            piece: Name::default(),
            breach: None,
        }
    }

    /// What its packets are marked with.
    pub fn conduit(&self) -> u64 {
        self.duplex.conduit()
    }

    /// See [`Conduit::give`](unisono_core::Conduit::give).
    pub fn give(
        &mut self,
        piece: &Piece,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        self.window.give(piece, fill)
    }

    /// See [`Conduit::take`](unisono_core::Conduit::take).
    pub fn take(&mut self, piece: &Piece, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool, Snag> {
        self.window.take(piece, drain)
    }

    /// Whether all of the call's results have come.
    pub fn finish(&self, call: &Key) -> Result<bool, Snag> {
        self.window.finish(call)
    }

    /// Has the aggregators asked who has not given that call.
    pub fn wonder_about(&mut self, call: &Key) -> Pulse {
        self.piece = self.window.first_unconfirmed(call).unwrap_or_default();
        self.vitals()
    }

    /// It fails if the aggregator has broken the protocol.
    pub fn pulse(&self) -> Result<Pulse> {
        match self.breach {
            Some(Breach(what)) => Err(failure(&self.aggregator, format_args!("sent {what}"))),
            None => Ok(self.vitals()),
        }
    }

    fn vitals(&self) -> Pulse {
        let Self { results, piece, .. } = *self;
        Pulse { is_waiting: self.window.is_waiting(), results, backlog: self.duplex.backlog(), piece }
    }
}

impl Tenant for Member {
    fn receive(&mut self, _: Option<Address>, packet: &mut [u8], now: Instant) -> bool {
        let received = self.duplex.receive(packet, now, |message| {
            self.results += 1;
            self.breach.map_or_else(|| self.window.accept(message), Err)
        });
        self.breach = self.breach.or(received.err());
        received.unwrap_or(true)
    }

    fn flush(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> Option<Instant> {
        self.duplex.flush(wire, now, counts, &mut self.message, |into| self.window.next(into))
    }

    fn close(&mut self, now: Instant) {
        self.duplex.close(now);
    }

    /// A call ends only when its results show that all it gave has arrived.
    fn is_settled(&self) -> bool {
        true
    }

    fn give_up_on(&mut self, _: &dyn Fn(ContextRank) -> bool) {}
}

fn failure(aggregator: &str, complaint: impl std::fmt::Display) -> Error {
    Error::new(unisono_core::ErrorKind::System, format_args!("the aggregator at {aggregator} {complaint}"))
}
