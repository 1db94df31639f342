//! Hierarchical algorithms: their proofs, what crosses the network, and when they are chosen.

mod common;

use std::collections::BTreeSet;

use Algorithm::*;
use common::placed_query;
use unisono_algorithms::{Algorithm, Fault, Position, Schedule, Step, check};
use unisono_core::{Kind, Link, MAX_TEAM_SIZE, Placement, Query, TeamRank};

const TCP: Link =
    Link { latency_ns: 8000.0, overhead_ns: 3000.0, bytes_per_ns: 3.0, multicast: false, crowding: 1.0 };
const RDMA: Link = Link { latency_ns: 1500.0, overhead_ns: 100.0, bytes_per_ns: 12.0, ..TCP };
const FAST_RDMA: Link = Link { bytes_per_ns: 25.0, ..RDMA };
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn across_nodes() -> impl Iterator<Item = Algorithm> {
    let flat = Algorithm::CANDIDATES.iter().chain(Algorithm::OFFLOADED);
    // Like a hierarchy, an offload by itself needs several nodes.
    flat.flat_map(|across| [Leaders(across), Rails(across)]).chain(Algorithm::OFFLOADED.iter().copied())
}

fn served(placement: &Placement) -> impl Iterator<Item = (Algorithm, Kind)> {
    Kind::ALL.iter().flat_map(|&kind| {
        let query = placed_query(kind, placement, 8, RDMA);
        across_nodes()
            .filter(move |algorithm| algorithm.serves(&query).is_ok())
            .map(move |algorithm| (algorithm, kind))
    })
}

/// `stride` picks the roots.
fn prove(placement: &Placement, stride: usize) {
    let in_place: [fn(TeamRank) -> bool; 3] = [|_| false, |_| true, |rank| rank.0 % 3 != 1];
    for (algorithm, kind) in served(placement) {
        let roots = if kind.is_rooted() { placement.size() } else { 1 };
        for root in (0..roots).rev().step_by(stride).map(TeamRank) {
            for (who, in_place) in in_place.iter().enumerate() {
                if let Err(flaw) = check(algorithm, kind, placement, root, in_place) {
                    panic!("{algorithm} {kind}, {placement:?}, root {root}, in place {who}: {flaw}");
                }
            }
        }
    }
}

/// The same uneven nodes with their ranks in runs, in runs backwards, and shuffled.
fn random_placements(seed: u64) -> [Placement; 3] {
    let mut state = seed;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let (nodes, fewest, variety) = (2 + below(6), 1 + below(3), 1 + below(4));
    let runs: Vec<_> = (0..nodes).flat_map(|node| vec![node; fewest + below(variety)]).collect();
    let mut shuffled = runs.clone();
    (1..runs.len()).for_each(|last| shuffled.swap(last, below(last + 1)));
    [Placement::of(&runs), Placement::of(runs.iter().rev()), Placement::of(shuffled)]
}

fn interleaved(nodes: u32, population: u32) -> Placement {
    Placement::of((0..nodes * population).map(|rank| rank % nodes))
}

fn schedule(algorithm: Algorithm, kind: Kind, placement: &Placement, me: u32) -> Schedule {
    let (size, root) = (placement.size(), TeamRank(placement.size() / 2));
    algorithm.schedule(Position { kind, me: TeamRank(me), size, root, in_place: false }, placement)
}

/// How many messages each rank sends to other nodes.
fn crossings(algorithm: Algorithm, kind: Kind, placement: &Placement) -> Vec<u32> {
    let count = |me| {
        let is_far = |step: &&Step| matches!(step, Step::Send { to, .. } if placement.node_of(to[0]) != placement.node_of(TeamRank(me)));
        schedule(algorithm, kind, placement, me).steps.iter().filter(is_far).count() as u32
    };
    (0..placement.size()).map(count).collect()
}

fn winner(query: &Query) -> Algorithm {
    Algorithm::candidates(query).min_by(|a, b| a.cost(query).total_cmp(&b.cost(query))).unwrap()
}

#[test]
fn every_hierarchy_and_offload_is_right_on_random_nodes_at_every_root() {
    (0..8).flat_map(random_placements).for_each(|placement| prove(&placement, 1));
}

#[test]
fn every_hierarchy_and_offload_is_right_on_extreme_nodes() {
    prove(&Placement::of([0, 1, 2, 0, 1, 0]), 1);
    prove(&Placement::filled(5, 1), 1);
    prove(&Placement::filled(8, 2), 1);
    prove(&interleaved(3, 2), 1);
    prove(&Placement::filled(18, 17), 4);
    prove(&interleaved(17, 4), 29);
}

