//! Which algorithm serves which collective, and what it promises.

use unisono_core::{Kind, MAX_TEAM_SIZE, Offload, Placement, Query, Spread, TeamRank};

use crate::algorithm::RADICES;
use crate::builders::{bruck, direct, dissemination, double_tree, halving, hierarchy};
use crate::builders::{knomial, offloaded, pairwise, recursive, ring, split};
use crate::patterns::{Rails, seats};
use crate::plan::Plan;
use crate::{Algorithm, Position, Schedule};

/// How many blocks one rank may handle for each rank of the largest team. Its schedule and its scratch
/// memory grow with them.
const MOST_BLOCKS_PER_RANK: u64 = 8;
const ON_ONE_NODE: &str = "the team is on one node";
const NOT_FOR_THIS_COLLECTIVE: &str = "it is not an algorithm for this collective";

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
    Hierarchy(Algorithm),
}

impl Algorithm {
    /// Whether it can carry out such a call, and if not, why.
    pub fn serves(self, query: &Query) -> Result<(), &'static str> {
        let (nodes, is_even, consecutive) = query.spread.map_or((1, true, true), |spread| {
            (spread.nodes, spread.largest == spread.smallest, spread.consecutive)
        });
        self.builder(query.kind, nodes, is_even)?;
        if query.spread.is_some_and(|spread| self.overloads_gates(query, spread)) {
            return Err("too many blocks would pass through one rank");
        }
        match self.order(query.kind, consecutive) {
            _ if !query.kind.reduces() => Ok(()),
            Order::Any | Order::Ranks if query.single_pass => {
                Err("it combines in stages, and this call needs all ranks combined in one pass")
            }
            Order::Any if query.ordered && self.order(query.kind, true) > Order::Any => {
                Err("the nodes do not hold runs of consecutive ranks, and the operation does not commute")
            }
            Order::Any if query.ordered => {
                Err("it does not combine in rank order, and the operation does not commute")
            }
            _ => Ok(()),
        }
    }

    /// Whether it serves that collective on some team.
    pub fn is_for(self, kind: Kind) -> bool {
        self.builder(kind, 2, true).is_ok()
    }

    /// What one rank does.
    ///
    /// # Panics
    /// If it [serves](Self::serves) no such call on such nodes, a rank lies outside the team, or the placement
    /// is of a team of another size.
    pub fn schedule(self, position: Position, placement: &Placement) -> Schedule {
        let root = if position.kind.is_rooted() { position.root } else { TeamRank(0) };
        let me = Position { root, ..position };
        assert!(me.me.0 < me.size && root.0 < me.size, "a rank lies outside the team: {me:?}");
        assert_eq!(placement.size(), me.size, "the placement is another team's");
        let builder = self
            .builder_for(me.kind, placement)
            .unwrap_or_else(|why| panic!("{self} for {}: {why}", me.kind));
        let mut plan = Plan::new(me, placement);
        match builder {
            // So that the other builders can count on having a peer.
            _ if me.size == 1 => direct::any(&mut plan, me),
            Builder::Plain(build) => build(&mut plan, me),
            Builder::WithRadix(build, radix) => build(&mut plan, me, radix.into()),
            Builder::Hierarchy(across) => {
                let rails =
                    Rails::new(me, placement, self.rails(placement.smallest()), self.offload().is_some());
                hierarchy::any(&mut plan, me, &rails, across);
            }
        }
        plan.finish()
    }

    /// The ranks that enter its offload together with this one, in order, if this one enters it.
    pub fn party(self, me: TeamRank, placement: &Placement) -> Option<Vec<u32>> {
        let size = placement.size();
        if self.across().is_none() {
            return Some((0..size).collect());
        }
        let me = Position { kind: Kind::Barrier, me, size, root: TeamRank(0), in_place: false };
        let rails = Rails::new(me, placement, self.rails(placement.smallest()), true);
        rails.is_gate().then(|| (0..rails.nodes()).map(|node| rails.counterpart(node)).collect())
    }

    pub(crate) fn implements(self, kind: Kind, placement: &Placement) -> Result<(), &'static str> {
        self.builder_for(kind, placement).map(drop)
    }

    /// How many ranks of each node cross the network in a hierarchical algorithm.
    pub fn rails(self, smallest_node: u32) -> u32 {
        if matches!(self, Self::Rails(_)) { smallest_node } else { 1 }
    }

    /// About how many blocks or pieces cross on one rail of a hierarchical algorithm.
    pub(crate) fn blocks_on_a_rail(self, query: &Query, spread: Spread) -> u32 {
        match (self.across(), query.kind) {
            (_, kind) if kind.has_wide_source() || kind.has_wide_destination() => {
                query.ranks.div_ceil(self.rails(spread.smallest))
            }
            (Some(Self::Split), _) | (Some(Self::Ring), Kind::Allreduce) => spread.nodes,
            (Some(Self::Halving), _) => seats(spread.nodes, 2),
            (Some(Self::DoubleTree), _) => 2,
            _ => 1,
        }
    }

    /// Except in gathers and scatters, a gate handles its rail's blocks once for each member of its node.
    fn overloads_gates(self, query: &Query, spread: Spread) -> bool {
        let kind = query.kind;
        let is_for_each_member = kind.reduces() || matches!(kind, Kind::Broadcast | Kind::Alltoall);
        let blocks = u64::from(spread.largest) * u64::from(self.blocks_on_a_rail(query, spread));
        let most = MOST_BLOCKS_PER_RANK * u64::from(query.ranks.max(MAX_TEAM_SIZE));
        self.across().is_some() && is_for_each_member && blocks > most
    }

    /// What it promises for every size and root. `consecutive` says that each node holds a run of ranks.
    pub(crate) fn order(self, kind: Kind, consecutive: bool) -> Order {
        match (self, kind) {
            (Self::Leaders(_) | Self::Rails(_), _) if !consecutive => Order::Any,
            (Self::Leaders(across) | Self::Rails(across), _) => across.order(kind, true).min(Order::Ranks),
            (Self::Direct | Self::Split, _) => Order::SinglePass,
            (Self::Ring, _) | (Self::DoubleTree, Kind::Reduce) => Order::Any,
            // The bracketing follows the aggregators' or the switches' tree, whose branches need not be runs of ranks.
            (Self::Offloaded(offload), _) if offload != Offload::Multicast => Order::Any,
            _ => Order::Ranks,
        }
    }

    fn builder_for(self, kind: Kind, placement: &Placement) -> Result<Builder, &'static str> {
        // Only an alltoall asks, and to look at all nodes would be most of the work for a short schedule.
        let is_even = kind != Kind::Alltoall || placement.largest() == placement.smallest();
        self.builder(kind, placement.nodes(), is_even)
    }

    /// `is_even` says that all nodes hold as many members.
    fn builder(self, kind: Kind, nodes: u32, is_even: bool) -> Result<Builder, &'static str> {
        let Some(across) = self.across() else {
            let builder = self.flat_builder(kind)?;
            return if self.offload().is_some() && nodes == 1 { Err(ON_ONE_NODE) } else { Ok(builder) };
        };
        across.flat_builder(hierarchy::between_nodes(kind).ok_or(NOT_FOR_THIS_COLLECTIVE)?)?;
        match (self, kind) {
            _ if nodes == 1 => Err(ON_ONE_NODE),
            (Self::Rails(_), _) if !kind.moves_data() => Err("there is no data to share out among rails"),
            (Self::Rails(_), Kind::Gather | Kind::Scatter) => {
                Err("all data passes through the root, so rails gain nothing")
            }
            (_, Kind::Alltoall) if across == Self::Bruck && !is_even => {
                Err("it needs nodes that hold equally many ranks")
            }
            _ => Ok(Builder::Hierarchy(across)),
        }
    }

    fn flat_builder(self, kind: Kind) -> Result<Builder, &'static str> {
        use {Algorithm::*, Builder::*, Kind::*, Offload::*};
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
            (Offloaded(Multicast), Broadcast | Fanout) | (Offloaded(Sharp), Broadcast) => {
                Plain(offloaded::broadcast)
            }
            (Offloaded(Multicast), Allgather | Allgatherv) => Plain(offloaded::allgather),
            (Offloaded(Multicast), Allreduce | Barrier) => Plain(offloaded::reduce_and_release),
            (Offloaded(_), Allreduce | Barrier) | (Offloaded(Aggregate), Reduce) => Plain(offloaded::combine),
            _ => return Err(NOT_FOR_THIS_COLLECTIVE),
        })
    }
}
