//! Times one rank's calls and their waits.

use std::sync::Arc;
use std::time::Duration;

use unisono_core::Envelope;

use super::clock::JobClock;
use super::trace::{Activity, Ending, Slice, Trace};
use super::waits::Samples;

/// A rank that has not looked at a call for so many nanoseconds was not waiting for it, but computing or stopped.
const ABSENCE: u64 = 50_000_000;

/// Tells apart the calls that run at once. A call takes the lowest that is free.
#[derive(Clone, Copy)]
pub struct Lane(u32);

/// What names a call in a trace.
pub struct Subject {
    pub envelope: Envelope,
    /// Its route's row in the statistics.
    pub row: u32,
    pub tag: Option<u32>,
    pub team: Option<Arc<str>>,
}

/// Nanoseconds in calls, and the part of them in waits.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub spent: u64,
    pub waiting: u64,
}

/// Times are nanoseconds on the job's clock.
pub struct Observer {
    me: u32,
    clock: JobClock,
    lanes: Vec<Option<Running>>,
    running: usize,
    /// When `running` last rose from zero.
    busy_since: u64,
    in_calls: u64,
    /// By row.
    times: Vec<Times>,
    samples: Samples,
    pub trace: Option<Trace>,
    pub has_seen_failure: bool,
}

struct Running {
    subject: Subject,
    start: u64,
    waited: u64,
    wait: Option<Wait>,
}

/// From when a call was first seen stuck to when it was last.
#[derive(Clone, Copy)]
struct Wait {
    start: u64,
    end: u64,
    /// The last to be missing.
    peer: Option<u32>,
}

/// What has been observed up to one moment.
#[derive(Default)]
pub struct Reading {
    pub elapsed: u64,
    pub in_calls: u64,
    pub times: Vec<Times>,
    pub samples: Samples,
}

impl Running {
    fn slice(&self, Lane(lane): Lane, end: u64, ending: Ending) -> Option<Slice> {
        let Subject { envelope: Envelope { key, bytes, .. }, row, tag, ref team } = self.subject;
        let activity =
            Activity::Call { row, bytes, sequence: key.sequence, tag, team: team.clone()?, ending };
        Some(Slice { start: self.start, end, lane, activity })
    }
}

impl Wait {
    fn slice(self, Lane(lane): Lane) -> Slice {
        Slice { start: self.start, end: self.end, lane, activity: Activity::Wait(self.peer) }
    }
}

impl Observer {
    pub fn new(me: u32, ranks: u32, clock: JobClock, trace: Option<Trace>) -> Self {
        Self {
            me,
            clock,
            lanes: Vec::new(),
            running: 0,
            busy_since: 0,
            in_calls: 0,
            times: Vec::new(),
            samples: Samples::new(ranks),
            trace,
            has_seen_failure: false,
        }
    }

    pub fn start(&mut self, subject: Subject, now: Duration) -> Lane {
        let start = self.clock.at(now);
        if self.running == 0 {
            self.busy_since = start;
        }
        self.running += 1;
        let lane = self.lanes.iter().position(Option::is_none).unwrap_or(self.lanes.len());
        self.lanes.resize_with(self.lanes.len().max(lane + 1), || None);
        self.lanes[lane] = Some(Running { subject, start, waited: 0, wait: None });
        Lane(lane as u32)
    }

    /// The call has not moved since then, and needs that peer first.
    pub fn stuck(&mut self, lane: Lane, since: Duration, now: Duration, peer: Option<u32>) {
        let Some(Running { start, wait, .. }) = &mut self.lanes[lane.0 as usize] else { return };
        let [since, now] = [since, now].map(|reading| self.clock.at(reading).max(*start));
        let last_seen = wait.map_or(since, |wait| wait.end.max(since));
        let has_looked_away = now.saturating_sub(last_seen) > ABSENCE;
        match wait {
            Some(wait) if wait.end >= since && !has_looked_away => {
                (wait.end, wait.peer) = (now, peer.or(wait.peer));
            }
            _ => {
                let next = Wait { start: if has_looked_away { now } else { since }, end: now, peer };
                self.replace_wait(lane, Some(next));
            }
        }
    }

    /// `row` is that of the route which it took in the end.
    pub fn end(&mut self, lane: Lane, row: u32, ending: Ending, now: Duration) {
        self.replace_wait(lane, None);
        let Some(mut call) = self.lanes[lane.0 as usize].take() else { return };
        let end = self.clock.at(now);
        self.running -= 1;
        if self.running == 0 {
            self.in_calls += end - self.busy_since;
        }
        self.times.resize(self.times.len().max(row as usize + 1), Times::default());
        let times = &mut self.times[row as usize];
        (times.spent, times.waiting) = (times.spent + (end - call.start), times.waiting + call.waited);
        call.subject.row = row;
        if let Some((trace, slice)) = self.trace.as_mut().zip(call.slice(lane, end, ending)) {
            trace.add(slice);
        }
    }

    pub fn read(&self, now: Duration) -> Reading {
        let (elapsed, mut samples) = (self.clock.at(now), self.samples.clone());
        for wait in self.lanes.iter().flatten().filter_map(|call| call.wait) {
            samples.note(wait.start..wait.end, wait.peer.unwrap_or(self.me));
        }
        let in_calls = self.in_calls + if self.running > 0 { elapsed - self.busy_since } else { 0 };
        Reading { elapsed, in_calls, times: self.times.clone(), samples }
    }

    /// The calls that are running, and their waits.
    pub fn unfinished(&self, now: Duration) -> Vec<Slice> {
        let calls = (0..).map(Lane).zip(&self.lanes).filter_map(|(lane, call)| Some((lane, call.as_ref()?)));
        let slices = calls.flat_map(|(lane, call)| {
            [call.slice(lane, self.clock.at(now), Ending::Unfinished), call.wait.map(|wait| wait.slice(lane))]
        });
        slices.flatten().collect()
    }

    /// Counts the wait that the call had.
    #[inline]
    fn replace_wait(&mut self, lane: Lane, next: Option<Wait>) {
        let Some(call) = &mut self.lanes[lane.0 as usize] else { return };
        if let Some(wait) = std::mem::replace(&mut call.wait, next).filter(|wait| wait.start < wait.end) {
            call.waited += wait.end - wait.start;
            self.samples.note(wait.start..wait.end, wait.peer.unwrap_or(self.me));
            self.trace.iter_mut().for_each(|trace| trace.add(wait.slice(lane)));
        }
    }
}
