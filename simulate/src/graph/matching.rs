//! Finds the send that each receive waits for.
//!
//! Where all nodes do alike, most are left out of the graph. A message from one of those leaves when its
//! mirror image does: the message that a simulated rank sends in the same role.

use rustc_hash::FxHashMap;
use unisono_algorithms::Algorithm;
use unisono_core::{Placement, TeamRank};

use super::{Action, Graph, Team};

/// It holds no root.
const STAND_IN: u32 = 1;

/// Names one message between two ranks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Letter {
    pub from: TeamRank,
    pub to: TeamRank,
    pub lane: u16,
}

/// Both ends of all messages, with their tasks.
#[derive(Default)]
pub struct Post {
    pub sent: FxHashMap<Letter, u32>,
    pub awaited: Vec<(Letter, u32)>,
    /// With the giver's rail.
    pub given: FxHashMap<TeamRank, (u32, u32)>,
    /// With the giver.
    pub taken: Vec<(TeamRank, u32)>,
}

impl Graph {
    pub(super) fn connect(&mut self, post: &Post, team: Team<'_>) {
        let mut edges = Vec::with_capacity(post.awaited.len() + post.taken.len());
        for &(letter, task) in &post.awaited {
            match post.sent.get(&letter).copied().or_else(|| self.mirror_image(letter, task, post, team)) {
                Some(send) => edges.push((send, letter.from, task)),
                None => {
                    self.tasks[task as usize].action = Action::Assume(team.placement.node_of(letter.from))
                }
            }
        }
        for &(from, task) in &post.taken {
            let stand_in = || &post.given[&in_same_seat(team.placement, from, STAND_IN)];
            edges.push((post.given.get(&from).unwrap_or_else(stand_in).0, from, task));
        }
        edges.sort_unstable();
        for edges in edges.chunk_by(|one, next| one.0 == next.0) {
            let first = self.receivers.len() as u32;
            self.receivers.extend(edges.iter().map(|&(.., task)| task));
            self.tasks[edges[0].0 as usize].receivers = first..self.receivers.len() as u32;
        }
        self.form_parties(post);
    }

    fn form_parties(&mut self, post: &Post) {
        let mut given: Vec<_> = post.given.values().copied().collect();
        given.sort_unstable();
        for (task, rail) in given {
            if let Some(party) = self.parties.get_mut(rail as usize) {
                self.tasks[task as usize].action = Action::Contribute { rail, member: party.members };
                party.members += 1;
            }
        }
    }

    fn mirror_image(&self, letter: Letter, task: u32, post: &Post, team: Team<'_>) -> Option<u32> {
        use Algorithm::*;
        let (Letter { from, to, lane }, placement) = (letter, team.placement);
        if matches!(team.algorithm.across().unwrap_or(team.algorithm), Recursive(_) | Halving | Pairwise) {
            // Partners swap, each sending before it receives.
            return post.sent.get(&Letter { from: to, to: from, lane }).copied().filter(|&send| send < task);
        }
        // The others look the same once the ring of nodes, or in a flat algorithm that of ranks, is turned.
        let (node, nodes, size) = (placement.node_of(from), placement.nodes(), placement.size());
        let (image, receiver) = if team.algorithm.across().is_some() {
            let turned = (placement.node_of(to) + nodes - node + STAND_IN) % nodes;
            (in_same_seat(placement, from, STAND_IN), in_same_seat(placement, to, turned))
        } else {
            let last = |node| placement.member(node, placement.population(node) - 1).0;
            let turn = |rank: TeamRank| TeamRank((rank.0 + size - last(node) + last(STAND_IN)) % size);
            (turn(from), turn(to))
        };
        let is_far = |&send: &u32| matches!(self.tasks[send as usize].action, Action::Send(_));
        post.sent.get(&Letter { from: image, to: receiver, lane }).copied().filter(is_far)
    }
}

/// The rank of that node which sits where `rank` does on its own, or else the last.
fn in_same_seat(placement: &Placement, rank: TeamRank, node: u32) -> TeamRank {
    let seat = rank.0 - placement.member(placement.node_of(rank), 0).0;
    placement.member(node, seat.min(placement.population(node) - 1))
}
