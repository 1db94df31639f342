//! What a task costs its core, and how its message passes from port to port.

use super::{Cursor, Event, Play, Wait};
use crate::graph::Action;

impl Play<'_> {
    /// Takes the cursor's task, whose message has come, and returns its end. Without `bytes` the task has no
    /// such fragment and costs nothing, but a message that it stands for may have one.
    pub(super) fn perform(&mut self, cursor: &Cursor, bytes: Option<f64>, mut now: f64) -> f64 {
        let (graph, fabric, fragment) = (self.graph, self.fabric, cursor.fragment);
        let task = &graph.tasks[cursor.task as usize];
        let rank = &graph.ranks[task.rank as usize];
        let Some(bytes) = bytes else {
            if let Action::Send(node) = task.action {
                self.plan(now + fabric.latency(rank.node, node), fragment, Event::Reach(cursor.task));
            }
            return now;
        };
        if let Action::Assume(node) = task.action {
            let head = cursor.stage_began + fabric.network.overhead_ns + fabric.latency(node, rank.node);
            let transmission = fabric.transmission(node, rank.node, bytes);
            now = now.max(self.machines.incoming[rank.node as usize].hold(head, transmission));
        }
        let overhead = match task.action {
            Action::Compute => 0.0,
            Action::Tell(receivers) => f64::from(receivers) * fabric.memory.overhead_ns,
            Action::Hear => fabric.memory.overhead_ns,
            Action::Send(_) | Action::Receive(_) | Action::Assume(_) => fabric.network.overhead_ns,
            Action::Publish | Action::Contribute { .. } | Action::Take(_) => fabric.offload.overhead_ns,
        };
        let work = overhead + f64::from(task.passes) * bytes / fabric.memory.bytes_per_ns;
        now = self.machines.core(task.rank, rank).hold(now, work);

        let (transmission, latency) = match task.action {
            Action::Send(node) => {
                (fabric.transmission(rank.node, node, bytes), fabric.latency(rank.node, node))
            }
            Action::Publish => (fabric.offload_transmission(bytes), fabric.offload_latency(1)),
            Action::Contribute { .. } => (fabric.offload_transmission(bytes), 0.0),
            _ => {
                let arrival = now + fabric.memory.latency_ns;
                graph.receivers(task).iter().for_each(|&receiver| self.arrive(receiver, fragment, arrival));
                return now;
            }
        };
        let start =
            now.max(self.machines.outgoing[rank.node as usize].hold(now, transmission) - transmission);
        if graph.receivers(task).is_empty() && matches!(task.action, Action::Send(_)) {
            let received = start + latency + transmission + overhead;
            self.machines.last_arrival = self.machines.last_arrival.max(received);
        } else {
            self.plan(start + latency, fragment, Event::Reach(cursor.task));
        }
        now
    }

    pub(super) fn reach(&mut self, sender: u32, fragment: u32, now: f64) {
        let (graph, fabric) = (self.graph, self.fabric);
        let task = &graph.tasks[sender as usize];
        let Action::Contribute { rail, member } = task.action else {
            return self.deliver(graph.receivers(task), fragment, now);
        };
        // Combiners work packet by packet, so the result leaves while the last contribution still comes.
        let bytes = self.bytes(sender, fragment).unwrap_or(0.0);
        let transmission = fabric.offload_transmission(bytes);
        let combiner = &mut self.machines.combiners[(u64::from(member) / fabric.offload.fan_in) as usize];
        let combined = combiner.hold(now, bytes / fabric.offload.combiner_bytes_per_ns);
        let (given, head) = &mut self.combinations[fragment as usize * graph.parties.len() + rail as usize];
        (*given, *head) = (*given + 1, head.max(now).max(combined - transmission));
        if *given == graph.parties[rail as usize].members {
            let time = *head + fabric.offload_latency(fabric.offload.levels(*given));
            self.plan(time, fragment, Event::Release(rail));
        }
    }

    /// The first byte of a message for each of those tasks is at its node's port.
    pub(super) fn deliver(&mut self, receivers: &[u32], fragment: u32, now: f64) {
        let (graph, fabric) = (self.graph, self.fabric);
        let mut heard = None;
        for &receiver in receivers {
            let Some(bytes) = self.bytes(receiver, fragment) else { continue };
            let task = &graph.tasks[receiver as usize];
            let node = graph.ranks[task.rank as usize].node;
            let port = &mut self.machines.incoming[node as usize];
            let arrival = match (task.action, heard) {
                (Action::Receive(from), _) => port.hold(now, fabric.transmission(from, node, bytes)),
                // The ranks of a node hear the same copy from an offload.
                (action, Some((copy, arrival))) if copy == (action, node) => arrival,
                _ => port.hold(now, fabric.offload_transmission(bytes)),
            };
            heard = Some(((task.action, node), arrival));
            self.arrive(receiver, fragment, arrival);
        }
    }

    fn arrive(&mut self, task: u32, fragment: u32, time: f64) {
        *self.arrival(task, fragment) = time;
        let rank = self.graph.tasks[task as usize].rank;
        if self.cursor(rank, fragment).task == task {
            self.wake(rank, fragment, Wait::Message, time);
        }
    }
}