#[test]
fn a_party_is_the_ranks_that_give_or_take_on_one_rail_whoever_is_root() {
    for placement in (0..4).flat_map(random_placements).chain([Placement::filled(8, 2)]) {
        let size = placement.size();
        for (algorithm, kind) in served(&placement).filter(|(algorithm, _)| algorithm.offload().is_some()) {
            for root in (0..if kind.is_rooted() { size } else { 1 }).map(TeamRank) {
                let rail = |me| {
                    let position = Position { kind, me: TeamRank(me), size, root, in_place: false };
                    let Schedule { steps, rail, .. } = algorithm.schedule(position, &placement);
                    steps.iter().any(|it| matches!(it, Step::Give { .. } | Step::Take { .. })).then_some(rail)
                };
                let rails: Vec<_> = (0..size).map(rail).collect();
                for (me, own) in (0..).map(TeamRank).zip(&rails) {
                    let party = own.map(|_| (0..size).filter(|&it| rails[it as usize] == *own).collect());
                    let named = algorithm.party(me, &placement).map(BTreeSet::from_iter);
                    assert_eq!(named, party, "{algorithm} {kind}, {placement:?}, root {root}, rank {me}");
                }
            }
        }
    }
}

#[test]
fn only_as_many_messages_cross_as_the_algorithm_needs_between_nodes() {
    // Eight nodes, of which the smallest holds three ranks.
    let placement = Placement::of((0..29).map(|rank| rank % 8));
    let promises = [
        (Leaders(&Knomial(2)), Kind::Broadcast, 7),
        (Leaders(&Knomial(4)), Kind::Gather, 7),
        (Leaders(&Direct), Kind::Scatter, 7),
        (Leaders(&Knomial(8)), Kind::Fanin, 7),
        (Leaders(&Knomial(4)), Kind::Allreduce, 2 * 7),
        (Leaders(&Recursive(2)), Kind::Allreduce, 8 * 3),
        (Leaders(&Dissemination(2)), Kind::Barrier, 8 * 3),
        (Leaders(&Bruck), Kind::Allgatherv, 8 * 3),
        (Leaders(&Direct), Kind::Alltoall, 8 * 7),
        (Rails(&Knomial(2)), Kind::Reduce, 3 * 7),
        (Rails(&Ring), Kind::Allreduce, 3 * 8 * 2 * 7),
        (Rails(&Halving), Kind::ReduceScatter, 3 * 8 * 3),
    ];
    for (algorithm, kind, messages) in promises {
        assert_eq!(
            crossings(algorithm, kind, &placement).iter().sum::<u32>(),
            messages,
            "{algorithm} {kind}"
        );
    }
}

#[test]
fn the_root_leads_its_node_and_rails_use_every_rank() {
    let placement = interleaved(3, 3);
    assert_eq!(crossings(Leaders(&Direct), Kind::Broadcast, &placement), [0, 0, 0, 0, 2, 0, 0, 0, 0]);
    assert_eq!(crossings(Rails(&Direct), Kind::Allreduce, &placement), [2; 9]);
}

#[test]
fn a_hierarchy_that_cannot_serve_says_why() {
    let (runs, mixed) = (Placement::filled(8, 3), interleaved(2, 4));
    let query = |kind, placement| placed_query(kind, placement, 8, RDMA);
    let ordered = |placement| Query { ordered: true, ..query(Kind::Allreduce, placement) };
    assert_eq!(Rails(&Halving).serves(&ordered(&runs)), Ok(()));
    let (one_node, largest) = (Placement::together(8), Placement::filled(MAX_TEAM_SIZE, 128));
    let refusals = [
        (Rails(&Halving), ordered(&mixed), "consecutive"),
        (Rails(&Ring), ordered(&runs), "rank order"),
        (Leaders(&Direct), Query { single_pass: true, ..query(Kind::Reduce, &runs) }, "one pass"),
        (Leaders(&Direct), query(Kind::Barrier, &one_node), "on one node"),
        (Leaders(&Direct), query(Kind::Alltoall, &largest), "too many blocks"),
        (Leaders(&Bruck), query(Kind::Alltoall, &runs), "equally many"),
        (Leaders(&Direct), query(Kind::Gatherv, &runs), "not an algorithm for"),
        (Leaders(&Rails(&Direct)), query(Kind::Barrier, &runs), "not an algorithm for"),
    ];
    for (algorithm, query, reason) in refusals {
        assert!(algorithm.serves(&query).is_err_and(|why| why.contains(reason)), "{algorithm}: {reason}");
    }
    let flaw = check(Leaders(&Direct), Kind::Barrier, &one_node, TeamRank(0), |_| false).unwrap_err();
    assert_eq!(flaw.fault, Fault::Unserved);
}

