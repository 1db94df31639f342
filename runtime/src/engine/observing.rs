//! What the engine does for statistics and traces. A call that is observed never takes the hot path.

use std::time::Duration;

use unisono_core::settings::LogLevel;
use unisono_core::{Channel, Compute, ContextRank, Envelope, Key, Traffic, Transport};

use super::Engine;
use super::task::{Task, Watch};
use crate::directory::Directory;
use crate::log::log;
use crate::stats::{Ending, Stats, Subject};

/// That of the notes which ranks exchange when they have done.
const CHANNEL: Channel = Channel(0).derive(3);

impl<T: Transport, C: Compute> Engine<T, C> {
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn now(&self) -> Duration {
        (self.clock)()
    }

    pub fn stats(&self) -> Stats {
        let cache = self.cache.as_ref().map(|cache| cache.stats()).unwrap_or_default();
        Stats { traffic: less(self.traffic(), &self.own_traffic), cache, ..self.stats.clone() }
    }

    /// Sets the counts of calls and traffic back, so that they leave out what the observing itself has sent.
    pub fn rewind(&mut self, earlier: &Stats) {
        for (index, row) in self.stats.routes.iter_mut().enumerate() {
            (row.calls, row.bytes) = earlier.routes.get(index).map_or((0, 0), |row| (row.calls, row.bytes));
        }
        self.own_traffic = less(self.traffic(), &earlier.traffic);
    }

    fn traffic(&self) -> Vec<Traffic> {
        let mut traffic = self.transport().traffic();
        traffic.extend(self.executor.packer.accelerator.iter().flat_map(|device| device.traffic()));
        traffic.extend(self.offloads.providers().flat_map(|provider| provider.traffic()));
        traffic
    }

    /// The task has its number, and nothing holds it back any more.
    pub(super) fn observe_start(&mut self, task: &mut Task) {
        let Some(observer) = &mut self.observer else { return };
        let team = observer.trace.is_some().then(|| task.team().label());
        let subject =
            Subject { envelope: task.plan.envelope, row: task.plan.choice.row, tag: task.call().tag, team };
        let lane = observer.start(subject, (self.clock)());
        self.extra(task).watch.lane = Some(lane);
    }

    /// Its watch says since when it has been stuck, and on whom.
    pub(super) fn observe_wait(&mut self, task: &Task, now: Duration) {
        if let Some(observer) = &mut self.observer
            && let Some(Watch { lane: Some(lane), stuck_since: Some(since), needs, .. }) = task.watch()
        {
            observer.stuck(lane, since, now, needs.map(|peer| peer.0));
        }
    }

    pub(super) fn observe_end(&mut self, task: &Task, has_failed: bool) {
        let Some(observer) = &mut self.observer else { return };
        if let Some(Watch { lane: Some(lane), row_taken, .. }) = task.watch() {
            let ending = if has_failed { Ending::Failed } else { Ending::Done };
            observer.end(lane, row_taken.unwrap_or(task.plan.choice.row), ending, (self.clock)());
        }
        if has_failed && task.team().failure.get().is_some() && !observer.has_seen_failure {
            observer.has_seen_failure = true;
            self.save_trace();
        }
    }

    /// Writes this rank's part of the trace now, since a job that has failed or stalled is often killed.
    #[cold]
    pub(super) fn save_trace(&self) {
        if let Some(observer) = &self.observer
            && let Some(trace) = &observer.trace
            && let Err(error) = trace.save_part(&self.stats.routes, &observer.unfinished(self.now()))
        {
            log(self.settings.log, LogLevel::Warn, error);
        }
    }

    /// Sends what is left of a note, as far as there is room. True once all of it has gone.
    pub fn offer_note(&mut self, to: ContextRank, number: u32, note: &[u8], sent: &mut usize) -> bool {
        let envelope = Envelope { key: key(number), bytes: note.len() as u64, ..Envelope::default() };
        // SAFETY: the note is borrowed.
        unsafe { self.executor.push(&[to], &envelope, note, sent) }
    }

    /// A peer's note, if it has come.
    pub fn take_note(&mut self, from: ContextRank, number: u32) -> Option<Vec<u8>> {
        let mailbox = &mut self.executor.mailbox;
        let Ok(Some(arrival)) = mailbox.find(from, &key(number)) else {
            mailbox.evict(from);
            return None;
        };
        // SAFETY: the message stays where it is until it is consumed.
        let note = unsafe { &*arrival.payload }.to_vec();
        mailbox.consume(from, &key(number));
        Some(note)
    }

    pub fn is_gone(&mut self, peer: ContextRank) -> bool {
        self.executor.mailbox.transport.inquire(peer);
        self.executor.mailbox.transport.inspect(peer).is_gone()
    }
}

fn key(number: u32) -> Key {
    Key { channel: CHANNEL, sequence: number, ..Key::default() }
}

fn less(mut traffic: Vec<Traffic>, part: &[Traffic]) -> Vec<Traffic> {
    for row in &mut traffic {
        let is_alike =
            |other: &&Traffic| (other.transport, other.mechanism) == (row.transport, row.mechanism);
        if let Some(other) = part.iter().find(is_alike) {
            row.messages = row.messages.saturating_sub(other.messages);
            row.bytes = row.bytes.saturating_sub(other.bytes);
        }
    }
    traffic
}
