//! The same engines on ranks that are spread over nodes.

use std::collections::BTreeSet;

use unisono_core::{Capabilities, ContextRank, Kind, Link, MemoryKind, Placement};

use super::network::{FRAGMENT_BYTES, Network, QUEUE_PIECES};
use super::{Job, LONG, SHORT};
use crate::selector::{Demands, Fabric};

/// What the selector is told. Pieces take as long between nodes as within one.
pub const BETWEEN_NODES: Capabilities = Capabilities {
    name: "simulated network",
    memory: &[MemoryKind::Host],
    fragment_bytes: FRAGMENT_BYTES,
    buffered_bytes: QUEUE_PIECES * FRAGMENT_BYTES,
    link: Link { latency_ns: 2e5, overhead_ns: 1e5, bytes_per_ns: 0.001, multicast: false, crowding: 1.0 },
};

/// Each rank's node, by its lowest rank.
pub const THREE_TWO_ONE: &[u32] = &[0, 1, 2, 0, 1, 0];
pub const FOUR_THREE_TWO: &[u32] = &[0, 1, 2, 0, 1, 2, 0, 1, 0];

pub struct Nodes {
    node_of: &'static [u32],
    /// The ranks that have sent to another node.
    crossers: BTreeSet<u32>,
}

impl Nodes {
    pub fn node_of(&self, rank: ContextRank) -> ContextRank {
        ContextRank(self.node_of[rank.index()])
    }

    pub fn note_send(&mut self, from: ContextRank, to: &[ContextRank]) {
        if to.iter().any(|&peer| self.node_of(peer) != self.node_of(from)) {
            assert_eq!(to.len(), 1, "a network takes one receiver at a time");
            self.crossers.insert(from.0);
        }
    }
}

impl Job {
    pub fn spread(node_of: &'static [u32], route: &str, seed: u64) -> Self {
        let mut network = Network::default();
        network.nodes = Some(Nodes { node_of, crossers: BTreeSet::new() });
        Self::on(network, node_of.len() as u32, route, seed)
    }

    /// The ranks that have sent to another node since this was last asked.
    fn take_crossers(&self) -> Vec<u32> {
        Vec::from_iter(std::mem::take(&mut self.network.borrow_mut().nodes.as_mut().unwrap().crossers))
    }

    /// The routes on which any rank has made calls.
    pub fn routes(&self) -> Vec<String> {
        let rows = self.ranks.iter().flat_map(|(engine, _)| engine.stats().routes);
        Vec::from_iter(BTreeSet::from_iter(rows.filter(|row| row.calls > 0).map(|row| row.route)))
    }
}

/// Makes short and long calls at every root.
fn run_everywhere(node_of: &'static [u32], route: &str, kinds: &[Kind]) -> Job {
    let mut job = Job::spread(node_of, route, node_of.len() as u64);
    for (&kind, count) in kinds.iter().flat_map(|kind| [(kind, SHORT), (kind, LONG)]) {
        for root in 0..if kind.is_rooted() { node_of.len() } else { 1 } {
            job.assert_right(kind, count, root, &format!("with root {root} on route {route}"));
        }
    }
    job
}

#[test]
fn every_route_gives_right_results_on_uneven_interleaved_nodes() {
    use Kind::*;
    let routes: [(&str, &[Kind]); 10] = [
        ("direct", &[Barrier, Allreduce, Broadcast, Allgather]),
        ("leaders/direct", &[Barrier, Allreduce, Allgather, ReduceScatter, Alltoall]),
        ("leaders/knomial:2", &[Fanin, Fanout, Broadcast, Reduce, Gather, Scatter]),
        ("leaders/recursive:2", &[Barrier, Allreduce, Allgather]),
        ("leaders/dissemination:2", &[Barrier]),
        ("rails/ring", &[Allreduce, Broadcast, Allgather, ReduceScatter]),
        ("rails/halving", &[Allreduce, Reduce, ReduceScatter]),
        ("rails/double-tree", &[Allreduce]),
        ("rails/split", &[Allreduce, Broadcast]),
        ("rails/pairwise", &[Alltoall]),
    ];
    for node_of in [THREE_TWO_ONE, FOUR_THREE_TWO] {
        for (route, kinds) in routes {
            assert_eq!(run_everywhere(node_of, route, kinds).routes(), [route]);
        }
    }
}

#[test]
fn only_gates_send_to_other_nodes() {
    let cases: [(_, _, _, usize, &[u32]); 4] = [
        (THREE_TWO_ONE, "direct", Kind::Allreduce, 0, &[0, 1, 2, 3, 4, 5]),
        (THREE_TWO_ONE, "leaders/ring", Kind::Allreduce, 0, &[0, 1, 2]),
        // The root takes the place of rank 0. The other leaders only give it credit.
        (THREE_TWO_ONE, "leaders/direct", Kind::Broadcast, 5, &[1, 2, 5]),
        (FOUR_THREE_TWO, "rails/ring", Kind::Allreduce, 0, &[0, 1, 2, 3, 4, 5]),
    ];
    for (node_of, route, kind, root, gates) in cases {
        let mut job = Job::spread(node_of, route, 0);
        job.assert_right(kind, LONG, root, route);
        assert_eq!(job.take_crossers(), gates, "{kind} on route {route}");
    }
}

#[test]
fn the_selector_takes_a_hierarchy_where_the_network_is_slow() {
    let routes = run_everywhere(FOUR_THREE_TWO, "auto", &[Kind::Barrier, Kind::Allreduce]).routes();
    assert!(
        routes.iter().all(|route| route.starts_with("leaders/") || route.starts_with("rails/")),
        "{routes:?}"
    );
}

#[test]
fn members_on_nodes_of_unequal_crowding_ask_the_same() {
    let spread = Placement::of(THREE_TWO_ONE).spread(Link { crowding: 3.0, ..BETWEEN_NODES.link });
    let query = |crowding| {
        Fabric::new(6, Link { crowding, ..BETWEEN_NODES.link }, spread).query(
            Kind::Allreduce,
            4,
            Demands::default(),
        )
    };
    assert_eq!(query(1.0), query(3.0));
}
