//! The end of a stream that puts packets in order, and reports.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use unisono_core::{Address, Datagrams};

use super::report::{BITMAP_BYTES, Bitmap, Report};
use super::{Counts, Kind, RETRY, Terms, sooner};
use crate::seal::{Header, Lane, Seal};

/// How long a missing packet may be merely late.
const REORDERING: Duration = Duration::from_micros(150);
/// How often it says that it has closed, since nothing answers that.
const FAREWELLS: usize = 3;
/// The buffers that it keeps for the next packets that come early.
const MOST_SPARES: usize = 64;

/// One receiver of a stream.
pub struct Receiver {
    seal: Arc<Seal>,
    lane: Lane,
    sender: Address,
    terms: Terms,
    /// What the next report will say.
    state: Report,
    /// The limit that the last one gave.
    told_limit: u64,
    /// The bodies from the first missing packet to the highest that has come.
    early: VecDeque<Option<Vec<u8>>>,
    spare: Vec<Vec<u8>>,
    reports: u64,
    report_at: Option<Instant>,
    copies: usize,
    packet: Vec<u8>,
}

impl Receiver {
    /// Its reports go in `lane`, from this receiver to the sender. No other receiver may ever use that lane.
    pub fn new(seal: Arc<Seal>, lane: Lane, sender: Address, terms: Terms) -> Self {
        Self {
            seal,
            lane,
            sender,
            terms,
            state: Report { next: 0, limit: terms.credit, probe: 0, note: 0 },
            told_limit: terms.credit,
            early: VecDeque::new(),
            spare: Vec::new(),
            reports: 0,
            report_at: None,
            copies: 1,
            packet: Vec::new(),
        }
    }

    /// Takes an opened packet of the sender's, and shows `deliver` the bodies that are now in order.
    /// False if it was of no use.
    pub fn accept(&mut self, header: &Header, body: &[u8], now: Instant, deliver: impl FnMut(&[u8])) -> bool {
        match Kind::from_repr(header.kind) {
            None | Some(Kind::Report) => false,
            Some(Kind::Probe) => {
                let Ok(sent) = body.try_into().map(u64::from_le_bytes) else { return false };
                self.state.probe = self.state.probe.max(header.number);
                self.report_by(if self.state.next < sent { now + REORDERING } else { now });
                true
            }
            Some(kind) => self.accept_data(kind, header.number, body, now, deliver),
        }
    }

    fn accept_data(
        &mut self,
        kind: Kind,
        number: u64,
        body: &[u8],
        now: Instant,
        mut deliver: impl FnMut(&[u8]),
    ) -> bool {
        let is_allowed = |&ahead: &u64| ahead < self.terms.span() && number < self.state.limit;
        let Some(ahead) = number.checked_sub(self.state.next).filter(is_allowed) else { return false };
        let ahead = ahead as usize;
        if self.early.get(ahead).is_some_and(Option::is_some) {
            return false;
        }
        let opens_or_fills_gap = ahead != self.early.len();
        if ahead == 0 {
            deliver(body);
            self.early.pop_front();
            self.state.next += 1;
            while let Some(body) = self.early.front_mut().and_then(Option::take) {
                deliver(&body);
                self.spare.extend((self.spare.len() < MOST_SPARES).then_some(body));
                self.early.pop_front();
                self.state.next += 1;
            }
        } else {
            let mut kept = self.spare.pop().unwrap_or_default();
            body.clone_into(&mut kept);
            self.early.resize(self.early.len().max(ahead + 1), None);
            self.early[ahead] = Some(kept);
        }
        match kind {
            Kind::Urgent if self.early.is_empty() => self.report_by(now),
            _ if opens_or_fills_gap || kind == Kind::Urgent => self.report_by(now + REORDERING),
            Kind::Last => self.report_by(now + self.terms.report_delay()),
            _ => {}
        }
        true
    }

    /// How many packets it has delivered, while it is open.
    pub fn delivered(&self) -> u64 {
        self.state.next
    }

    /// Lets the sender send all packets before `limit`. Credit is never taken back.
    pub fn grant(&mut self, limit: u64, now: Instant) {
        self.state.limit = self.state.limit.max(limit);
        // News of it can wait for the next report while the sender has more left than it would gain.
        let left = self.told_limit.saturating_sub(self.state.next);
        if self.state.limit - self.told_limit >= left.max(1) {
            self.report_by(now);
        }
    }

    /// Sets the word that the sender reads by [`Sender::notes`](super::Sender::notes). It starts at zero.
    pub fn set_note(&mut self, note: u64, now: Instant) {
        if std::mem::replace(&mut self.state.note, note) != note {
            self.report_by(now);
        }
    }

    /// Tells the sender, now and whenever it probes, not to wait for this receiver any more.
    pub fn close(&mut self, now: Instant) {
        (self.early, self.spare) = Default::default();
        (self.state.next, self.copies) = (Report::CLOSED, FAREWELLS);
        self.report_by(now);
    }

    /// When it next wants to be flushed.
    pub fn deadline(&self) -> Option<Instant> {
        self.report_at
    }

    /// Sends a report if one is due, and returns its [deadline](Self::deadline).
    pub fn flush(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> Option<Instant> {
        if self.report_at.is_some_and(|at| at <= now) {
            let mut bitmap = [0; BITMAP_BYTES];
            let bitmap = Bitmap::write(self.early.iter().map(Option::is_some), &mut bitmap);
            self.reports += 1;
            let parts = [bytemuck::bytes_of(&self.state), bitmap];
            self.seal.wrap(self.lane, Kind::Report as u8, self.reports, &parts, &mut self.packet);
            let gone = wire.send(&self.sender, &[&self.packet[..]; FAREWELLS][..self.copies]);
            (0..gone).for_each(|_| counts.acknowledgements.add(self.packet.len()));
            (self.told_limit, self.copies) = (self.state.limit, 1);
            self.report_at = (gone == 0).then(|| now + RETRY);
        }
        self.report_at
    }

    fn report_by(&mut self, time: Instant) {
        self.report_at = sooner(self.report_at, Some(time));
    }
}
