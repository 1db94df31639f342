//! The words through which a sender and a receiver agree whether a loan still holds.
//!
//! A sender that gives up need not wait for its readers: it closes the entry and may then reuse the
//! buffer. A reader looks at the entry after reading, and discards what it read if the entry was closed.

use crate::sync::{AtomicU64, Ordering, fence};

const RETURNED: u64 = 1 << 63;

/// The state of one loan: zero, a ticket, or a ticket marked as returned. Tickets are never reused.
#[derive(Default)]
#[repr(transparent)]
pub struct Entry(AtomicU64);

impl Entry {
    /// The sender opens a loan. The message that carries the ticket publishes this.
    pub fn open(&self, ticket: u64) {
        self.0.store(ticket, Ordering::Relaxed);
    }

    /// If true, the receiver's reads happened before this call.
    pub fn is_returned(&self, ticket: u64) -> bool {
        self.0.load(Ordering::Acquire) == ticket | RETURNED
    }

    /// The sender ends the loan. A reader that sees any later write to the buffer sees this too.
    pub fn close(&self) {
        self.0.swap(0, Ordering::Relaxed);
        fence(Ordering::Release);
    }

    /// If true, the receiver's earlier reads saw no write that followed [`Entry::close`].
    pub fn holds(&self, ticket: u64) -> bool {
        fence(Ordering::Acquire);
        self.0.load(Ordering::Relaxed) == ticket
    }

    /// The receiver has finished. An entry that was closed, and perhaps reopened, is left alone.
    pub fn give_back(&self, ticket: u64) {
        self.0.compare_exchange(ticket, ticket | RETURNED, Ordering::Release, Ordering::Relaxed).ok();
    }
}
