//! What a sender knows of one receiver, and how it tells a lost packet from a late one.

use std::collections::BTreeMap;
use std::time::Instant;

use unisono_core::Address;

use super::report::{Bitmap, Report};

/// So many later packets must have come for one to count as lost.
const OVERTAKERS: u64 = 3;

/// A moment in the order of sending: the data packets and probes that went before it.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    pub sent: u64,
    pub probes: u64,
}

/// What has been done about a packet that a receiver misses.
#[derive(Clone, Copy)]
pub enum Repair {
    Due,
    Went(Mark),
}

pub struct Peer {
    pub address: Address,
    /// Its newest report, and the number of that.
    pub report: Report,
    pub reports: u64,
    /// One past the highest packet that it has.
    pub highest: u64,
    /// Each packet before this has come to it or is lost.
    pub decided: u64,
    pub repairs: BTreeMap<u64, Repair>,
    /// When it last made progress, or was probed.
    pub quiet_since: Option<Instant>,
    /// The last probe that it was sent.
    pub probe: u64,
    /// Probes since its last report.
    pub unanswered: u32,
    /// Probes since its last progress.
    pub fruitless: u32,
    /// The layer above waits for a new note.
    pub is_asked: bool,
}

impl Peer {
    pub fn new(address: Address, credit: u64) -> Self {
        Self {
            address,
            report: Report { next: 0, limit: credit, probe: 0, note: 0 },
            reports: 0,
            highest: 0,
            decided: 0,
            repairs: BTreeMap::new(),
            quiet_since: None,
            probe: 0,
            unanswered: 0,
            fruitless: 0,
            is_asked: false,
        }
    }

    /// From now on it has everything, and holds nothing up.
    pub fn close(&mut self) {
        self.report = Report { next: Report::CLOSED, limit: u64::MAX, probe: 0, note: 0 };
        (self.decided, self.unanswered, self.is_asked) = (u64::MAX, 0, false);
        self.repairs.clear();
    }

    pub fn is_closed(&self) -> bool {
        self.report.next == Report::CLOSED
    }

    /// Whether the sender needs a report from it, having sent and queued so many packets.
    pub fn is_awaited(&self, sent: u64, queued: u64) -> bool {
        self.report.next < sent || (sent < queued && self.report.limit <= sent) || self.is_asked
    }

    /// Takes a newer report, and returns the highest packet that it newly shows to be lost. `went` says when
    /// a packet was first sent, and when it was sent to the group again.
    pub fn update(
        &mut self,
        report: Report,
        bitmap: &Bitmap,
        sent: u64,
        now: Instant,
        went: impl Fn(u64) -> (Mark, Option<Mark>),
    ) -> Option<u64> {
        let (old, highest) = (std::mem::replace(&mut self.report, report), report.next + bitmap.end());
        let has_progressed = (old.next, old.limit, old.note, self.highest)
            != (report.next, report.limit, report.note, highest);
        (self.highest, self.unanswered) = (highest, 0);
        self.is_asked &= old.note == report.note;

        let misses = |number: u64| number >= report.next && !bitmap.has(number - report.next);
        self.repairs.retain(|&number, _| misses(number));
        let is_overtaken = |went: Mark| highest >= went.sent + OVERTAKERS || report.probe > went.probes;
        let mut lost = None;
        self.decided = self.decided.max(report.next);
        while self.decided < sent && is_overtaken(went(self.decided).0) {
            if misses(self.decided) {
                let (first, again) = went(self.decided);
                self.repairs.insert(self.decided, Repair::Went(again.unwrap_or(first)));
            }
            self.decided += 1;
        }
        for (&number, repair) in &mut self.repairs {
            if matches!(*repair, Repair::Went(mark) if is_overtaken(mark)) {
                (*repair, lost) = (Repair::Due, Some(number));
            }
        }
        if has_progressed || lost.is_some() {
            (self.quiet_since, self.fruitless) = (Some(now), 0);
        }
        lost
    }
}