#[test]
fn schedules_of_the_largest_team_stay_in_proportion() {
    let placement = Placement::filled(MAX_TEAM_SIZE, 64);
    let sample = |&(algorithm, _): &_| {
        matches!(algorithm, Leaders(Ring | Bruck | Knomial(2)) | Rails(Direct | Halving))
    };
    for (algorithm, kind) in served(&placement).filter(sample) {
        let Schedule { steps, scratch, .. } = schedule(algorithm, kind, &placement, 0);
        assert!(steps.len().max(scratch.len()) <= 3 * MAX_TEAM_SIZE as usize, "{algorithm} {kind}");
    }
}

#[test]
fn a_hierarchy_wins_on_16_nodes_of_32() {
    use Kind::*;
    let short = [Barrier, Fanin, Fanout, Allreduce, Reduce, Broadcast, Gather, Scatter].map(|kind| (kind, 8));
    let wide = [Allgather, ReduceScatter, Alltoall].map(|kind| (kind, 8));
    let long = [Allreduce, Reduce, Allgather, ReduceScatter].map(|kind| (kind, 4 * MIB));
    for placement in [Placement::filled(512, 32), interleaved(16, 32)] {
        for network in [TCP, RDMA, FAST_RDMA] {
            let best = |(kind, bytes)| winner(&placed_query(kind, &placement, bytes, network));
            for call in short {
                assert!(matches!(best(call), Leaders(_)), "{}: {call:?}, {network:?}", best(call));
            }
            for call in wide.into_iter().chain(long) {
                assert!(matches!(best(call), Rails(_)), "{}: {call:?}, {network:?}", best(call));
            }
            assert_eq!(best((Alltoall, MIB)), Pairwise, "{network:?}");
        }
    }
}

#[test]
fn one_rank_on_each_node_gets_the_textbook_choices() {
    let textbook: [(Kind, u64, &[Algorithm]); 12] = [
        (Kind::Barrier, 0, &[Recursive(4), Recursive(8)]),
        (Kind::Allreduce, 8, &[Recursive(4), Recursive(8)]),
        (Kind::Allreduce, MIB / 2, &[Halving, DoubleTree]),
        (Kind::Allreduce, 256 * MIB, &[Ring, DoubleTree]),
        (Kind::Broadcast, 8, &[Knomial(4), Knomial(8)]),
        (Kind::Broadcast, 64 * MIB, &[Ring, DoubleTree]),
        (Kind::Allgather, 8, &[Recursive(4), Recursive(8)]),
        (Kind::Allgather, MIB, &[Ring]),
        (Kind::ReduceScatter, KIB, &[Halving]),
        (Kind::ReduceScatter, MIB, &[Ring]),
        (Kind::Alltoall, 8, &[Bruck]),
        (Kind::Alltoall, MIB, &[Pairwise]),
    ];
    for network in [TCP, RDMA, FAST_RDMA] {
        for (kind, bytes, choices) in textbook {
            let best = winner(&placed_query(kind, &Placement::filled(256, 1), bytes, network));
            assert!(choices.contains(&best), "{best}: {kind}, {bytes} B, {network:?}");
        }
    }
}

#[test]
fn costs_across_nodes_are_finite_and_grow_with_the_message() {
    for placement in [interleaved(2, 2), Placement::filled(33, 32), Placement::filled(MAX_TEAM_SIZE, 64)] {
        for (&kind, crowding) in Kind::ALL.iter().flat_map(|kind| [(kind, 1.0), (kind, 4.0)]) {
            let mut query = placed_query(kind, &placement, 0, Link { crowding, ..RDMA });
            query.link.crowding = crowding;
            for algorithm in Algorithm::candidates(&query).filter(|it| it.serves(&query).is_ok()) {
                let costs = [0, 8, KIB, MIB, 1024 * MIB, u64::MAX]
                    .map(|bytes| algorithm.cost(&Query { bytes, ..query }));
                let sound = costs.is_sorted() && costs[0] > 0.0 && costs[5].is_finite();
                assert!(sound, "{algorithm} {kind}, {placement:?}: {costs:?}");
            }
        }
    }
}
