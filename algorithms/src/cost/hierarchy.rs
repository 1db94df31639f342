//! What a collective costs whose ranks span nodes.

use unisono_core::{Kind, Query, Spread, Tender};

use super::model::{FRAGMENT_BYTES, Model, RELAY_NS, Work};
use crate::Algorithm;

impl Algorithm {
    /// The prices for a flat algorithm. It goes at the pace of its slowest rank, whose peers are far.
    pub(super) fn flat_across_nodes(self, query: &Query, spread: Spread) -> Model {
        let crosses_once_a_node = match self {
            Self::Direct => query.kind.is_rooted(),
            Self::Ring | Self::Knomial(_) | Self::Offloaded(_) => spread.consecutive,
            _ => false,
        };
        let far_share = f64::from(query.ranks - spread.largest) / f64::from(query.ranks - 1);
        let are_nodes_halves = spread.consecutive
            && spread.smallest == spread.largest
            && spread.largest > 1
            && query.ranks.is_power_of_two();
        let sharers = match self {
            _ if crosses_once_a_node => 1.0,
            // Its long exchanges stay on the node. What is left of all its ranks then crosses as one block.
            Self::Halving if are_nodes_halves => 1.0 + spread.network.bytes_per_ns / query.link.bytes_per_ns,
            _ => far_share * f64::from(spread.largest),
        };
        let model = Model::new(&Query { link: spread.network, ..*query }).shared_by(sharers);
        if spread.largest > 1 { model.no_faster_than(query.link) } else { model }
    }

    /// Nanoseconds for a hierarchical algorithm that runs `across` on each rail.
    pub(super) fn hierarchical_cost(
        self,
        across: Self,
        query: &Query,
        spread: Spread,
        tender: Option<&Tender>,
    ) -> f64 {
        if spread.largest == 1 {
            return across.cost_with(query, tender);
        }
        let rails = self.rails(spread.smallest);
        let node = Model::new(&Query { ranks: spread.largest, ..*query });
        let gates = Gates { node: &node, rails, blocks: self.blocks_on_a_rail(query, spread).into() };
        // How many of the call's blocks make one block between nodes.
        let party = f64::from(query.ranks) / f64::from(spread.nodes * rails);
        let bundle = match query.kind {
            Kind::Alltoall => party * f64::from(spread.largest),
            kind if kind.has_wide_source() || kind.has_wide_destination() => party,
            _ => 1.0 / f64::from(rails),
        };
        let mut network = Model::new(&Query { ranks: spread.nodes, link: spread.network, ..*query })
            .shared_by(rails.into());
        network.block *= bundle;
        let crossing = across.crossing(query, &network, tender, [rails; 2]);
        let on_node = gates.work(query.kind, query.ranks);
        // While the NIC serves the other rails, a gate gets on with the next fragment on its node.
        let idle = crossing.streaming * (1.0 - 1.0 / f64::from(rails));
        // Fragments are cut from each piece, so a block in many short pieces has no next one.
        let is_wide = query.kind.has_wide_source() || query.kind.has_wide_destination();
        let piece = if is_wide { node.block } else { node.block / f64::from(rails) / gates.blocks };
        let overlap = if piece > FRAGMENT_BYTES { idle.min(node.streaming(on_node)) } else { 0.0 };
        node.time(on_node) + RELAY_NS + crossing.time - overlap
    }
}

/// The fullest node.
struct Gates<'a> {
    node: &'a Model,
    rails: u32,
    /// Into how many blocks a rail's cargo is cut.
    blocks: f64,
}

impl Gates<'_> {
    /// The phases before and after the crossing.
    fn work(&self, kind: Kind, ranks: u32) -> Work {
        use Kind::*;
        let (members, block) = (self.node.ranks, self.node.block);
        let (share, all) = (block / f64::from(self.rails), block * f64::from(ranks));
        let cargo = all / f64::from(self.rails);
        let with_root = self.with_one_rank(self.rails - 1, self.blocks, share);
        let with_riders = |bytes| self.with_one_rank(members.div_ceil(self.rails) - 1, 1.0, bytes);
        // Blocks that travel together are gathered up, or stored, on the way.
        let staging = |bytes| self.node.lockstep(0, self.node.staging(bytes));
        match kind {
            Allreduce | Barrier => self.inwards(self.blocks, share) + self.outwards(self.blocks, share),
            Reduce | Fanin => self.inwards(self.blocks, share) + with_root,
            Broadcast | Fanout => with_root + self.outwards(self.blocks, share),
            Allgather | Allgatherv => with_riders(block) + staging(cargo) + self.outwards(1.0, cargo),
            ReduceScatter | ReduceScatterv => self.inwards(self.blocks, cargo) + with_riders(block),
            Alltoall => self.inwards(1.0, cargo) + staging(cargo * f64::from(members)) + with_riders(all),
            _ => with_riders(block) + staging(block * f64::from(members)),
        }
    }

    /// Each member sends each gate so many bytes, in so many messages.
    fn inwards(&self, messages: f64, bytes: f64) -> Work {
        let (each, rails, others) =
            (self.train(messages, bytes), f64::from(self.rails), f64::from(self.node.ranks - 1));
        let path = (rails + others) * each;
        Work { hops: 1.0, path, busiest: path - each, total: 2.0 * rails * others * each }
    }

    /// Each gate sends all other members the same bytes.
    fn outwards(&self, messages: f64, bytes: f64) -> Work {
        let (hear, rails, others) = (self.train(messages, bytes), f64::from(self.rails), self.node.ranks - 1);
        let send = messages * self.node.multicast(others, bytes / messages);
        let path = send + rails * hear;
        Work { hops: 1.0, path, busiest: path - hear, total: rails * (send + f64::from(others) * hear) }
    }

    /// One rank sends so many bytes to each of its peers, or hears them.
    fn with_one_rank(&self, peers: u32, messages: f64, bytes: f64) -> Work {
        if peers == 0 {
            return Work::default();
        }
        let each = self.train(messages, bytes);
        let busiest = f64::from(peers) * each;
        Work { hops: 1.0, path: busiest + each, busiest, total: 2.0 * busiest }
    }

    /// To send, or to receive, so many bytes in so many messages.
    fn train(&self, messages: f64, bytes: f64) -> f64 {
        messages * self.node.messages(1, bytes / messages)
    }
}
