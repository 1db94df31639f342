//! Turns one rank's steps into tasks.

use unisono_algorithms::{Block, Buffer, Incoming, Input, Schedule, Step};
use unisono_core::{Placement, TeamRank};

use super::matching::{Letter, Post};
use super::{Action, Graph, Party, Task};

struct Translator<'a> {
    graph: &'a mut Graph,
    post: &'a mut Post,
    me: TeamRank,
    schedule: &'a Schedule,
    placement: &'a Placement,
    stage: u32,
}

impl Graph {
    /// Those of the rank that is added next.
    pub(super) fn add_tasks(
        &mut self,
        me: TeamRank,
        schedule: &Schedule,
        placement: &Placement,
        post: &mut Post,
    ) {
        let mut translator = Translator { graph: self, post, me, schedule, placement, stage: 0 };
        let mut start = 0;
        for end in schedule.stage_ends() {
            schedule.steps[start..end].iter().for_each(|step| translator.add(step));
            (start, translator.stage) = (end, translator.stage + 1);
        }
    }
}

impl Translator<'_> {
    fn add(&mut self, step: &Step) {
        match step {
            Step::Send { to, lane, blocks, .. } => {
                let task = match self.far_node(to[0]) {
                    Some(node) => self.push(Action::Send(node), blocks, packings(blocks)),
                    None => self.push(Action::Tell(to.len() as u32), blocks, 1),
                };
                let letters = to.iter().map(|&to| (Letter { from: self.me, to, lane: *lane }, task));
                self.post.sent.extend(letters);
            }
            Step::Receive { message, blocks, .. } => self.receive(message, blocks, packings(blocks)),
            Step::Copy { into, .. } => _ = self.push(Action::Compute, &[*into], 1),
            Step::Reduce { inputs, into, .. } => {
                // Each operand but one takes a pass. A message is read where it arrives.
                let mut passes = inputs.len().max(2) as u32 - 1;
                for input in inputs {
                    if let Input::Message(message) = input {
                        self.receive(message, &[*into], passes.min(1));
                        passes = passes.saturating_sub(1);
                    }
                }
                if passes > 0 {
                    self.push(Action::Compute, &[*into], passes);
                }
            }
            Step::Give { blocks } => {
                let task = self.push(Action::Publish, blocks, 1);
                self.post.given.insert(self.me, (task, self.schedule.rail));
            }
            Step::Take { from, blocks } => {
                let task = self.push(Action::Take(from.map(|from| from.0)), blocks, 1);
                match *from {
                    Some(from) => self.post.taken.push((from, task)),
                    None => self.party().takers.push(task),
                }
            }
        }
    }

    /// `far_passes` counts if it comes over the network. From this node, it is read once.
    fn receive(&mut self, &Incoming { from, lane, .. }: &Incoming, blocks: &[Block], far_passes: u32) {
        let task = match self.far_node(from) {
            Some(node) => self.push(Action::Receive(node), blocks, far_passes),
            None => self.push(Action::Hear, blocks, 1),
        };
        self.post.awaited.push((Letter { from, to: self.me, lane }, task));
    }

    fn push(&mut self, action: Action, blocks: &[Block], passes: u32) -> u32 {
        let piece = |block: &Block| match block.buffer {
            _ if self.schedule.pieces == 1 => 0,
            Buffer::Scratch => self.schedule.scratch[block.index as usize],
            _ => block.index,
        };
        let Graph { ranks, tasks, pieces, .. } = self.graph;
        let first = pieces.len() as u32;
        pieces.extend(blocks.iter().map(piece));
        let (rank, pieces) = (ranks.len() as u32, first..pieces.len() as u32);
        tasks.push(Task { action, rank, stage: self.stage, passes, pieces, receivers: 0..0 });
        tasks.len() as u32 - 1
    }

    fn party(&mut self) -> &mut Party {
        let (parties, rail) = (&mut self.graph.parties, self.schedule.rail as usize);
        parties.resize_with(parties.len().max(rail + 1), Party::default);
        &mut parties[rail]
    }

    fn far_node(&self, peer: TeamRank) -> Option<u32> {
        Some(self.placement.node_of(peer)).filter(|&node| node != self.placement.node_of(self.me))
    }
}

/// A network takes a message in one piece, so several blocks are first put side by side.
fn packings(blocks: &[Block]) -> u32 {
    (blocks.len() > 1).into()
}
