//! The library's own small collectives, by which members set something up together.

use bytemuck::Pod;
use unisono_core::{ContextRank, Error, Op, Result};

use super::{Collective, Destination, Source, Team, Threading};

impl<M: Threading> Team<M> {
    /// Fails on all members if it has failed on one, with the first one's words.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        const LONGEST_REPORT: usize = 1024;
        let mut first = [if outcome.is_ok() { u32::MAX } else { self.rank() }];
        self.run(Collective::allreduce_in_place(&mut first, Op::Min).on_any_route())?;
        let [first] = first;
        if first == u32::MAX {
            return outcome;
        }
        let mine = outcome.as_ref().err().map(Error::to_bytes).unwrap_or_default();
        let report = self.words_of(first, mine, LONGEST_REPORT)?;
        outcome?;
        Err(Error::from_bytes(&report).within(format_args!("rank {first}")))
    }

    /// What that member passes, cut off or padded with zeros to `len` bytes.
    pub(crate) fn words_of(&self, rank: u32, mut words: Vec<u8>, len: usize) -> Result<Vec<u8>> {
        words.resize(len, 0);
        self.run(Collective::broadcast(&mut words, rank).on_any_route()).map(|()| words)
    }

    /// Every member's card, by rank.
    pub(crate) fn gather_cards<C: Pod + Send + Sync>(&self, card: C) -> Result<Vec<C>> {
        let mut cards = vec![card; self.size() as usize];
        self.run(
            Collective::allgather(Source::plain(&[card]), Destination::plain(&mut cards)).on_any_route(),
        )?;
        Ok(cards)
    }

    /// What `map` makes of the card of each other member on this node. It fails on all members if it fails on one.
    pub(crate) fn map_neighbours<C: Pod + Send + Sync, T>(
        &self,
        card: C,
        map: impl Fn(ContextRank, C) -> Result<T>,
    ) -> Result<Vec<(ContextRank, T)>> {
        let cards = self.state().members.iter().zip(self.gather_cards(card)?);
        let neighbours = cards.filter(|&(member, _)| self.is_neighbour(member));
        self.agree(neighbours.map(|(member, card)| Ok((member, map(member, card)?))).collect())
    }

    /// Whether that is another rank of this node.
    pub(crate) fn is_neighbour(&self, rank: ContextRank) -> bool {
        rank != self.state().members.get(self.state().me)
            && self.shared().hold().transport().shm.is_near(rank)
    }
}
