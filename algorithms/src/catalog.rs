//! Which algorithm serves which collective, and what it promises.

use unisono_core::{Kind, Placement, Query, TeamRank};

use crate::algorithm::RADICES;
use crate::builders::{bruck, direct, dissemination, double_tree, halving, knomial};
use crate::builders::{pairwise, recursive, ring, split};
use crate::plan::Plan;
use crate::{Algorithm, Position, Schedule};

/// How a reduction combines its contributions. Each promise includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// Each exactly once.
    Any,
    /// In rank order, however they are bracketed.
    Ranks,
    /// All in one step.
    SinglePass,
}

enum Builder {
    Plain(fn(&mut Plan, Position)),
    WithRadix(fn(&mut Plan, Position, u32), u8),
}

impl Algorithm {
    /// Whether it can carry out such a call, and if not, why.
    pub fn serves(self, query: &Query) -> Result<(), &'static str> {
        self.implements(query.kind)?;
        match self.order(query.kind) {
            _ if !query.kind.reduces() => Ok(()),
            Order::Any | Order::Ranks if query.single_pass => {
                Err("it combines in stages, and this call needs all ranks combined in one pass")
            }
            Order::Any if query.ordered => {
                Err("it does not combine in rank order, and the operation does not commute")
            }
            _ => Ok(()),
        }
    }

    /// What one rank does.
    ///
    /// # Panics
    /// If it [serves](Self::serves) no call of that kind, a rank lies outside the team, or the placement
    /// is of a team of another size.
    pub fn schedule(self, position: Position, placement: &Placement) -> Schedule {
        let root = if position.kind.is_rooted() { position.root } else { TeamRank(0) };
        let me = Position { root, ..position };
        assert!(me.me.0 < me.size && root.0 < me.size, "a rank lies outside the team: {me:?}");
        assert_eq!(placement.size(), me.size, "the placement is another team's");
        let builder = self.builder(me.kind).unwrap_or_else(|why| panic!("{self} for {}: {why}", me.kind));
        let mut plan = Plan::new(me, placement);
        match builder {
            // So that the other builders can count on having a peer.
            _ if me.size == 1 => direct::any(&mut plan, me),
            Builder::Plain(build) => build(&mut plan, me),
            Builder::WithRadix(build, radix) => build(&mut plan, me, radix.into()),
        }
        plan.finish()
    }

    pub(crate) fn implements(self, kind: Kind) -> Result<(), &'static str> {
        self.builder(kind).map(drop)
    }

    /// What it promises for every size and root.
    pub(crate) fn order(self, kind: Kind) -> Order {
        match (self, kind) {
            (Self::Direct | Self::Split, _) => Order::SinglePass,
            (Self::Ring, _) | (Self::DoubleTree, Kind::Reduce) => Order::Any,
            _ => Order::Ranks,
        }
    }

    fn builder(self, kind: Kind) -> Result<Builder, &'static str> {
        use {Algorithm::*, Builder::*, Kind::*};
        if self.radix().is_some_and(|radix| !RADICES.contains(&radix)) {
            return Err("its radix must be 2 to 64");
        }
        Ok(match (self, kind) {
            (Direct, _) => Plain(direct::any),
            (Split, Allreduce) => Plain(split::allreduce),
            (Split, Reduce) => Plain(split::reduce),
            (Split, Broadcast) => Plain(split::broadcast),
            (Knomial(k), Broadcast | Fanout) => WithRadix(knomial::broadcast, k),
            (Knomial(k), Reduce | Fanin) => WithRadix(knomial::reduce, k),
            (Knomial(k), Allreduce | Barrier) => WithRadix(knomial::allreduce, k),
            (Knomial(k), Gather) => WithRadix(knomial::gather, k),
            (Knomial(k), Scatter) => WithRadix(knomial::scatter, k),
            (Recursive(k), Allreduce | Barrier) => WithRadix(recursive::allreduce, k),
            (Recursive(k), Allgather | Allgatherv) => WithRadix(recursive::allgather, k),
            (Recursive(k), Scan | Exscan) => WithRadix(recursive::scan, k),
            (Halving, Allreduce) => Plain(halving::allreduce),
            (Halving, Reduce) => Plain(halving::reduce),
            (Halving, ReduceScatter | ReduceScatterv) => Plain(halving::reduce_scatter),
            (Ring, Allreduce) => Plain(ring::allreduce),
            (Ring, Allgather | Allgatherv) => Plain(ring::allgather),
            (Ring, ReduceScatter | ReduceScatterv) => Plain(ring::reduce_scatter),
            (Ring, Broadcast) => Plain(ring::broadcast),
            (DoubleTree, Broadcast) => Plain(double_tree::broadcast),
            (DoubleTree, Reduce) => Plain(double_tree::reduce),
            (DoubleTree, Allreduce) => Plain(double_tree::allreduce),
            (Bruck, Allgather | Allgatherv) => Plain(bruck::allgather),
            (Bruck, Alltoall) => Plain(bruck::alltoall),
            (Pairwise, Alltoall | Alltoallv) => Plain(pairwise::alltoall),
            (Dissemination(k), Barrier) => WithRadix(dissemination::barrier, k),
            _ => return Err("it is not an algorithm for this collective"),
        })
    }
}
