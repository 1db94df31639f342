//! When an offload is chosen.

mod common;

use unisono_algorithms::Algorithm;
use unisono_core::{Kind, Link, MAX_TEAM_SIZE, Offload, Placement, Query, Tender};

/// 200 Mbit/s.
const SLOW: Link =
    Link { latency_ns: 8000.0, overhead_ns: 3000.0, bytes_per_ns: 0.025, multicast: false, crowding: 1.0 };
const FAST: Link = Link { latency_ns: 1500.0, overhead_ns: 100.0, bytes_per_ns: 12.0, ..SLOW };
const MIB: u64 = 1 << 20;

fn query(kind: Kind, placement: &Placement, bytes: u64, network: Link, crowding: f64) -> Query {
    let mut query = common::placed_query(kind, placement, bytes, Link { crowding, ..network });
    query.link.crowding = crowding;
    query
}

/// Whether that offload beats all the hosts' algorithms.
fn wins(offload: Offload, tender: &Tender, query: &Query) -> bool {
    let on_hosts = Algorithm::candidates(query).map(|it| it.cost(query)).fold(f64::INFINITY, f64::min);
    Algorithm::offloaded(query)
        .any(|it| it.offload() == Some(offload) && it.cost_with(query, Some(tender)) < on_hosts)
}

/// That share of the link is its payload.
fn tender(link: Link, share: f64) -> Tender {
    Tender { bytes_per_ns: share * link.bytes_per_ns, ..Tender::over(link) }
}

fn long_calls_on_eight_nodes(kind: Kind) -> impl Iterator<Item = Query> {
    let sizes = [1.0, 4.0].into_iter().flat_map(|crowding| [MIB, 64 * MIB].map(|bytes| (bytes, crowding)));
    sizes.map(move |(bytes, crowding)| query(kind, &Placement::filled(8, 1), bytes, SLOW, crowding))
}

#[test]
fn multicast_takes_long_broadcasts_and_allgathers_unless_it_is_slower_than_the_wire() {
    for query in [Kind::Broadcast, Kind::Allgather].into_iter().flat_map(long_calls_on_eight_nodes) {
        assert!(wins(Offload::Multicast, &tender(SLOW, 0.93), &query), "{query:?}");
        assert!(!wins(Offload::Multicast, &tender(SLOW, 0.55), &query), "{query:?}");
    }
}

#[test]
fn an_aggregator_takes_long_allreduces_only_if_it_is_fast_enough() {
    let as_fast_as =
        |links: f64| Tender { combiner_bytes_per_ns: links * SLOW.bytes_per_ns, ..tender(SLOW, 0.93) };
    for query in long_calls_on_eight_nodes(Kind::Allreduce) {
        assert!(wins(Offload::Aggregate, &as_fast_as(6.0), &query), "{query:?}");
        assert!(!wins(Offload::Aggregate, &as_fast_as(4.0), &query), "{query:?}");
    }
}

#[test]
fn no_offload_wins_on_two_nodes() {
    for placement in [Placement::filled(2, 1), Placement::filled(3, 2), Placement::filled(32, 16)] {
        for (link, crowding) in [(SLOW, 1.0), (SLOW, 4.0), (FAST, 1.0), (FAST, 4.0)] {
            for (&kind, bytes) in
                Kind::ALL.iter().flat_map(|kind| [8, 4096, 16 * MIB].map(|bytes| (kind, bytes)))
            {
                let query = query(kind, &placement, bytes, link, crowding);
                assert!(Offload::ALL.iter().all(|&it| !wins(it, &Tender::over(link), &query)), "{query:?}");
            }
        }
    }
}

#[test]
fn costs_need_a_tender_and_grow_with_the_message() {
    let tender = Tender { fan_in: 16, combiner_bytes_per_ns: 25.0, ..Tender::over(FAST) };
    for placement in [Placement::filled(2, 1), Placement::filled(35, 4), Placement::filled(MAX_TEAM_SIZE, 64)]
    {
        for (&kind, crowding) in Kind::ALL.iter().flat_map(|kind| [(kind, 1.0), (kind, 4.0)]) {
            let query = query(kind, &placement, 0, FAST, crowding);
            for algorithm in Algorithm::offloaded(&query).filter(|it| it.serves(&query).is_ok()) {
                let cost = |bytes| algorithm.cost_with(&Query { bytes, ..query }, Some(&tender));
                let costs = [0, 8, 1024, MIB, 1024 * MIB, u64::MAX].map(cost);
                let sound = costs.is_sorted() && costs[0] > 0.0 && costs[5].is_finite();
                assert!(
                    sound && algorithm.cost(&query).is_infinite(),
                    "{algorithm} {kind}, {placement:?}: {costs:?}"
                );
            }
        }
    }
}
