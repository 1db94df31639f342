//! A LogGP-like model of how long each algorithm takes.

mod hierarchy;
mod model;
mod offload;
mod phases;

use unisono_core::{Kind, Query, Tender};

use crate::Algorithm;
use model::{Model, RELAY_NS, Work};

/// Rails start abreast. On a way of so many hops they fall in behind each other.
const HOPS_THAT_SPREAD_RAILS: f64 = 4.0;

/// What a flat algorithm takes, alone or as a hierarchy's phase between nodes.
struct Crossing {
    time: f64,
    /// See [`Model::streaming`].
    streaming: f64,
}

impl Crossing {
    fn of(model: &Model, work: Work) -> Self {
        Self { time: model.time(work), streaming: model.streaming(work) }
    }
}

impl Algorithm {
    /// The modelled time of such a call in nanoseconds; infinite if it does not [serve](Self::serves) it,
    /// or needs an offload.
    pub fn cost(self, query: &Query) -> f64 {
        self.cost_with(query, None)
    }

    /// The same, given what its offload can do.
    pub fn cost_with(self, query: &Query, tender: Option<&Tender>) -> f64 {
        if self.serves(query).is_err() || self.offload().is_some() && tender.is_none() {
            return f64::INFINITY;
        }
        let model = match (self.across(), query.spread) {
            (_, None) => Model::new(query),
            (None, Some(spread)) => self.flat_across_nodes(query, spread),
            (Some(across), Some(spread)) => return self.hierarchical_cost(across, query, spread, tender),
        };
        if query.ranks <= 1 {
            return model.local(model.block);
        }
        self.crossing(query, &model, tender, [query.spread.map_or(1, |spread| spread.largest), 1]).time
    }

    /// `sharing` is how many ranks of a node use its NIC, and how many rails they form.
    fn crossing(self, query: &Query, model: &Model, tender: Option<&Tender>, sharing: [u32; 2]) -> Crossing {
        let by_hosts =
            |algorithm: Self| Crossing::of(model, algorithm.work_on_rails(model, query.kind, sharing[1]));
        let Some(offload) = self.offload().zip(tender) else { return by_hosts(self) };
        let offloaded = offload::crossing(offload, query, model, sharing);
        if query.spread.is_some_and(|spread| spread.nodes > 2) {
            return offloaded;
        }
        // Between two nodes each byte crosses once anyway, so an offload only adds a hop to a direct exchange.
        let direct = by_hosts(Self::Direct);
        Crossing { time: offloaded.time.max(direct.time + RELAY_NS), ..direct }
    }

    /// On a long way, rails follow each other through a NIC as fragments do. So they share it where it is busiest, and on the rest
    /// of its way each has the NICs to itself.
    fn work_on_rails(self, shared: &Model, kind: Kind, rails: u32) -> Work {
        let work = self.work(shared, kind);
        if rails == 1 || work.hops < HOPS_THAT_SPREAD_RAILS {
            return work;
        }
        let alone = self.work(&shared.shared_by(1.0 / f64::from(rails)), kind);
        Work { path: work.busiest + (alone.path - alone.busiest), ..work }
    }

    fn work(self, model: &Model, kind: Kind) -> Work {
        use {Algorithm::*, Kind::*};
        let (all, block) = (model.ranks, model.block);
        let piece = block / f64::from(all);
        // Direct is a tree or butterfly of one stage, so where another comes down to it, they tie exactly.
        let radix = self.radix().map_or(all, u32::from);
        match (self, kind) {
            (Split, Broadcast) => model.tree_gather(all, piece) + model.butterfly_allgather(all, piece),
            (Split, Reduce) => model.all_pairs(piece) + model.tree_gather(all, piece),
            (Split, _) => model.all_pairs(piece) + model.butterfly_allgather(all, piece),
            (Halving, Allreduce) => model.halving(block) + model.butterfly_allgather(2, piece),
            (Halving, Reduce) => model.halving(block) + model.tree_gather(2, piece),
            (Halving, _) => model.halving(block * f64::from(all)),
            (Ring, Broadcast) => model.chain(block),
            (Ring, Allreduce) => model.ring_reduce_scatter(piece) + model.ring(piece),
            (Ring, ReduceScatter | ReduceScatterv) => model.ring_reduce_scatter(block),
            (Ring | Pairwise, _) => model.ring(block),
            (DoubleTree, Allreduce) => model.double_tree(block, true) + model.double_tree(block, false),
            (DoubleTree, _) => model.double_tree(block, kind.reduces()),
            (Bruck, Alltoall) => model.bruck_alltoall(block),
            (Bruck, _) => model.bruck_allgather(block),
            (Dissemination(_), _) => model.dissemination(radix),
            (Recursive(_), Scan | Exscan) => model.recursive_scan(radix, block),
            (Knomial(_), Allreduce | Barrier) => {
                model.tree_reduce(radix, block) + model.tree_broadcast(radix, block)
            }
            (_, Fanout | Broadcast) => model.tree_broadcast(radix, block),
            (_, Fanin | Reduce) => model.tree_reduce(radix, block),
            (_, Gather | Gatherv | Scatter | Scatterv) => model.tree_gather(radix, block),
            (_, Barrier | Allreduce | Scan | Exscan) => model.butterfly_allreduce(radix, block),
            (_, Allgather | Allgatherv) => model.butterfly_allgather(radix, block),
            (_, Alltoall | Alltoallv | ReduceScatter | ReduceScatterv) => model.all_pairs(block),
        }
    }
}
