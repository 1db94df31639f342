//! The end of a stream that numbers packets, keeps them, and repairs.

mod recovery;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use unisono_core::{Address, Datagrams};

use super::pace::{RoundTrip, Window};
use super::peer::{Mark, Peer};
use super::report::Report;
use super::{Counts, Kind, RETRY, Terms, sooner};
use crate::seal::{self, Header, Lane, Seal};

/// The most packets that the endpoint is handed at once.
const BATCH: usize = 64;
/// The packets between reports, if the window allows and the receivers are few.
const STRIDE: u64 = 24;
/// The buffers that a settled stream keeps for its next packets.
const IDLE_SPARES: usize = 256;

struct Kept {
    packet: Vec<u8>,
    /// When it was first sent, and after how many probes.
    went: Option<(Instant, u64)>,
    /// When it was sent to the group again.
    regrouped: Option<Mark>,
}

/// The sender of a stream. Its receivers are known by their places in the list that it was made with.
pub struct Sender {
    seal: Arc<Seal>,
    lane: Lane,
    group: Option<Address>,
    terms: Terms,
    peers: Vec<Peer>,
    /// From the first packet that some receiver lacks, which has the number `base`.
    kept: VecDeque<Kept>,
    spare: Vec<Vec<u8>>,
    base: u64,
    /// Packets are sealed when they are about to go, since only then is their kind known.
    sealed: u64,
    sent: u64,
    last_urgent: u64,
    probes: u64,
    /// The least, among the receivers, of the packets that are no longer on their way, and of the credit.
    arrived: u64,
    limit: u64,
    /// Every receiver's note, ored.
    notes: u64,
    has_news: bool,
    /// Whether some receiver misses something, and how many repairs are on their way.
    has_losses: bool,
    repairs_flying: u64,
    window: Window,
    share: u64,
    round_trip: RoundTrip,
    /// No probe is due before this.
    review_at: Option<Instant>,
}

impl Sender {
    /// A packet goes first to `group`, or without one to each receiver. No other sender may ever use `lane`.
    pub fn new(
        seal: Arc<Seal>,
        lane: Lane,
        receivers: impl IntoIterator<Item = Address>,
        group: Option<Address>,
        terms: Terms,
    ) -> Self {
        Self {
            seal,
            lane,
            group,
            terms,
            peers: receivers.into_iter().map(|address| Peer::new(address, terms.credit)).collect(),
            kept: VecDeque::new(),
            spare: Vec::new(),
            base: 0,
            sealed: 0,
            sent: 0,
            last_urgent: 0,
            probes: 0,
            arrived: 0,
            limit: terms.credit,
            notes: 0,
            has_news: false,
            has_losses: false,
            repairs_flying: 0,
            window: Window::new(terms.span().min(terms.depth as u64)),
            share: u64::MAX,
            round_trip: RoundTrip::new(terms.report_delay()),
            review_at: None,
        }
    }

    /// Queues a packet whose body has those parts, at most [`Terms::body`] in all. The caller bounds the
    /// memory, by [`Sender::unsent`] or [`Sender::kept`].
    pub fn push(&mut self, parts: &[&[u8]]) {
        let mut packet = self.spare.pop().unwrap_or_default();
        seal::lay_out(parts, &mut packet);
        assert!(packet.len() <= self.terms.longest, "a body fits in its packet");
        self.kept.push_back(Kept { packet, went: None, regrouped: None });
    }

    /// How many packets have ever been pushed.
    pub fn pushed(&self) -> u64 {
        self.base + self.kept.len() as u64
    }

    /// How many have yet to be sent for the first time.
    pub fn unsent(&self) -> usize {
        (self.pushed() - self.sent) as usize
    }

    /// How many some receiver lacked at the last flush, sent or not. With none, the stream is settled.
    pub fn kept(&self) -> usize {
        self.kept.len()
    }

    /// Keeps at most so many packets on their way, because others send to the same receivers.
    pub fn set_share(&mut self, packets: usize) {
        self.share = packets.max(1) as u64;
    }

    /// The [notes](super::Receiver::set_note) of all open receivers, ored, as of the last flush.
    pub fn notes(&self) -> u64 {
        self.notes
    }

    /// Probes each receiver whose note has one of those bits, until its note changes.
    pub fn ask(&mut self, bits: u64, now: Instant) {
        for peer in self.peers.iter_mut().filter(|peer| peer.report.note & bits != 0 && !peer.is_asked) {
            (peer.is_asked, peer.quiet_since) = (true, Some(now));
            self.review_at = Some(now);
        }
    }

