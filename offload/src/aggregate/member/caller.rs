//! A member's letters: each is sent again until it is answered, or has had its tries.
//!
//! Tries are counted, and not time, so a rank that was stopped for a while blames nobody.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use unisono_core::{Address, ContextRank, Datagrams, Result};

use super::{Pulse, failure};
use crate::aggregate::duplex::{ASKING_INTERVAL, BROKEN_WAY, Stall};
use crate::aggregate::letter::{Cover, Errand, Letter, Mail, NO_RANK, Outcome};
use crate::aggregate::message::{Name, Terms};
use crate::aggregate::{Key, draw_number};
use crate::station::Tenant;
use crate::stream::Counts;

const TRY_INTERVAL: Duration = Duration::from_millis(100);
/// A team that cannot open falls back, but one that loses its aggregator fails. So that has longer to answer.
const TRIES_AT_OPENING: u32 = 40;
const TRIES_IN_A_CALL: u32 = 80;
/// After so many, it also finds out how far its letters get.
const TRIES_BEFORE_TRACING: u32 = 8;

/// How to reach an aggregator.
#[derive(Clone)]
pub struct Contact {
    /// As the user wrote it.
    pub name: String,
    /// Where it listens for UDP.
    pub address: Address,
    /// One that it accepts.
    pub key: Key,
}

/// A request that has no answer yet.
struct Attempt {
    tries: u32,
    due: Instant,
    /// How many aggregators are known to answer, and what the last says of the next.
    reached: u8,
    complaint: String,
}

/// Does no I/O of its own.
pub struct Caller {
    contact: Contact,
    mailbox: u64,
    request: Letter,
    attempt: Option<Attempt>,
    answer: Option<Result<Letter>>,
    /// The member's results and backlog when it was last watched, and since when neither has moved.
    progress: (u64, Option<u64>),
    quiet_since: Option<Instant>,
    stall: Stall,
    missing: (Name, Vec<ContextRank>),
}

impl Caller {
    /// It sends nothing yet.
    pub fn new(contact: Contact) -> Result<Self> {
        let (attempt, answer, progress, quiet_since, stall, missing) = Default::default();
        let (mailbox, request) = (draw_number()?, Letter::zeroed());
        Ok(Self { contact, mailbox, request, attempt, answer, progress, quiet_since, stall, missing })
    }

    /// What its answers are marked with.
    pub fn mailbox(&self) -> u64 {
        self.mailbox
    }

    /// Asks for the [`Chain`](super::Chain). It takes packets that long by UDP, and by UD unless that is zero.
    pub fn greet(&mut self, longest: [usize; 2], now: Instant) {
        let mut letter = Letter::new(Errand::Greet);
        letter.berth.longest = longest.map(|longest| longest.try_into().unwrap_or(u16::MAX));
        self.post(letter, now);
    }

    /// Sends a [petition](super::Tree::petition). All members pass the same other arguments. The answer makes a [`Member`](super::Member).
    pub fn join(&mut self, mut petition: Letter, session: [u8; 16], job: u64, terms: Terms, now: Instant) {
        (petition.session, petition.job, petition.terms) = (session, job, terms);
        petition.berth.instance = self.mailbox;
        self.post(petition, now);
    }

    fn post(&mut self, mut letter: Letter, now: Instant) {
        letter.ticket = self.request.ticket.wrapping_add(1);
        let complaint =
            "does not answer; check that `unisono aggregate` runs there, and that UDP reaches it".into();
        (self.request, self.answer) = (letter, None);
        self.attempt = Some(Attempt { tries: 0, due: now, reached: 0, complaint });
    }

    /// The outcome of the last request, once.
    pub fn answer(&mut self) -> Option<Result<Letter>> {
        self.answer.take()
    }

    /// Asks after the session while the member waits in vain. It fails if no result can come any more.
    pub fn watch(&mut self, pulse: Pulse, now: Instant) -> Result<()> {
        let progress = (pulse.results, pulse.backlog);
        if std::mem::replace(&mut self.progress, progress) != progress || !pulse.is_waiting {
            (self.attempt, self.answer, self.quiet_since) = (None, None, None);
        }
        if let Some(answer) = self.answer.take().transpose()? {
            if self.stall.note(pulse.backlog, now) {
                return Err(failure(&self.contact.name, format_args!("is out of reach: {BROKEN_WAY}")));
            }
            let missing = answer.missing.into_iter().filter(|&rank| rank != NO_RANK);
            (self.missing, self.quiet_since) = ((answer.piece, missing.map(ContextRank).collect()), None);
        }
        if pulse.is_waiting
            && self.attempt.is_none()
            && now >= *self.quiet_since.get_or_insert(now) + ASKING_INTERVAL
        {
            let mut letter = self.request;
            (letter.errand, letter.piece) = (Errand::Ask as u8, pulse.piece);
            self.post(letter, now);
        }
        Ok(())
    }

    /// Some ranks that had not given the piece which the member [wonders about](super::Member::wonder_about).
    pub fn missing(&self, pulse: Pulse) -> &[ContextRank] {
        if self.missing.0 == pulse.piece { &self.missing.1 } else { &[] }
    }

    fn conclude(&mut self, answer: Result<Letter, String>) {
        self.answer = Some(answer.map_err(|complaint| failure(&self.contact.name, complaint)));
        self.attempt = None;
    }
}

impl Tenant for Caller {
    fn receive(&mut self, _: Option<Address>, packet: &mut [u8], now: Instant) -> bool {
        let mail = Mail::open(packet, std::slice::from_ref(&self.contact.key)).ok().filter(|mail| {
            let Mail { cover, mailbox, letter, .. } = mail;
            *cover != Cover::Request
                && (*mailbox, letter.ticket, letter.level) == (self.mailbox, self.request.ticket, 0)
        });
        let (Some(Mail { letter, .. }), Some(attempt)) = (mail, &mut self.attempt) else { return false };
        match letter.outcome() {
            _ if letter.errand() == Some(Errand::Trace) => {
                if letter.levels > attempt.reached {
                    (attempt.reached, attempt.complaint) = (letter.levels, letter.text());
                }
            }
            Outcome::Stale => (self.request.hops, attempt.due) = (letter.hops, now),
            Outcome::Done => self.conclude(Ok(letter)),
            Outcome::Refused => self.conclude(Err(letter.text())),
        }
        true
    }

    fn flush(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> Option<Instant> {
        let attempt = self.attempt.as_mut()?;
        if now < attempt.due {
            return Some(attempt.due);
        }
        let is_in_call = self.request.errand() == Some(Errand::Ask);
        if attempt.tries == if is_in_call { TRIES_IN_A_CALL } else { TRIES_AT_OPENING } {
            let complaint = std::mem::take(&mut attempt.complaint);
            self.conclude(Err(complaint));
            return None;
        }
        (attempt.tries, attempt.due) = (attempt.tries + 1, now + TRY_INTERVAL);
        let mut trace = Letter::new(Errand::Trace);
        (trace.ticket, trace.levels) = (self.request.ticket, attempt.reached + 1);
        let traces = attempt.tries > TRIES_BEFORE_TRACING && trace.levels < self.request.levels;
        for letter in [&self.request].into_iter().chain(traces.then_some(&trace)) {
            letter.send(Cover::Request, &self.contact.key, self.mailbox, wire, &self.contact.address);
            counts.probes.add(Letter::BYTES);
        }
        Some(attempt.due)
    }

    fn close(&mut self, _: Instant) {
        self.attempt = None;
    }

    fn is_settled(&self) -> bool {
        true
    }

    fn give_up_on(&mut self, _: &dyn Fn(ContextRank) -> bool) {}
}
