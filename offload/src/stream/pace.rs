//! How much a sender may have on its way, and how long it waits for a report.

use std::time::Duration;

/// Loss does not shrink the window below this, so a link that drops packets at random stays usable.
const FLOOR: u64 = 32;
const FIRST_WINDOW: u64 = 128;
/// A longer round trip is spent in a queue, or with a receiver that is not running.
const LONGEST_TRIP: Duration = Duration::from_millis(20);
const LONGEST_PATIENCE: Duration = Duration::from_millis(500);

/// A congestion window in packets: it doubles until the first loss, and then grows by one in a round trip.
pub struct Window {
    size: u64,
    most: u64,
    /// Packets that have arrived since it last grew.
    arrived: u64,
    /// Losses before this packet belong to congestion that it has answered already.
    recovery: Option<u64>,
}

impl Window {
    pub fn new(most: u64) -> Self {
        Self { size: FIRST_WINDOW.min(most), most, arrived: 0, recovery: None }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn on_arrival(&mut self, packets: u64) {
        self.arrived += packets;
        let cost = if self.recovery.is_some() { self.size } else { 1 };
        self.size = (self.size + self.arrived / cost).min(self.most);
        self.arrived %= cost;
    }

    pub fn on_loss(&mut self, lost: u64, sent: u64) {
        if self.recovery.is_none_or(|recovery| lost >= recovery) {
            (self.size, self.recovery) = ((self.size * 7 / 10).max(FLOOR).min(self.most), Some(sent));
        }
    }
}

/// The time from a packet to its report, smoothed as in RFC 6298.
pub struct RoundTrip {
    mean: Duration,
    deviation: Duration,
    report_delay: Duration,
    was_long: bool,
}

impl RoundTrip {
    pub fn new(report_delay: Duration) -> Self {
        Self { mean: report_delay, deviation: report_delay / 2, report_delay, was_long: false }
    }

    pub fn sample(&mut self, trip: Duration) {
        self.was_long = trip >= LONGEST_TRIP;
        let trip = trip.min(LONGEST_TRIP);
        self.deviation = (3 * self.deviation + self.mean.abs_diff(trip)) / 4;
        self.mean = (7 * self.mean + trip) / 8;
    }

    /// Whether more packets on their way would only lengthen a queue.
    pub fn was_long(&self) -> bool {
        self.was_long
    }

    /// How long to wait before a probe, after so many that brought no progress.
    pub fn patience(&self, fruitless: u32) -> Duration {
        let first = self.mean + 2 * self.deviation + self.report_delay;
        // One lost probe is no sign of trouble.
        (first * (1 << fruitless.saturating_sub(1).min(10))).min(LONGEST_PATIENCE)
    }
}
