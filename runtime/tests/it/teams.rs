//! Making teams.

use unisono::{Collective, ErrorKind, Members, Team};

use crate::harness::{Job, assert_fails, assert_works, duplicate, rank, team_of};

/// Checks, by a collective and by translation, that the team is these ranks of the world.
#[track_caller]
fn assert_members(team: &Team, world: &Team, expected: &[u32]) {
    let mut gathered = vec![0; team.size() as usize];
    team.allgather(&[rank()], &mut gathered).unwrap();
    assert_eq!(gathered, expected);
    for member in 0..=world.size() {
        assert_eq!(team.translate(member, world), expected.get(member as usize).copied());
        assert_eq!(
            world.translate(member, team),
            expected.iter().position(|&it| it == member).map(|at| at as u32)
        );
    }
}

#[test]
fn only_the_members_make_a_strided_or_listed_team() {
    Job::new(6).run(|context| {
        let world = context.world();
        let teams: [(Members<'_>, &[u32]); 4] = [
            (Members::Strided { start: 1, stride: 2, size: 3 }, &[1, 3, 5]),
            (Members::Strided { start: 4, stride: -2, size: 3 }, &[4, 2, 0]),
            (Members::Strided { start: 3, stride: 0, size: 1 }, &[3]),
            (Members::Listed(&[5, 0, 3, 1]), &[5, 0, 3, 1]),
        ];
        for (members, expected) in teams {
            if !expected.contains(&rank()) {
                assert_fails(world.subteam(members), ErrorKind::InvalidArgument, &["not among the members"]);
                continue;
            }
            let team = world.subteam(members).unwrap();
            assert_members(&team, &world, expected);
            let backwards = Members::Strided { start: team.size() - 1, stride: -1, size: team.size() };
            let reversed: Vec<_> = expected.iter().copied().rev().collect();
            assert_members(&team.subteam(backwards).unwrap(), &world, &reversed);
        }
    });
}

#[test]
fn a_split_orders_each_colour_by_key_and_then_by_rank() {
    Job::new(6).run(|context| {
        let (world, me) = (context.world(), rank() as usize);
        let colour = [Some(u32::MAX), Some(0), None, Some(u32::MAX), Some(0), Some(u32::MAX)][me];
        let team = world.split(colour, [5, 0, 0, i64::MIN, 0, 5][me]).unwrap();
        assert_eq!(team.is_some(), colour.is_some());
        if let Some(team) = team {
            assert_members(&team, &world, if colour == Some(0) { &[1, 4] } else { &[3, 0, 5] });
        }
    });
}

#[test]
fn teams_with_ids_may_be_made_and_used_in_any_order() {
    Job::new(2).run(|context| {
        // The second time, each id is used again.
        for round in [0, 100] {
            let ids = [[1, 2, 3], [3, 1, 2]][rank() as usize];
            let teams = ids.map(|id| context.world().subteam_with_id(Members::Listed(&[0, 1]), id).unwrap());
            let mut words = ids.map(|id| [if rank() == 0 { id + round } else { 0 }]);
            let outcome = context.scope(|scope| {
                let mut calls = teams.iter().zip(&mut words);
                calls.try_for_each(|(team, word)| scope.post(team, Collective::broadcast(word, 0)).map(drop))
            });
            outcome.unwrap();
            assert_eq!(words, ids.map(|id| [id + round]));
        }
    });
}

#[test]
fn child_team_outlives_its_parent_and_its_context() {
    Job::new(3).run_bare(|| {
        let grandchild = duplicate(&duplicate(&unisono::Context::new().unwrap().world()));
        assert_works(&grandchild);
    });
}

#[test]
fn making_a_team_sends_nothing() {
    Job::new(2).run(|context| {
        let before = context.stats().traffic;
        drop(duplicate(&team_of(context, &[1, 0])));
        assert_eq!(context.stats().traffic, before);
    });
}
