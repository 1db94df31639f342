//! The ranks' schedules as one graph: tasks in each rank's order, and edges from sends to receives.

mod matching;
mod tasks;

use std::ops::Range;

use matching::Post;
use unisono_algorithms::{Algorithm, Position};
use unisono_core::{Kind, Placement, TeamRank};

/// What a task does with a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Nothing: it only copies or combines.
    Compute,
    /// Writes one for so many ranks of its node.
    Tell(u32),
    /// Waits for one from a rank of its node.
    Hear,
    /// Sends one to that node.
    Send(u32),
    /// Waits for one from that node.
    Receive(u32),
    /// The same, but no simulated send stands for it. It is taken to leave when this stage begins.
    Assume(u32),
    /// Gives one to the offload, to be copied.
    Publish,
    /// Gives one to the offload, to be combined. It has that place in that rail's party.
    Contribute { rail: u32, member: u32 },
    /// Waits for the offload's copy of what that rank gave, or for the combination.
    Take(Option<u32>),
}

/// A step, or the part of a reduction that reads one message.
pub struct Task {
    pub action: Action,
    /// Its index in [`Graph::ranks`].
    pub rank: u32,
    /// Counted within its rank.
    pub stage: u32,
    /// How often it reads or writes its bytes in memory.
    pub passes: u32,
    /// In [`Graph::pieces`].
    pieces: Range<u32>,
    /// In [`Graph::receivers`].
    receivers: Range<u32>,
}

pub struct Rank {
    pub node: u32,
    /// How many ranks of its node come before it.
    pub seat: u32,
    pub tasks: Range<u32>,
    pub window: usize,
}

/// Those on one rail whose messages are combined.
#[derive(Default)]
pub struct Party {
    pub members: u32,
    /// The tasks that take the result.
    pub takers: Vec<u32>,
}

#[derive(Default)]
pub struct Graph {
    /// The simulated ones, in order.
    pub ranks: Vec<Rank>,
    pub tasks: Vec<Task>,
    /// By rail.
    pub parties: Vec<Party>,
    /// Into how many pieces the buffers are cut.
    pub cut: u32,
    pieces: Vec<u32>,
    receivers: Vec<u32>,
}

/// One call on one route.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub algorithm: Algorithm,
    pub kind: Kind,
    pub root: TeamRank,
    pub placement: &'a Placement,
}

impl Graph {
    /// That of the ranks on those nodes, which ascend. If some are left out, node 1 stands for them.
    pub fn new(team: Team<'_>, nodes: impl IntoIterator<Item = u32>) -> Self {
        let (mut graph, mut post) = (Self::default(), Post::default());
        let Team { algorithm, kind, root, placement } = team;
        for node in nodes {
            for (seat, me) in (0..).zip(placement.members(node)) {
                let position = Position { kind, me, size: placement.size(), root, in_place: false };
                let schedule = algorithm.schedule(position, placement);
                let first = graph.tasks.len() as u32;
                graph.add_tasks(me, &schedule, placement, &mut post);
                let tasks = first..graph.tasks.len() as u32;
                graph.ranks.push(Rank { node, seat, tasks, window: schedule.window() });
                graph.cut = schedule.pieces;
            }
        }
        graph.connect(&post, team);
        graph
    }

    /// The pieces that a task works on. Where the buffers are not cut, each block is piece 0.
    pub fn pieces(&self, task: &Task) -> &[u32] {
        &self.pieces[task.pieces.start as usize..task.pieces.end as usize]
    }

    /// The tasks that wait for what a task sends. Those of one node follow each other.
    pub fn receivers(&self, task: &Task) -> &[u32] {
        &self.receivers[task.receivers.start as usize..task.receivers.end as usize]
    }

    /// About how much work it is to simulate one fragment.
    pub fn weight(&self) -> usize {
        self.tasks.len() + self.pieces.len() / 8
    }
}