    /// The receivers from which it needs a report or credit.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        (0..self.peers.len()).filter(|&receiver| self.peers[receiver].is_awaited(self.sent, self.pushed()))
    }

    /// The probes that a receiver has been sent since it last reported. The first ten take about a second,
    /// and each later one half a second.
    pub fn unanswered(&self, receiver: usize) -> u32 {
        self.peers[receiver].unanswered
    }

    /// Whether a receiver has closed, or been dropped.
    pub fn has_closed(&self, receiver: usize) -> bool {
        self.peers[receiver].is_closed()
    }

    /// Waits for a receiver no more.
    pub fn drop_receiver(&mut self, receiver: usize) {
        self.peers[receiver].close();
        self.has_news = true;
    }

    /// Takes an opened packet from a receiver. False if it was of no use.
    pub fn accept(&mut self, receiver: usize, header: &Header, body: &[u8], now: Instant) -> bool {
        let is_news = |peer: &&mut Peer| header.number > peer.reports && !peer.is_closed();
        let Some(peer) = self.peers.get_mut(receiver).filter(is_news) else { return false };
        let Some((report, bitmap)) = Report::parse(body).filter(|_| header.kind == Kind::Report as u8) else {
            return false;
        };
        if report.next == Report::CLOSED {
            self.drop_receiver(receiver);
            return true;
        }
        let highest = report.next.saturating_add(bitmap.end());
        if report.next < peer.report.next || highest < peer.highest || highest > self.sent {
            return false;
        }
        let kept = |number: u64| &self.kept[(number - self.base) as usize];
        let went = |number| kept(number).went.expect("it has been sent");
        // The answer to a probe may tell of packets that came long ago.
        let asked_at = match report.probe > peer.report.probe {
            true => peer.quiet_since.filter(|_| report.probe == peer.probe && peer.fruitless > 0),
            false => (highest > peer.highest).then(|| went(peer.highest).0),
        };
        asked_at.inspect(|&asked_at| self.round_trip.sample(now.saturating_duration_since(asked_at)));
        let marks = |number| (Mark { sent: number + 1, probes: went(number).1 }, kept(number).regrouped);
        if let Some(lost) = peer.update(report, &bitmap, self.sent, now, marks) {
            self.window.on_loss(lost, self.sent);
            self.has_losses = true;
        }
        (peer.reports, self.has_news) = (header.number, true);
        true
    }

    /// Sends what is due, and says when to call it again, if nothing is pushed or accepted before then.
    pub fn flush(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> Option<Instant> {
        // No report will come to move the window on, so what is left would be kept for ever.
        if self.peers.iter().all(Peer::is_closed) {
            [self.base, self.sealed, self.sent, self.arrived] = [self.pushed(); 4];
            (self.kept, self.notes) = Default::default();
            return None;
        }
        let has_news = std::mem::take(&mut self.has_news);
        if has_news {
            self.take_stock();
        }
        let had_room =
            (!self.has_losses || self.repair(wire, now, counts)) && self.send_new(wire, now, counts);
        if has_news || self.review_at.is_none_or(|at| at <= now) {
            self.review(wire, now, counts);
        }
        sooner(self.review_at, (!had_room).then(|| now + RETRY))
    }

    /// Finds how far the slowest receivers have come, and forgets what all have.
    fn take_stock(&mut self) {
        let (mut base, mut arrived) = (self.sent, self.sent);
        (self.limit, self.notes) = (u64::MAX, 0);
        for Peer { report, decided, .. } in &self.peers {
            (base, arrived) = (base.min(report.next), arrived.min(*decided));
            (self.limit, self.notes) = (self.limit.min(report.limit), self.notes | report.note);
        }
        if !self.round_trip.was_long() {
            self.window.on_arrival(arrived - self.arrived);
        }
        self.spare.extend(self.kept.drain(..(base - self.base) as usize).map(|kept| kept.packet));
        (self.base, self.arrived) = (base, arrived);
        if self.kept.is_empty() {
            self.spare.truncate(IDLE_SPARES);
        }
    }

    /// The most packets that may be on their way.
    fn flight(&self) -> u64 {
        self.window.size().min(self.share)
    }

    /// False if the endpoint had no room.
    fn send_new(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> bool {
        let flight = self.flight();
        let stop = self.pushed().min(self.limit).min(self.base + self.terms.span());
        let end = stop.min(self.arrived + flight.saturating_sub(self.repairs_flying));
        let stride = STRIDE.max(2 * self.peers.len() as u64).min((flight * 3).div_ceil(4));
        while self.sent < end {
            let numbers = self.sent..end.min(self.sent + BATCH as u64);
            for number in self.sealed..numbers.end {
                let kind = match number + 1 {
                    count if count >= self.last_urgent + stride => Kind::Urgent,
                    count if count == stop => Kind::Last,
                    _ => Kind::Data,
                };
                if kind == Kind::Urgent {
                    self.last_urgent = number + 1;
                }
                let packet = &mut self.kept[(number - self.base) as usize].packet;
                self.seal.close(self.lane, kind as u8, number, packet);
                self.sealed = number + 1;
            }
            let places = (numbers.start - self.base) as usize..(numbers.end - self.base) as usize;
            let mut batch = [&[][..]; BATCH];
            batch
                .iter_mut()
                .zip(self.kept.range(places.clone()))
                .for_each(|(slot, kept)| *slot = &kept.packet);
            let gone = self.send_to_all(wire, &batch[..places.len()], counts);
            self.kept
                .range_mut(places.clone())
                .take(gone)
                .for_each(|kept| kept.went = Some((now, self.probes)));
            self.sent += gone as u64;
            self.review_at = sooner(self.review_at, Some(now + self.round_trip.patience(0)));
            if gone < places.len() {
                return false;
            }
        }
        true
    }

    /// How many packets count as sent. One that only some receivers were sent is lost to the others.
    fn send_to_all(&self, wire: &mut dyn Datagrams, mut batch: &[&[u8]], counts: &mut Counts) -> usize {
        let open = self.peers.iter().filter(|peer| self.group.is_none() && !peer.is_closed());
        for (place, to) in self.group.iter().chain(open.map(|peer| &peer.address)).enumerate() {
            let gone = &batch[..wire.send(to, batch)];
            gone.iter().for_each(|packet| counts.sent.add(packet.len()));
            if place == 0 {
                batch = gone;
            }
        }
        batch.len()
    }
}
