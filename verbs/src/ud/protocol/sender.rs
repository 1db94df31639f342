//! The sending half of a connection: what goes next, and what must go again.

use std::collections::VecDeque;

use super::packet::{ahead, first_bits};
use super::pool::Pool;
use super::timer::{NEVER, Time, Timer};

const FIRST_WINDOW: usize = 32;
pub const LEAST_WINDOW: usize = 4;
/// A packet is lost when one that went this many turns later has come.
const REORDERING: u64 = 3;

struct Kept {
    bytes: Vec<u8>,
    /// Its place among the connection's transmissions, when it last went.
    turn: u64,
    is_resent: bool,
}

/// Packets are named by their place in the queue, which is also their bit in the masks.
pub struct Sender {
    /// All that is not acknowledged, in sequence.
    queue: VecDeque<Kept>,
    first_sequence: u32,
    /// How many of them have gone at least once.
    sent: usize,
    arrived: u64,
    lost: u64,
    /// Those that go again after a timeout, whatever the window.
    probes: u64,
    turn: u64,
    /// The congestion window: one more for each window that arrives, and half after a loss.
    window: usize,
    widest_window: usize,
    arrived_since_growth: usize,
    /// Losses up to this turn have already shrunk the window.
    shrunk_at: u64,
    sent_since_urgent: usize,
    /// The packet that measures the round trip, and when it went.
    timed: Option<(u32, Time)>,
    timer: Timer,
}

impl Sender {
    pub fn new(first_sequence: u32, widest_window: usize) -> Self {
        Self {
            queue: VecDeque::new(),
            first_sequence,
            sent: 0,
            arrived: 0,
            lost: 0,
            probes: 0,
            turn: 0,
            window: FIRST_WINDOW.min(widest_window),
            widest_window,
            arrived_since_growth: 0,
            shrunk_at: 0,
            sent_since_urgent: 0,
            timed: None,
            timer: Timer::new(),
        }
    }

