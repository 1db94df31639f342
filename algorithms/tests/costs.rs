//! The choices that follow from the cost model.

mod common;

use Algorithm::*;
use common::{SHARED_MEMORY, kinds_served_by, query};
use unisono_algorithms::Algorithm;
use unisono_core::{Kind, Link, MAX_TEAM_SIZE};

const NETWORK: Link =
    Link { latency_ns: 1500.0, overhead_ns: 200.0, bytes_per_ns: 12.0, multicast: false, crowding: 1.0 };
const CROWDINGS: [f64; 6] = [1.0, 1.1, 1.5, 2.0, 8.0, 16.0];
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn winner(kind: Kind, ranks: u32, bytes: u64, link: Link) -> Algorithm {
    let cost = |algorithm: &Algorithm| algorithm.cost(&query(kind, ranks, bytes, link));
    Algorithm::CANDIDATES.iter().copied().min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap()
}

/// From nothing to a few GiB, in steps of a quarter.
fn sizes() -> impl Iterator<Item = u64> {
    (0..33).flat_map(|power| (4..8).map(move |quarters| (quarters << power) / 8))
}

fn assert_node_winners(ranks: u32, allowed: &[Algorithm]) {
    for crowding in CROWDINGS {
        for (&kind, bytes) in Kind::ALL.iter().flat_map(|kind| sizes().map(move |bytes| (kind, bytes))) {
            let best = winner(kind, ranks, bytes, Link { crowding, ..SHARED_MEMORY });
            assert!(allowed.contains(&best), "{best}: {kind}, {ranks} ranks, {bytes} B, crowding {crowding}");
        }
    }
}

#[test]
fn direct_wins_everything_on_one_rank() {
    assert_node_winners(1, &[Direct]);
}

#[test]
fn two_ranks_split_only_a_long_allreduce() {
    for (&kind, bytes) in Kind::ALL.iter().flat_map(|kind| [64 * KIB, 128 * KIB].map(|bytes| (kind, bytes))) {
        let expected = if kind == Kind::Allreduce && bytes > 64 * KIB { Split } else { Direct };
        assert_eq!(winner(kind, 2, bytes, SHARED_MEMORY), expected, "{kind}, {bytes} B");
    }
}

#[test]
fn direct_or_split_wins_everything_on_a_small_node() {
    (2..=16).for_each(|ranks| assert_node_winners(ranks, &[Direct, Split]));
}

#[test]
fn split_takes_over_allreduce_from_some_kib() {
    for ranks in 3..=16 {
        assert_eq!(winner(Kind::Allreduce, ranks, 32 * KIB, SHARED_MEMORY), Split, "{ranks} ranks");
        for crowding in CROWDINGS {
            let link = Link { crowding, ..SHARED_MEMORY };
            assert_eq!(winner(Kind::Allreduce, ranks, KIB, link), Direct, "{ranks} ranks");
            assert_eq!(winner(Kind::Allreduce, ranks, 128 * KIB, link), Split, "{ranks} ranks");
        }
    }
}

#[test]
fn split_takes_reduce_only_when_large_and_uncrowded() {
    for ranks in 4..=16 {
        assert_eq!(winner(Kind::Reduce, ranks, KIB, SHARED_MEMORY), Direct, "{ranks} ranks");
        assert_eq!(winner(Kind::Reduce, ranks, MIB, SHARED_MEMORY), Split, "{ranks} ranks");
        for (&crowding, bytes) in CROWDINGS[1..].iter().flat_map(|it| sizes().map(move |bytes| (it, bytes))) {
            assert_eq!(winner(Kind::Reduce, ranks, bytes, Link { crowding, ..SHARED_MEMORY }), Direct);
        }
    }
}

#[test]
fn logarithmic_algorithms_win_small_messages_in_large_teams() {
    for (ranks, link) in [(200, SHARED_MEMORY), (256, SHARED_MEMORY), (700, SHARED_MEMORY), (1024, NETWORK)] {
        for &kind in Kind::ALL.iter().filter(|kind| !kind.has_private_counts()) {
            let best = winner(kind, ranks, 8, link);
            let flat = matches!(best, Direct | Split | Ring | Pairwise);
            // Bruck's and the halving's many hops pay off later than the trees' few.
            let many_hops = link.multicast && ranks < 700 && kind.has_wide_source() && !kind.is_rooted();
            assert!(!flat || many_hops, "{best}: {kind}, {ranks} ranks");
        }
    }
}

#[test]
fn bandwidth_optimal_algorithms_win_large_messages_on_a_network() {
    let expected: [(Kind, u64, &[Algorithm]); 7] = [
        (Kind::Allreduce, 4 * MIB, &[Halving, DoubleTree]),
        (Kind::Allreduce, 1024 * MIB, &[Ring, Halving, DoubleTree]),
        (Kind::Reduce, 64 * MIB, &[Halving, DoubleTree]),
        (Kind::Broadcast, 64 * MIB, &[Ring, DoubleTree]),
        (Kind::ReduceScatter, MIB, &[Ring, Halving]),
        (Kind::Allgather, MIB, &[Ring, Recursive(2), Bruck]),
        (Kind::Alltoall, MIB, &[Pairwise]),
    ];
    for (kind, bytes, textbook) in expected {
        let best = winner(kind, 1024, bytes, NETWORK);
        assert!(textbook.contains(&best), "{best}: {kind}, {bytes} B");
    }
}

#[test]
fn costs_are_finite_and_grow_with_the_message() {
    for &algorithm in Algorithm::CANDIDATES {
        for kind in kinds_served_by(algorithm) {
            for (ranks, link) in [(1, NETWORK), (2, NETWORK), (13, SHARED_MEMORY), (MAX_TEAM_SIZE, NETWORK)] {
                let cost = |bytes| algorithm.cost(&query(kind, ranks, bytes, link));
                let costs = [0, 8, KIB, MIB, 1024 * MIB, u64::MAX].map(cost);
                let sound = costs.is_sorted() && costs[0] >= 0.0 && costs[5].is_finite();
                assert!(sound, "{algorithm} {kind}, {ranks} ranks: {costs:?}");
            }
        }
    }
}

#[test]
fn an_algorithm_that_does_not_serve_costs_for_ever() {
    assert_eq!(Bruck.cost(&query(Kind::Barrier, 4, 0, NETWORK)), f64::INFINITY);
}
