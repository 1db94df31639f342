//! Copies of messages that came early and were in the way of others.
//!
//! A peer that runs ahead must not fill our memory, so each has an allowance. That grows only while a call
//! is stuck and none uses what is here: the call's message then lies behind more of them.

use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::ptr;

use unisono_core::{Arrival, Channel, ContextRank, Envelope, Form, Key};

/// Several times what one long message can be ahead by, and more than a transport holds.
const ALLOWANCE_BYTES: usize = 16 << 20;

/// What is stashed of one peer's.
#[derive(Default)]
pub struct Account {
    bytes: usize,
    /// What it may have beyond the usual.
    grace: usize,
    has_shrunk: bool,
}

impl Account {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= ALLOWANCE_BYTES + self.grace
    }

    /// Allows as much again, on top of what is here.
    pub fn extend(&mut self) {
        self.grace = self.bytes;
    }

    /// Extends it if it is full, and none of it has been used since the last review.
    pub fn review(&mut self) {
        if !std::mem::take(&mut self.has_shrunk) && self.is_full() {
            self.extend();
        }
    }

    fn free(&mut self, message: &Stashed) {
        let freed = size_of::<Stashed>() + message.payload.len();
        *self = Self { bytes: self.bytes - freed, grace: self.grace.saturating_sub(freed), has_shrunk: true };
    }
}

struct Stashed {
    envelope: Envelope,
    form: Form,
    payload: Vec<MaybeUninit<u8>>,
}

#[derive(Default)]
pub struct Stash {
    messages: HashMap<(ContextRank, Key), Stashed>,
    /// The channels of failed teams, on which messages may yet come that nobody will read.
    abandoned: HashSet<Channel>,
}

impl Stash {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The pieces of a message that have come, as one.
    #[inline(never)]
    pub fn get(&self, from: ContextRank, key: &Key) -> Option<Arrival> {
        let Stashed { envelope, form, payload } = self.messages.get(&(from, *key))?;
        let payload = ptr::slice_from_raw_parts(payload.as_ptr().cast(), payload.len());
        Some(Arrival { envelope: *envelope, form: *form, payload })
    }

    pub fn envelopes(&self, from: ContextRank) -> impl Iterator<Item = Envelope> {
        self.messages
            .iter()
            .filter(move |((sender, _), _)| *sender == from)
            .map(|(_, message)| message.envelope)
    }

    /// Appends a piece to its message.
    ///
    /// # Safety
    /// Its payload is readable.
    pub unsafe fn add(&mut self, from: ContextRank, piece: &Arrival, account: &mut Account) {
        if self.abandoned.contains(&piece.envelope.key.channel) {
            return;
        }
        let message = self.messages.entry((from, piece.envelope.key)).or_insert_with(|| {
            account.bytes += size_of::<Stashed>();
            Stashed { envelope: piece.envelope, form: piece.form, payload: Vec::new() }
        });
        (message.form, account.bytes) = (piece.form, account.bytes + piece.payload.len());
        // SAFETY: the caller's promise.
        message.payload.extend_from_slice(unsafe { &*(piece.payload as *const [MaybeUninit<u8>]) });
    }

    pub fn remove(&mut self, from: ContextRank, key: &Key, account: &mut Account) {
        self.messages.remove(&(from, *key)).inspect(|message| account.free(message));
    }

    /// The messages on these channels.
    pub fn keys_on(&self, channels: &HashSet<Channel>) -> Vec<(ContextRank, Key)> {
        self.messages.keys().copied().filter(|(_, key)| channels.contains(&key.channel)).collect()
    }

    /// Keeps no later message on these channels.
    pub fn abandon(&mut self, channels: HashSet<Channel>) {
        self.abandoned.extend(channels);
    }
}