    #[inline]
    pub fn kept(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub fn holds_back(&self) -> bool {
        self.sent < self.queue.len()
    }

    /// Whether a new packet could go at once.
    #[inline]
    pub fn is_open(&self) -> bool {
        !self.holds_back() && self.sent < self.window
    }

    pub fn deadline(&self) -> Time {
        self.timer.deadline
    }

    #[inline]
    pub fn sequence(&self, place: usize) -> u32 {
        self.first_sequence.wrapping_add(place as u32)
    }

    #[inline]
    pub fn push(&mut self, bytes: Vec<u8>) {
        self.queue.push_back(Kept { bytes, turn: 0, is_resent: false });
    }

    pub fn packet(&mut self, place: usize) -> &mut [u8] {
        &mut self.queue[place].bytes
    }

    /// The packet that should go now.
    #[inline]
    pub fn next(&self) -> Option<usize> {
        match self.probes | self.lost & first_bits(self.window) {
            0 => (self.holds_back() && self.sent < self.window).then_some(self.sent),
            again => Some(again.trailing_zeros() as usize),
        }
    }

    #[inline]
    pub fn has_gone(&self, place: usize) -> bool {
        place < self.sent
    }

    /// Whether that packet should ask for an answer. Twice a window is enough to keep it open.
    #[inline]
    pub fn is_urgent(&self, place: usize) -> bool {
        self.has_gone(place) || 2 * (self.sent.min(self.sent_since_urgent) + 1) >= self.window
    }

    #[inline]
    pub fn note_sent(&mut self, place: usize, now: Time) {
        self.sent_since_urgent = if self.is_urgent(place) { 0 } else { self.sent_since_urgent + 1 };
        if self.has_gone(place) {
            return self.note_resent(place);
        }
        self.sent += 1;
        self.turn += 1;
        self.queue[place].turn = self.turn;
        self.timed.get_or_insert((self.sequence(place), now));
        if self.timer.deadline == NEVER {
            self.timer.start(now);
        }
    }

    fn note_resent(&mut self, place: usize) {
        let (bit, packet) = (1 << place, &mut self.queue[place]);
        // A slow peer may yet acknowledge an old packet's first copy, which says nothing of later ones.
        if self.lost & bit != 0 {
            self.turn += 1;
            packet.turn = self.turn;
        }
        packet.is_resent = true;
        self.lost &= !bit;
        self.probes &= !bit;
        self.timed = None;
    }

    /// Whether the peer can have said this: it names nothing that has not gone.
    #[inline]
    pub fn is_plausible(&self, acknowledged: u32, selective: u64) -> bool {
        ahead(acknowledged, self.first_sequence)
            .is_none_or(|count| count <= self.sent && selective & !first_bits(self.sent - count) == 0)
    }

    /// Takes a plausible acknowledgement.
    #[inline]
    pub fn acknowledge(&mut self, acknowledged: u32, selective: u64, now: Time, pool: &mut Pool) {
        let Some(count) = ahead(acknowledged, self.first_sequence) else { return };
        let news = (first_bits(count) | selective.unbounded_shl(count as u32)) & !self.arrived;
        if news == 0 && count == 0 {
            return;
        }
        self.arrived |= news;
        self.lost &= !news;
        self.probes &= !news;
        if selective != 0 || places(news).any(|place| self.queue[place].is_resent) {
            self.find_losses(news);
        }
        let has_arrived = |(sequence, _): &mut _| {
            ahead(*sequence, self.first_sequence).is_some_and(|place| news >> place & 1 != 0)
        };
        self.timer.stop(now, self.timed.take_if(has_arrived).map(|(_, sent)| sent));
        self.release(count, pool);
        if self.sent > 0 {
            self.timer.start(now);
        }
        self.arrived_since_growth += count;
        if self.arrived_since_growth >= self.window {
            (self.window, self.arrived_since_growth) = (self.widest_window.min(self.window + 1), 0);
        }
    }

    #[inline]
    fn release(&mut self, count: usize, pool: &mut Pool) {
        self.queue.drain(..count).for_each(|packet| pool.give_back(packet.bytes));
        self.first_sequence = self.sequence(count);
        self.sent = self.sent.saturating_sub(count);
        for mask in [&mut self.arrived, &mut self.lost, &mut self.probes] {
            *mask = mask.unbounded_shr(count as u32);
        }
    }

    fn missing(&self) -> u64 {
        first_bits(self.sent) & !self.arrived
    }

    #[cold]
    fn find_losses(&mut self, news: u64) {
        let Some(latest) = places(news).map(|place| self.queue[place].turn).max() else { return };
        // After the last packet, no more evidence will come.
        let margin = if latest == self.turn { 1 } else { REORDERING };
        for place in places(self.missing()) {
            let turn = self.queue[place].turn;
            if turn + margin <= latest {
                self.lost |= 1 << place;
                if turn > self.shrunk_at {
                    (self.window, self.shrunk_at) = (LEAST_WINDOW.max(self.window / 2), self.turn);
                    self.arrived_since_growth = 0;
                }
            }
        }
    }

    /// Runs the timer. Silence mostly means that the peer is busy, so the window stays as it is, and two
    /// packets go: the oldest, which the peer needs first, and the latest, whose arrival shows all losses.
    pub fn tick(&mut self, now: Time) {
        if now >= self.timer.deadline {
            let latest = places(self.missing()).max_by_key(|&place| self.queue[place].turn).unwrap_or(0);
            self.probes |= 1 | 1 << latest;
            self.lost |= 1 << latest;
            self.timer.back_off(now);
        }
    }

    pub fn clear(&mut self, pool: &mut Pool) {
        self.release(self.kept(), pool);
        *self = Self::new(self.first_sequence, self.widest_window);
    }
}

/// The bits that are set.
#[inline]
fn places(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        place
    })
}
