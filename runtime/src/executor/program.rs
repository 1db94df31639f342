//! What the executor works out about a schedule, once.

use std::collections::{HashMap, HashSet};

use unisono_algorithms::{Block, Buffer, Schedule, Step};
use unisono_core::ContextRank;

use super::messages;

/// A schedule, ready to run.
pub struct Program {
    pub schedule: Schedule<ContextRank>,
    /// See [`Schedule::stage_ends`].
    pub(super) stage_ends: Vec<usize>,
    /// Each message is at most one of the caller's blocks, no step takes two from one peer, and no block
    /// is cut into pieces.
    pub(super) is_flat: bool,
    /// By step: it writes a block of the destination that no other step uses.
    pub(super) delivers: Vec<bool>,
    /// A copy whose blocks no other step uses. No peer waits for it, so it fills the time of waiting for them.
    pub(super) filler: Option<usize>,
}

impl Program {
    pub fn new(schedule: Schedule<ContextRank>) -> Self {
        let steps = &schedule.steps;
        let stage_ends = schedule.stage_ends().collect();
        let is_flat = schedule.pieces == 1 && schedule.scratch.is_empty() && steps.iter().all(is_short);

        let mut uses = HashMap::<&Block, u32>::new();
        let used = steps.iter().flat_map(|step| step.reads().chain(step.writes()));
        used.for_each(|block| *uses.entry(block).or_default() += 1);
        let is_lone = |block: &Block, buffer: Buffer| block.buffer == buffer && uses[block] == 1;
        let delivers = |step: &Step<_>| matches!(step.writes(), [into] if is_lone(into, Buffer::Destination));
        let filler = steps.iter().position(|step| {
            delivers(step) && matches!(step, Step::Copy { from, .. } if is_lone(from, Buffer::Source))
        });
        let delivers = steps.iter().map(delivers).collect();
        Self { schedule, stage_ends, is_flat, delivers, filler }
    }

    /// Roughly how many words it takes.
    pub fn weight(&self) -> usize {
        let weight = |step: &Step<_>| match step {
            Step::Send { to, blocks, .. } => to.len() + blocks.len(),
            Step::Receive { blocks, .. } | Step::Give { blocks } | Step::Take { blocks, .. } => blocks.len(),
            Step::Reduce { inputs, .. } => 2 * inputs.len(),
            Step::Copy { .. } => 0,
        };
        self.schedule.steps.iter().map(|step| 8 + weight(step)).sum()
    }
}

fn is_short(step: &Step<ContextRank>) -> bool {
    match step {
        Step::Send { blocks, .. } | Step::Receive { blocks, .. } => blocks.len() <= 1,
        Step::Reduce { .. } => {
            let mut senders = HashSet::new();
            messages(step).all(|message| senders.insert(message.from))
        }
        Step::Copy { .. } => true,
        Step::Give { .. } | Step::Take { .. } => false,
    }
}
