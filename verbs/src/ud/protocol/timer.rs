//! When to suspect that a packet is lost.

/// Nanoseconds on a clock that may advance in steps of some milliseconds.
pub type Time = u64;

pub const NEVER: Time = Time::MAX;
pub const MILLISECOND: Time = 1_000_000;
/// How long an acknowledgement waits for data to ride on.
pub const ACK_DELAY: Time = 4 * MILLISECOND;
/// Longer than that delay and two steps of the usual clock, or a turn of the peer's scheduler.
pub const SHORTEST_TIMEOUT: Time = 20 * MILLISECOND;
pub const LONGEST_TIMEOUT: Time = 1000 * MILLISECOND;
/// The doublings that outlast an acknowledgement which measured nothing. Without any, a round trip longer
/// than the timeout could never be measured.
const LASTING_DOUBLINGS: u32 = 3;
const MOST_DOUBLINGS: u32 = 6;

/// A retransmission timer, with the estimator of RFC 6298.
pub struct Timer {
    pub deadline: Time,
    round_trip: Time,
    variation: Time,
    doublings: u32,
}

impl Timer {
    pub fn new() -> Self {
        Self { deadline: NEVER, round_trip: 0, variation: 0, doublings: 0 }
    }

    #[inline]
    pub fn start(&mut self, now: Time) {
        let estimate = (self.round_trip + 4 * self.variation + ACK_DELAY).max(SHORTEST_TIMEOUT);
        self.deadline = now + (estimate << self.doublings).min(LONGEST_TIMEOUT);
    }

    pub fn back_off(&mut self, now: Time) {
        self.doublings = MOST_DOUBLINGS.min(self.doublings + 1);
        self.start(now);
    }

    /// Stops it after an acknowledgement. `sent` is the time of a packet that it covers and that went once.
    #[inline]
    pub fn stop(&mut self, now: Time, sent: Option<Time>) {
        self.doublings = if sent.is_some() { 0 } else { self.doublings.min(LASTING_DOUBLINGS) };
        // After the deadline, it is this rank that was not looking.
        if let Some(sent) = sent.filter(|_| now < self.deadline) {
            let sample = now.saturating_sub(sent);
            self.variation = (3 * self.variation + self.round_trip.abs_diff(sample)) / 4;
            self.round_trip = (7 * self.round_trip + sample) / 8;
        }
        self.deadline = NEVER;
    }
}
