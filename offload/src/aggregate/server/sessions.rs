//! An aggregator's sessions: whose packet is whose, whose timer is next, and why recent ones ended.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unisono_core::Compute;

use super::Host;
use super::quota::Claim;
use super::session::{Link, Session, Way, Wires};
use crate::stream::{Counts, sooner};

/// How many ended sessions are remembered.
const REMEMBERED: usize = 4096;

/// For so long a parent that has missed a session's farewell gets another when it probes.
const FAREWELL_TIME: Duration = Duration::from_secs(30);

/// Which key, and the members' secret name for the session.
pub type Id = (usize, [u8; 16]);

#[derive(Default)]
pub struct Sessions {
    /// By their numbers in the log.
    live: BTreeMap<u64, Session>,
    opened: u64,
    numbers: BTreeMap<Id, u64>,
    ways: FxHashMap<u64, (u64, Way)>,
    /// Those that have had packets or letters since their last flush.
    stirred: Vec<u64>,
    turns: usize,
    /// No session is due before this.
    due: Option<Instant>,
    /// So that all members hear one reason, and a repeated letter opens nothing.
    ended: BTreeMap<Id, String>,
    ended_order: VecDeque<Id>,
    /// The closed ways to the parent, and when each is forgotten.
    farewells: Vec<(Link, Instant)>,
}

impl Sessions {
    pub fn claims(&self) -> impl ExactSizeIterator<Item = Claim> {
        self.live.values().map(|session| session.claim)
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Returns its number.
    pub fn open(&mut self, session: Session) -> u64 {
        self.opened += 1;
        self.numbers.insert((session.claim.key, session.id), self.opened);
        self.live.insert(self.opened, session);
        self.opened
    }

    /// The session, which is flushed afterwards, or the reason why it has ended if that is known.
    pub fn find(&mut self, id: &Id) -> Result<&mut Session, Option<String>> {
        let number = self.numbers.get(id).ok_or_else(|| self.ended.get(id).cloned())?;
        self.stirred.push(*number);
        self.live.get_mut(number).ok_or(None)
    }

    /// Hands a session the packets with that mark from now on.
    pub fn route(&mut self, conduit: u64, id: &Id, way: Way) {
        self.ways.entry(conduit).or_insert((self.numbers[id], way));
    }

    pub fn remember(&mut self, id: Id, reason: String) {
        if self.ended_order.len() == REMEMBERED {
            self.ended_order.pop_front().and_then(|oldest| self.ended.remove(&oldest));
        }
        self.ended.insert(id, reason);
        self.ended_order.push_back(id);
    }

    pub fn receive(&mut self, conduit: u64, packet: &mut [u8], now: Instant, compute: &mut dyn Compute) {
        let Some(&(number, way)) = self.ways.get(&conduit) else {
            let closed = self.farewells.iter_mut().find(|(link, _)| link.duplex.conduit() == conduit);
            if closed.is_some_and(|(link, _)| link.duplex.receive(packet, now, |_| Ok(())) == Ok(true)) {
                self.due = Some(now);
            }
            return;
        };
        let is_useful =
            self.live.get_mut(&number).is_some_and(|session| session.receive(way, packet, now, compute));
        if is_useful && self.stirred.last() != Some(&number) {
            self.stirred.push(number);
        }
    }

    /// Flushes the sessions that have been stirred or are due, and ends those that are over.
    pub fn flush(&mut self, wires: &mut Wires, host: &mut dyn Host, patience: Duration, now: Instant) {
        if self.due.is_some_and(|due| due <= now) {
            self.due = None;
            self.farewells.retain(|&(_, end)| now < end);
            for (Link { duplex, carrier, .. }, end) in &mut self.farewells {
                let wire = &mut *wires[*carrier as usize];
                let due = duplex.flush(wire, now, &mut Counts::default(), &mut Vec::new(), |_| false);
                self.due = sooner(self.due, due.or(Some(*end)));
            }
            for (&number, session) in &mut self.live {
                if session.due.is_some_and(|due| due <= now) {
                    session.review(host, patience, now);
                    self.stirred.push(number);
                } else {
                    self.due = sooner(self.due, session.due);
                }
            }
        }
        let mut stirred = std::mem::take(&mut self.stirred);
        stirred.sort_unstable();
        stirred.dedup();
        // When the link is full, the first to be flushed gets what room there is. So they take turns at that.
        self.turns = self.turns.wrapping_add(1);
        let first = self.turns.checked_rem(stirred.len()).unwrap_or(0);
        stirred.rotate_left(first);
        for number in stirred.drain(..) {
            let Some(session) = self.live.get_mut(&number) else { continue };
            let closed = session.is_over().then(|| session.close(now));
            session.flush(wires, now, &mut Counts::default());
            match closed {
                Some(conduits) => self.end(number, &conduits, host, now),
                None => self.due = sooner(self.due, session.due),
            }
        }
        self.stirred = stirred;
    }

    fn end(&mut self, number: u64, conduits: &[u64], host: &mut dyn Host, now: Instant) {
        let Some(mut session) = self.live.remove(&number) else { return };
        let (id, failure) = ((session.claim.key, session.id), session.failure.take());
        for conduit in conduits {
            // A parent chooses its own marks, and might have chosen another session's.
            if self.ways.get(conduit).is_some_and(|&(owner, _)| owner == number) {
                self.ways.remove(conduit);
            }
        }
        self.numbers.remove(&id);
        match &failure {
            Some(failure) => host.log(format_args!("session {number} failed: this aggregator {failure}")),
            None if session.desertion.is_some() => {
                host.log(format_args!("session {number} reclaimed: its job has ended or is silent"))
            }
            None => host.log(format_args!("session {number} closed")),
        }
        let farewell = session.desertion.unwrap_or("has closed the session: other members have left it");
        self.remember(id, failure.unwrap_or_else(|| farewell.into()));
        if let Some(link) = session.into_parent().filter(|_| self.farewells.len() < REMEMBERED) {
            self.farewells.push((link, now + FAREWELL_TIME));
            self.due = sooner(self.due, Some(now + FAREWELL_TIME));
        }
    }
}
