//! Active messages: short ones that no call waits for, and that a handler takes.
//!
//! All those between two ranks share one channel, so that looking for them costs the same however many
//! handlers there are. The envelope's signature is the handler's address.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use unisono_core::{Channel, Compute, ContextRank, Envelope, Key, Part, Signature, Transport};

use super::Engine;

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
    handlers: HashMap<Channel, Option<Handler>>,
    listening: usize,
    outboxes: HashMap<ContextRank, Outbox>,
    queued: usize,
    /// The number of the next from each peer.
    expected: HashMap<ContextRank, u32>,
    /// Those to this rank itself.
    own: VecDeque<(Channel, Vec<u8>)>,
    /// Who has yet to be looked at in this round.
    senders: Vec<ContextRank>,
    looks: u32,
    /// A handler is running, so no other may start.
    pub is_handling: bool,
}

impl Messages {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.listening + self.queued == 0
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
    pub fn flush_messages(&mut self) -> bool {
        let before = self.messages.queued;
        for (&to, outbox) in self.messages.outboxes.iter_mut().take(if before == 0 { 0 } else { usize::MAX })
        {
            while let Some((envelope, payload, sent)) = outbox.queue.front_mut()
                // SAFETY: the payload is ours.
                && unsafe { self.executor.push(&[to], envelope, &**payload, sent) }
            {
                outbox.queue.pop_front();
                (outbox.sent, self.messages.queued) = (outbox.sent + 1, self.messages.queued - 1);
            }
        }
        self.messages.queued != before
    }

    /// Drops what is queued for a peer that is gone.
    pub fn drop_messages(&mut self, to: ContextRank) {
        if let Some(outbox) = self.messages.outboxes.get_mut(&to) {
            self.messages.queued -= outbox.queue.drain(..).count();
        }
    }

    /// Whether no message is queued for a peer that could still take it.
    pub fn owes_no_message(&mut self) -> bool {
        let mut owed = self.messages.outboxes.iter().filter(|(_, outbox)| !outbox.queue.is_empty());
        owed.all(|(&to, _)| self.executor.mailbox.transport.inspect(to).is_gone())
    }

    /// Begins a round in which each possible sender is looked at. False if no handler may run now.
    pub fn begin_handling(&mut self) -> bool {
        let Self { messages, executor, .. } = self;
        if messages.listening == 0 || messages.is_handling {
            return false;
        }
        (messages.is_handling, messages.looks) = (true, messages.looks.wrapping_add(1));
        messages.senders.clear();
        messages.senders.push(self.directory.me);
        executor.mailbox.transport.senders(&mut messages.senders);
        true
    }

    /// The round's next message, of which each sender has at most one. Its payload is left in `payload`.
    pub fn next_message(&mut self, payload: &mut Vec<u8>) -> Option<(ContextRank, Option<Handler>)> {
        let (messages, mailbox) = (&mut self.messages, &mut self.executor.mailbox);
        while let Some(from) = messages.senders.pop() {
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
