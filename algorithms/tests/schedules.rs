//! What algorithms serve, and what their schedules are like beyond being right.

mod common;

use Algorithm::*;
use common::{SHARED_MEMORY, kinds_served_by, query};
use unisono_algorithms::{Algorithm, Position, Schedule, Step};
use unisono_core::{Kind, MAX_TEAM_SIZE, Placement, Query, TeamRank};

fn schedule(algorithm: Algorithm, kind: Kind, me: u32, size: u32) -> Schedule {
    algorithm.schedule(
        Position { kind, me: TeamRank(me), size, root: TeamRank(0), in_place: false },
        &Placement::together(size),
    )
}

fn servers(query: Query) -> Vec<Algorithm> {
    Algorithm::CANDIDATES.iter().copied().filter(|algorithm| algorithm.serves(&query).is_ok()).collect()
}

#[test]
fn only_direct_and_split_reduce_in_a_single_pass() {
    let strict = |kind| servers(Query { single_pass: true, ..query(kind, 8, 8, SHARED_MEMORY) });
    assert_eq!(strict(Kind::Allreduce), [Direct, Split]);
    assert_eq!(strict(Kind::ReduceScatter), [Direct]);
    assert_eq!(strict(Kind::Broadcast), servers(query(Kind::Broadcast, 8, 8, SHARED_MEMORY)));
}

#[test]
fn an_operation_that_does_not_commute_rules_out_rotated_orders() {
    let ordered = servers(Query { ordered: true, ..query(Kind::Reduce, 8, 8, SHARED_MEMORY) });
    assert_eq!(ordered, [Direct, Split, Knomial(2), Knomial(4), Knomial(8), Halving]);
    assert!(Ring.serves(&Query { ordered: true, ..query(Kind::Allreduce, 8, 8, SHARED_MEMORY) }).is_err());
}

#[test]
fn a_radix_out_of_range_serves_nothing() {
    assert_eq!(kinds_served_by(Knomial(1)).chain(kinds_served_by(Recursive(65))).count(), 0);
}

#[test]
fn direct_takes_one_round_and_lets_the_executor_skip_copies() {
    for &kind in Kind::ALL {
        for me in 0..5 {
            let Schedule { steps, round_ends, scratch, .. } = schedule(Direct, kind, me, 5);
            assert_eq!((round_ends.len(), scratch.len()), (1, 0), "{kind}");
            let phase = |step: &Step| match *step {
                Step::Send { constant, .. } => (0, constant),
                Step::Copy { .. } => (1, true),
                Step::Receive { untouched, .. } => (2, untouched),
                Step::Reduce { .. } => (2, true),
                Step::Give { .. } | Step::Take { .. } => panic!("{kind} enters an offload"),
            };
            assert!(steps.iter().map(phase).is_sorted(), "{kind}: {steps:?}");
            assert!(!kind.moves_data() || steps.iter().all(|step| phase(step).1), "{kind}: {steps:?}");
        }
    }
}

#[test]
fn direct_sends_the_same_data_once_starting_at_the_next_rank() {
    for kind in [Kind::Barrier, Kind::Allreduce, Kind::Allgather] {
        let steps = schedule(Direct, kind, 2, 4).steps;
        assert!(matches!(&steps[0], Step::Send { to, .. } if **to == [3, 0, 1].map(TeamRank)), "{steps:?}");
    }
}

#[test]
fn a_team_of_one_at_most_copies() {
    for &kind in Kind::ALL {
        assert!(matches!(*schedule(Direct, kind, 0, 1).steps, [] | [Step::Copy { .. }]), "{kind}");
    }
}

#[test]
fn the_largest_teams_fit_the_lanes_and_need_scratch_in_proportion() {
    for &algorithm in Algorithm::CANDIDATES {
        for kind in kinds_served_by(algorithm) {
            for (me, size) in [(0, MAX_TEAM_SIZE - 1), (MAX_TEAM_SIZE - 1, MAX_TEAM_SIZE)] {
                let scratch = schedule(algorithm, kind, me, size).scratch;
                assert!(scratch.len() <= 2 * size as usize, "{algorithm} {kind}");
            }
        }
    }
}
