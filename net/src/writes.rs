//! The count of the puts and updates that have gone to one peer as frames.

/// A program that flushes after each write would pay three messages for it. So once it has done that, its next write
/// asks for a receipt, and the flush only waits for that.
#[derive(Default)]
pub struct Writes {
    sent: u64,
    /// How many the peer is known to have acted on.
    confirmed: u64,
    /// How many had been sent at the last flush.
    flushed: u64,
    /// The last flush followed just one.
    come_singly: bool,
}

impl Writes {
    /// The number of the receipt that the next is to ask for, or zero.
    pub fn next_receipt(&self) -> u64 {
        if self.come_singly && self.sent == self.flushed { self.sent + 1 } else { 0 }
    }

    pub fn count(&mut self) {
        self.sent += 1;
    }

    /// Returns how many a flush that begins now waits for, and whether it must ask after them.
    pub fn flush(&mut self) -> (u64, bool) {
        let is_single = self.sent == self.flushed + 1;
        let must_ask = self.confirmed < self.sent && !(is_single && self.come_singly);
        if self.sent > self.flushed {
            (self.flushed, self.come_singly) = (self.sent, is_single);
        }
        (self.sent, must_ask)
    }

    pub fn confirm(&mut self, count: u64) {
        self.confirmed = count.clamp(self.confirmed, self.sent);
    }

    pub fn are_confirmed(&self, count: u64) -> bool {
        self.confirmed >= count
    }
}
