//! Barriers and short sums that the NICs add up.

use std::time::Duration;

use testkit::faults::{self, VICTIM};
use testkit::model::Memory;
use testkit::{Traffic, assert_fails, assert_sums, assert_works, calls, duplicate, rank, team_of, triggers};
use unisono::{Collective, Context, ErrorKind, Kind, Op, Team};

use crate::fabric::{LONG, job};

fn on_route(team: Team, route: &str) -> Team {
    team.force_route(Some(route)).unwrap();
    team
}

fn additions(context: &Context) -> [u64; 2] {
    let traffic = Traffic::among(context, duplicate(&context.world()));
    ["atomics/additions", "rc/atomic"].map(|name| traffic.messages(name))
}

#[test]
#[ignore = "needs an RDMA port"]
fn the_nics_add_up_barriers_and_sums_in_a_tree() {
    // With three connections a rank, the tree of five has two levels.
    job(&[0, 1, 2, 3, 4], "rc,ud").env("UNISONO_RC_PEERS", "3").run(|context| {
        let team = on_route(duplicate(&context.world()), "atomics");
        team.barrier().unwrap();
        let before = additions(context);
        for round in 0..10 {
            team.barrier().unwrap();
            let mut sums = [u64::MAX - u64::from(rank()), round];
            team.allreduce_in_place(&mut sums, Op::Sum).unwrap();
            assert_eq!(sums, [-15_i64 as u64, 5 * round]);
        }
        // Each way on four edges: a barrier's head, and a sum's with four words.
        assert_eq!(additions(context), before.map(|before| before + 10 * 2 * 4 * (1 + 5)));
        assert_eq!(calls(context, Kind::Barrier, Some("atomics")), 11);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn with_one_connection_a_pair_keeps_adding_and_three_decline() {
    job(&[0, 1, 2], "rc,ud").env("UNISONO_RC_PEERS", "1").run(|context| {
        let (world, mut block) = (context.world(), vec![0_u8; LONG]);
        let pair = (rank() < 2).then(|| on_route(team_of(context, &[0, 1]), "atomics"));
        let rivals = (rank() != 1).then(|| team_of(context, &[0, 2]));
        pair.iter().for_each(|pair| assert_sums(pair, 16));
        // A read shows that a hotter peer has taken rank 0's only connection. The next sum needs it back.
        while Traffic::of(context).messages("rc/read") == 0 {
            rivals.iter().for_each(|rivals| rivals.broadcast(&mut block, 0).unwrap());
        }
        pair.iter().for_each(|pair| assert_sums(pair, 16));
        let refused = on_route(duplicate(&world), "atomics").barrier();
        assert_fails(refused, ErrorKind::Unsupported, &["needs 2 connections", "UNISONO_RC_PEERS allows 1"]);
        assert_works(&world);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn triggered_and_held_back_calls_finish_in_the_background_on_atomics() {
    job(&[0, 1, 2], "rc").env("UNISONO_ROUTE", "atomics").run(|context| {
        triggers::all(context, 16);
        assert_eq!(calls(context, Kind::Allreduce, Some("atomics")), 10);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn survivors_name_a_killed_rank_on_atomics() {
    job(&[0, 1, 2], "rc").losing(VICTIM, libc::SIGKILL).run(|context| {
        on_route(context.world(), "atomics");
        faults::kill_amid_calls(context, [(); 2].map(|()| Box::new(vec![0_u8; 8]) as Memory), || {});
        assert!(calls(context, Kind::Allreduce, Some("atomics")) > 0);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_mismatch_or_a_member_that_drops_its_team_harms_no_other_team() {
    job(&[0, 1, 2], "rc").run(|context| {
        let team = on_route(duplicate(&context.world()), "atomics");
        assert_sums(&team, 2);
        let op = if rank() == 2 { Op::LogicalOr } else { Op::Sum };
        assert_fails(team.allreduce_in_place(&mut [1_u32; 2], op), ErrorKind::Mismatch, &["allreduce"]);

        // The others add to the words of the root, which has done with them.
        let team = on_route(duplicate(&context.world()), "atomics");
        team.barrier().unwrap();
        let team = Some(team).filter(|_| rank() > 0);
        context.world().barrier().unwrap();
        if let Some(team) = team {
            let barrier = Collective::barrier().timeout(Duration::from_millis(200));
            assert_fails(team.run(barrier), ErrorKind::TimedOut, &["waiting for rank 0"]);
        }
        assert_works(&context.world());
    });
}
