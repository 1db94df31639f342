//! Plays one call event by event: each task of each rank, on each fragment.
//!
//! As in the executor, a fragment enters a stage once the one before it has left it, and a rank works on no
//! more fragments at once than its window.

mod machines;
mod messages;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub use machines::Machines;

use crate::fabric::Fabric;
use crate::graph::{Action, Graph};
use crate::lengths::Lengths;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// That rank goes on with the fragment.
    Resume(u32),
    /// The first byte of what that task sent reaches its receivers' ports, or its combiner.
    Reach(u32),
    /// The first byte of that rail's combination reaches its takers' ports.
    Release(u32),
}

/// Where one fragment of one rank has got to.
#[derive(Clone, Copy)]
struct Cursor {
    fragment: u32,
    task: u32,
    stage_began: f64,
    /// How far it has been played, which may be ahead of the agenda.
    time: f64,
    wait: Wait,
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Nothing,
    Message,
    /// The fragment before is still in this stage.
    Stage,
}

struct Play<'a> {
    graph: &'a Graph,
    fabric: &'a Fabric,
    lengths: Lengths,
    machines: &'a mut Machines,
    fragments: u32,
    /// By time and fragment. The bits of times that are not negative sort as the times do.
    agenda: BinaryHeap<Reverse<(u64, u32, Event)>>,
    /// Each rank has `stride` of them, and uses as many as its window.
    cursors: Vec<Cursor>,
    stride: usize,
    /// By fragment and task: when its message has all come, or NaN while that is unknown.
    arrivals: Vec<f64>,
    /// By fragment and rail: how many members have given, and when the combiners have had all of that.
    combinations: Vec<(u32, f64)>,
}

/// Each rank starts when it [finished](Machines::finished) the call before.
///
/// # Panics
/// If the schedules deadlock, which their proofs rule out.
pub fn play(graph: &Graph, fabric: &Fabric, lengths: Lengths, machines: &mut Machines) {
    let fragments = lengths.fragments();
    let stride = graph.ranks.iter().map(|rank| rank.window.min(fragments)).max().unwrap_or(1);
    let unused = Cursor { fragment: u32::MAX, task: 0, stage_began: 0.0, time: 0.0, wait: Wait::Nothing };
    let mut play = Play {
        graph,
        fabric,
        lengths,
        machines,
        fragments: fragments as u32,
        agenda: BinaryHeap::new(),
        cursors: vec![unused; graph.ranks.len() * stride],
        stride,
        arrivals: vec![f64::NAN; fragments * graph.tasks.len()],
        combinations: vec![(0, 0.0); fragments * graph.parties.len()],
    };
    for (index, rank) in (0..).zip(&graph.ranks) {
        let now = play.machines.finished[index as usize];
        (0..rank.window.min(fragments) as u32).for_each(|fragment| play.begin(index, fragment, now));
    }
    while let Some(Reverse((time, fragment, event))) = play.agenda.pop() {
        let now = f64::from_bits(time);
        match event {
            Event::Resume(rank) => play.resume(rank, fragment, now),
            Event::Reach(task) => play.reach(task, fragment, now),
            Event::Release(rail) => play.deliver(&graph.parties[rail as usize].takers, fragment, now),
        }
    }
    assert!(play.cursors.iter().all(|cursor| cursor.wait == Wait::Nothing), "the schedules deadlock");
}

impl Play<'_> {
    fn begin(&mut self, rank: u32, fragment: u32, now: f64) {
        let task = self.graph.ranks[rank as usize].tasks.start;
        *self.cursor(rank, fragment) =
            Cursor { fragment, task, stage_began: now, time: now, wait: Wait::Nothing };
        self.plan(now, fragment, Event::Resume(rank));
    }

    /// Takes tasks until the fragment must wait, or something else comes first.
    fn resume(&mut self, index: u32, fragment: u32, mut now: f64) {
        let (graph, mut cursor) = (self.graph, *self.cursor(index, fragment));
        let rank = &graph.ranks[index as usize];
        let shares_core = self.fragments > 1 || self.fabric.cores.is_some();
        cursor.wait = Wait::Nothing;
        while cursor.task < rank.tasks.end {
            let task = &graph.tasks[cursor.task as usize];
            if self.is_held_back(index, fragment, task.stage) {
                cursor.wait = Wait::Stage;
                break;
            }
            let bytes = self.bytes(cursor.task, fragment);
            if bytes.is_some() && matches!(task.action, Action::Hear | Action::Receive(_) | Action::Take(_)) {
                let arrival = *self.arrival(cursor.task, fragment);
                if arrival.is_nan() {
                    cursor.wait = Wait::Message;
                    break;
                }
                now = now.max(arrival);
            }
            // What nobody else queues for may be taken ahead of time.
            let queues = shares_core
                || matches!(task.action, Action::Send(_) | Action::Publish | Action::Contribute { .. });
            if queues && self.agenda.peek().is_some_and(|next| next.0.0 < now.to_bits()) {
                self.plan(now, fragment, Event::Resume(index));
                break;
            }
            now = self.perform(&cursor, bytes, now);
            cursor.task += 1;
            if cursor.task == rank.tasks.end || graph.tasks[cursor.task as usize].stage != task.stage {
                cursor.stage_began = now;
                self.wake(index, fragment + 1, Wait::Stage, now);
            }
        }
        *self.cursor(index, fragment) = Cursor { time: now, ..cursor };
        if cursor.task == rank.tasks.end {
            let finished = &mut self.machines.finished[index as usize];
            *finished = finished.max(now);
            if fragment + (rank.window as u32) < self.fragments {
                self.begin(index, fragment + rank.window as u32, now);
            }
        }
    }

    fn is_held_back(&mut self, rank: u32, fragment: u32, stage: u32) -> bool {
        let Some(before) = fragment.checked_sub(1) else { return false };
        let Cursor { fragment, task, .. } = *self.cursor(rank, before);
        let is_running = fragment == before && task < self.graph.ranks[rank as usize].tasks.end;
        is_running && self.graph.tasks[task as usize].stage <= stage
    }

    /// Lets that fragment go on at that time, if it waits for that.
    fn wake(&mut self, rank: u32, fragment: u32, wait: Wait, time: f64) {
        if fragment < self.fragments
            && let cursor = self.cursor(rank, fragment)
            && (cursor.fragment, cursor.wait) == (fragment, wait)
        {
            cursor.wait = Wait::Nothing;
            let time = time.max(cursor.time);
            self.plan(time, fragment, Event::Resume(rank));
        }
    }

    fn plan(&mut self, time: f64, fragment: u32, event: Event) {
        self.agenda.push(Reverse((time.to_bits(), fragment, event)));
    }

    fn cursor(&mut self, rank: u32, fragment: u32) -> &mut Cursor {
        let slot = if fragment == 0 { 0 } else { fragment as usize % self.graph.ranks[rank as usize].window };
        &mut self.cursors[rank as usize * self.stride + slot]
    }

    fn arrival(&mut self, task: u32, fragment: u32) -> &mut f64 {
        &mut self.arrivals[fragment as usize * self.graph.tasks.len() + task as usize]
    }

    fn bytes(&self, task: u32, fragment: u32) -> Option<f64> {
        self.lengths.of(self.graph.pieces(&self.graph.tasks[task as usize]), fragment)
    }
}
