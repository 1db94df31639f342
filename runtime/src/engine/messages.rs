//! Active messages: short ones that no call waits for, and that a handler takes.
//!
//! All those between two ranks share one channel, so that looking for them costs the same however many
//! handlers there are. The envelope's signature is the handler's address.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unisono_core::{Channel, Compute, ContextRank, Envelope, Key, Part, Signature, Transport};

use super::{Engine, INSPECTION};

/// No team's channel is this, but by a chance of one in 2⁶⁴.
const CHANNEL: Channel = Channel(0).derive(u64::MAX);
/// Other calls' messages that lie in the way are moved aside after this many looks.
const LOOKS_BEFORE_CLEARING: u32 = 64;

/// It is called without the engine held.
pub type Handler = Arc<dyn Fn(ContextRank, &[u8]) + Send + Sync>;

#[derive(Default)]
struct Outbox {
    /// How many messages have gone whole.
    sent: u64,
    /// Those that found no room, each with how much of it has gone.
    queue: VecDeque<(Envelope, Vec<u8>, usize)>,
}

#[derive(Default)]
pub struct Messages {
    /// By address. Messages for one that has been removed are dropped, and for an unknown one wait.
    handlers: FxHashMap<Channel, Option<Handler>>,
    listening: usize,
    outboxes: FxHashMap<ContextRank, Outbox>,
    queued: usize,
    /// When their receivers were last asked after.
    inspected: Duration,
    /// The number of the next from each peer.
    expected: FxHashMap<ContextRank, u32>,
    /// Those to this rank itself.
    own: VecDeque<(Channel, Vec<u8>)>,
    /// Who has yet to be looked at in this round.
    senders: Vec<(ContextRank, bool)>,
    looks: u32,
    /// The thread on which a handler is running. No other may start meanwhile.
    pub handling: Option<ThreadId>,
}

impl Messages {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.listening + self.queued == 0
    }

    #[inline]
    pub fn is_listening(&self) -> bool {
        self.listening > 0
    }

    pub fn has_handler(&self, address: Channel) -> bool {
        self.handlers.get(&address).is_some_and(Option::is_some)
    }

    /// Returns the handler that was there, which must be dropped without the engine held.
    pub fn set_handler(&mut self, address: Channel, handler: Option<Handler>) -> Option<Handler> {
        self.listening += usize::from(handler.is_some());
        self.handlers.insert(address, handler).flatten().inspect(|_| self.listening -= 1)
    }

    pub fn has_sent(&self, to: ContextRank, number: u64) -> bool {
        self.outboxes.get(&to).is_none_or(|outbox| outbox.sent > number)
    }
}

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Sends a message now, or queues a copy. Returns its number among those to the peer.
    pub fn send_message(&mut self, to: ContextRank, address: Channel, payload: &[u8]) -> u64 {
        if to == self.directory.me {
            self.messages.own.push_back((address, payload.to_vec()));
            return 0;
        }
        let outbox = self.messages.outboxes.entry(to).or_default();
        let (number, mut sent) = (outbox.sent + outbox.queue.len() as u64, 0);
        let envelope = Envelope {
            key: key(number as u32),
            signature: Signature(address.0),
            bytes: payload.len() as u64,
        };
        // SAFETY: the payload is borrowed.
        if outbox.queue.is_empty() && unsafe { self.executor.push(&[to], &envelope, payload, &mut sent) } {
            outbox.sent += 1;
        } else {
            outbox.queue.push_back((envelope, payload.to_vec(), sent));
            self.messages.queued += 1;
        }
        number
    }

    /// Sends what there is room for. True if anything went.
    #[inline]
    pub fn flush_messages(&mut self) -> bool {
        self.messages.queued > 0 && self.flush_outboxes()
    }

    /// Whether no message is queued for a peer that could still take it.
    pub fn owes_no_message(&self) -> bool {
        self.messages.queued == 0
    }

    fn flush_outboxes(&mut self) -> bool {
        let (Self { messages, executor, clock, .. }, mut has_sent) = (self, false);
        let now = clock();
        let must_inspect = now - messages.inspected >= INSPECTION;
        for (&to, outbox) in messages.outboxes.iter_mut().filter(|(_, outbox)| !outbox.queue.is_empty()) {
            while let Some((envelope, payload, sent)) = outbox.queue.front_mut()
                // SAFETY: the payload is ours.
                && unsafe { executor.push(&[to], envelope, &**payload, sent) }
            {
                outbox.queue.pop_front();
                (outbox.sent, messages.queued, has_sent) = (outbox.sent + 1, messages.queued - 1, true);
            }
            if must_inspect {
                messages.inspected = now;
                executor.mailbox.transport.inquire(to);
                if executor.mailbox.transport.inspect(to).is_gone() {
                    messages.queued -= outbox.queue.drain(..).count();
                }
            }
        }
        has_sent
    }

    /// Begins a round in which each possible sender is looked at.
    pub fn begin_round(&mut self) {
        let Self { messages, executor, .. } = self;
        messages.looks = messages.looks.wrapping_add(1);
        messages.senders.clear();
        messages.senders.push((self.directory.me, true));
        executor.mailbox.transport.senders(&mut messages.senders);
        messages.senders.retain(|&(from, has_news)| has_news || executor.mailbox.holds_any(from));
    }

    /// The round's next message, of which each sender has at most one. Its payload is left in `payload`.
    pub fn next_message(&mut self, payload: &mut Vec<u8>) -> Option<(ContextRank, Option<Handler>)> {
        let (messages, mailbox) = (&mut self.messages, &mut self.executor.mailbox);
        while let Some((from, _)) = messages.senders.pop() {
            if from == self.directory.me {
                let Some(handler) =
                    messages.own.front().and_then(|(address, _)| messages.handlers.get(address))
                else {
                    continue;
                };
                *payload = messages.own.pop_front()?.1;
                return Some((from, handler.clone()));
            }
            let wanted = key(messages.expected.get(&from).copied().unwrap_or(0));
            let Ok(Some(arrival)) = mailbox.find(from, &wanted) else {
                if messages.looks.is_multiple_of(LOOKS_BEFORE_CLEARING) {
                    mailbox.evict(from);
                }
                continue;
            };
            let Some(handler) = messages.handlers.get(&Channel(arrival.envelope.signature.0)) else {
                continue;
            };
            payload.clear();
            // SAFETY: the message stays where it is until it is consumed.
            payload.extend_from_slice(unsafe { &*arrival.payload });
            mailbox.consume(from, &wanted);
            messages.expected.insert(from, wanted.sequence.wrapping_add(1));
            return Some((from, handler.clone()));
        }
        None
    }
}

fn key(sequence: u32) -> Key {
    Key { channel: CHANNEL, sequence, part: Part::default() }
}
