//! What the ranks have given to the offload, and who takes it.

use std::rc::Rc;

use unisono_core::TeamRank;

use super::Flaw;
use super::flaw::require;
use super::machine::Message;
use crate::{Schedule, Step};

pub struct Offload {
    /// The rail of each rank that gives or takes.
    rails: Vec<Option<u32>>,
    given: Vec<Option<Rc<Message>>>,
    /// How often each rank's message has been taken as it is, and whether it has gone into a combination.
    uses: Vec<(usize, bool)>,
    /// The ranks that wait for each rank to give.
    takers: Vec<Vec<u32>>,
}

impl Offload {
    pub fn new(schedules: &[Schedule]) -> Self {
        let enters = |step: &Step| matches!(step, Step::Give { .. } | Step::Take { .. });
        let size = schedules.len();
        Self {
            rails: schedules.iter().map(|it| it.steps.iter().any(enters).then_some(it.rail)).collect(),
            given: vec![None; size],
            uses: vec![(0, false); size],
            takers: vec![Vec::new(); size],
        }
    }

    /// Returns the ranks that may go on now.
    pub fn give(&mut self, rank: u32, message: Message) -> Result<Vec<u32>, Flaw> {
        let earlier = self.given[rank as usize].replace(Rc::new(message));
        require!(earlier.is_none(), Malformed, rank, "it gives twice");
        Ok(std::mem::take(&mut self.takers[rank as usize]))
    }

    /// The messages that a take needs, in rank order. If one is missing, the rank waits for it.
    pub fn take(&mut self, rank: u32, from: Option<TeamRank>) -> Result<Option<Vec<Rc<Message>>>, Flaw> {
        let givers: Vec<_> =
            self.party(rank).filter(|&giver| from.is_none_or(|from| from.0 == giver)).collect();
        require!(
            !givers.is_empty() && from != Some(TeamRank(rank)),
            Malformed,
            rank,
            "it cannot take from {from:?}"
        );
        if let Some(&late) = givers.iter().find(|&&giver| self.given[giver as usize].is_none()) {
            self.takers[late as usize].push(rank);
            return Ok(None);
        }
        for &giver in &givers {
            let (copies, is_combined) = &mut self.uses[giver as usize];
            if from.is_some() { *copies += 1 } else { *is_combined = true }
        }
        Ok(givers.into_iter().map(|giver| self.given[giver as usize].clone()).collect())
    }

    /// Nobody waits, and each message has been combined, or taken by all the others who get it.
    pub fn check_end(&self) -> Result<(), Flaw> {
        for (giver, takers) in (0..).zip(&self.takers) {
            require!(takers.is_empty(), Deadlock, takers[0], "it waits for rank {giver} to give");
        }
        for (rank, &uses) in (0..).zip(&self.uses).filter(|&(rank, _)| self.given[rank as usize].is_some()) {
            let is_used = uses == (0, true) || uses == (self.party(rank).count() - 1, false);
            require!(is_used, Unreceived, rank, "not all of its party take what it gives");
        }
        Ok(())
    }

    fn party(&self, rank: u32) -> impl Iterator<Item = u32> {
        (0..)
            .zip(&self.rails)
            .filter(move |&(_, rail)| *rail == self.rails[rank as usize])
            .map(|(peer, _)| peer)
    }
}
