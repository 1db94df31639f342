//! The one executor: it runs any schedule over any transport, and never waits for a peer.
//!
//! [`Whole`] runs a call that fits in one fragment, straight from the caller's buffers. [`Pipeline`]
//! runs everything else. They send the same messages, so each rank picks for itself.

mod buffers;
mod crossing;
mod mailbox;
mod pace;
mod packer;
mod pipeline;
mod program;
mod rolls;
mod stash;
mod steps;
mod whole;

use unisono_algorithms::{Incoming, Input, Step};
use unisono_core::{
    Arrival, Call, Compute, ContextRank, Envelope, Error, Form, Key, Part, TeamRank, Transport,
};
use unisono_reduce::Spare;

use crate::arguments::Geometry;
pub use crossing::Seat;
pub use mailbox::Mailbox;
pub use pace::Pace;
use packer::Packer;
pub use pipeline::Pipeline;
pub use program::Program;
pub use whole::Whole;

/// One rank's part in one call.
pub struct Work<'a> {
    pub call: &'a Call<'a>,
    pub geometry: &'a Geometry,
    pub program: &'a Program,
    /// Each message carries this, with its own part, and its own size if counts are uneven.
    pub envelope: &'a Envelope,
    pub me: TeamRank,
    pub ranks: u32,
}

impl Work<'_> {
    #[inline(always)]
    fn envelope_of(&self, part: Part) -> Envelope {
        Envelope { key: self.key_of(part), ..*self.envelope }
    }

    #[inline(always)]
    fn key_of(&self, part: Part) -> Key {
        Key { part, ..self.envelope.key }
    }
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    Moved,
    Stuck,
}

/// Why a call cannot go on.
pub enum Fault {
    Mismatch {
        peer: ContextRank,
        theirs: Envelope,
        ours: Envelope,
    },
    /// Something from this peer could not be read.
    Unreadable(ContextRank, Error),
    /// The peer took back a buffer that we were reading.
    Revoked(ContextRank),
    /// The team has failed in another call, or on another rank.
    Reported(Error),
    /// All members have ended the call alike, so the team is unharmed.
    Declined(Error),
    Local(Error),
}

pub type Outcome<T> = Result<T, Box<Fault>>;

impl From<Error> for Box<Fault> {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(Fault::Local(error))
    }
}

/// What all the calls of one context share.
pub struct Executor<T, C> {
    pub mailbox: Mailbox<T>,
    pub compute: C,
    pub packer: Packer,
    /// The operands of the reduction at hand.
    inputs: Vec<*const u8>,
    /// These hold nothing from one step to the next.
    staging: Spare,
    folding: Spare,
}

impl<T: Transport, C: Compute> Executor<T, C> {
    pub fn new(transport: T, compute: C, ranks: u32) -> Self {
        let (staging, packer, folding) = Default::default();
        let inputs = Vec::with_capacity(ranks.min(1024) as usize);
        Self { mailbox: Mailbox::new(transport, ranks), compute, packer, inputs, staging, folding }
    }

    /// Sends what is left of a message. True once all of it has gone.
    ///
    /// # Safety
    /// The payload is readable.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        to: &[ContextRank],
        envelope: &Envelope,
        payload: *const [u8],
        sent: &mut usize,
    ) -> bool {
        loop {
            let left = payload.len() - *sent;
            let rest = std::ptr::slice_from_raw_parts(payload.cast::<u8>().wrapping_add(*sent), left);
            // SAFETY: the rest is within the payload, and a schedule names no receiver twice.
            match unsafe { self.mailbox.transport.send(to, envelope, rest) } {
                Some(taken) if taken == left => break,
                Some(taken) => *sent += taken,
                None => return false,
            }
        }
        *sent = 0;
        true
    }

    /// The message, if it has come. It is a loan or has `len` bytes, and its sender made the same call.
    #[inline(always)]
    fn expect(&mut self, peer: ContextRank, ours: &Envelope, len: usize) -> Outcome<Option<Arrival>> {
        let found = self.mailbox.find(peer, &ours.key).map_err(|error| unreadable(peer, error))?;
        let Some(arrival) = found else { return Ok(None) };
        let theirs = &arrival.envelope;
        let fits = arrival.payload.len() == len || arrival.form == Form::Loan;
        if theirs.signature != ours.signature || theirs.bytes != ours.bytes || !fits {
            return Err(mismatch(peer, *theirs, *ours));
        }
        Ok(Some(arrival))
    }

    /// If a wanted message is absent, clears the way for it and notes its sender.
    fn await_message(&mut self, peer: ContextRank, key: &Key, awaited: &mut Vec<ContextRank>) -> Outcome<()> {
        if self.mailbox.find(peer, key).map_err(|error| unreadable(peer, error))?.is_none() {
            self.mailbox.evict(peer);
            awaited.push(peer);
        }
        Ok(())
    }

    /// Notes the receivers that may be holding up a send.
    fn await_room(&mut self, to: &[ContextRank], awaited: &mut Vec<ContextRank>) {
        awaited.extend(to.iter().filter(|&&peer| self.mailbox.transport.is_behind(peer)));
    }

    #[inline(always)]
    fn finish_computing(&mut self) {
        while self.compute.is_busy() {}
    }
}

/// The messages that a step waits for.
pub fn messages(step: &Step<ContextRank>) -> impl Iterator<Item = &Incoming<ContextRank>> {
    let (received, inputs): (_, &[_]) = match step {
        Step::Receive { message, .. } => (Some(message), &[]),
        Step::Reduce { inputs, .. } => (None, inputs),
        Step::Send { .. } | Step::Copy { .. } | Step::Give { .. } | Step::Take { .. } => (None, &[]),
    };
    received.into_iter().chain(inputs.iter().filter_map(|input| match input {
        Input::Message(message) => Some(message),
        Input::Local(_) => None,
    }))
}

#[cold]
fn unreadable(peer: ContextRank, error: Error) -> Box<Fault> {
    Box::new(Fault::Unreadable(peer, error))
}

#[cold]
fn mismatch(peer: ContextRank, theirs: Envelope, ours: Envelope) -> Box<Fault> {
    Box::new(Fault::Mismatch { peer, theirs, ours })
}
