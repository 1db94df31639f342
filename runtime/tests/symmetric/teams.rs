//! Kinds of team, who makes them, and what they cost.

use testkit::{Job, assert_fails, assert_works, calls, duplicate, rank};
use unisono::{Collective, Context, ErrorKind, Kind, Members, Op, Team, Threading, Usage};

use crate::allocator::measure;

const ROW: Members<'_> = Members::Strided { start: 0, stride: 1, size: 3 };
const COLUMN: Members<'_> = Members::Strided { start: 0, stride: 3, size: 3 };

/// The members, as they themselves tell.
fn members<M: Threading>(team: &Team<M>) -> Vec<u32> {
    let mut all = vec![0; team.size() as usize];
    team.allgather(&[rank()], &mut all).unwrap();
    all
}

fn everybody(context: &Context) -> Members<'static> {
    Members::Strided { start: 0, stride: 1, size: context.world().size() }
}

#[test]
fn crossing_teams_are_made_at_once_in_either_order_and_from_two_threads() {
    Job::new(7).run_bare(|| {
        let world = Context::builder().build_multi().unwrap().world();
        let join = |&(which, expected): &(Members<'_>, [u32; 3])| {
            if expected.contains(&rank()) {
                assert_eq!(members(&world.subteam(which).unwrap()), expected);
            }
        };
        let teams = [(ROW, [0, 1, 2]), (COLUMN, [0, 3, 6])];
        teams.iter().chain(teams.iter().rev()).for_each(join);
        std::thread::scope(|scope| {
            for team in &teams {
                scope.spawn(|| (0..50).for_each(|_| join(team)));
            }
        });
        world.close().unwrap();
    });
}

#[test]
fn a_team_is_the_same_by_whichever_stubs_it_is_made_and_not_the_same_as_its_twin() {
    Job::new(3).run(|context| {
        let parent = duplicate(&context.world());
        let reversed = parent.stub(Members::Strided { start: 2, stride: -1, size: 3 }).unwrap();
        let stub = match rank() {
            0 => parent.stub(ROW).unwrap(),
            1 => reversed.stub(Members::Listed(&[2, 1, 0])).unwrap(),
            _ => parent.as_ref().clone(),
        };
        let first = stub.team(Usage::Full).unwrap();
        parent.close().unwrap();
        let twins = [first, stub.team(Usage::Full).unwrap()];
        // The root goes through them forwards, and the others backwards.
        for twin in if rank() == 0 { [0, 1] } else { [1, 0] } {
            let mut word = [if rank() == 0 { twin as u32 } else { 9 }];
            twins[twin].broadcast(&mut word, 0).unwrap();
            assert_eq!(word, [twin as u32]);
        }
    });
}

#[test]
fn each_axis_has_its_own_usage_and_the_grid_may_be_short_or_overfull() {
    Job::new(7).run(|context| {
        let (world, me) = (context.world(), rank() as usize);
        let [row, column] = world.split_2d(3, [Usage::Barriers, Usage::Full]).unwrap();
        assert_eq!((row.usage(), row.size()), (Usage::Barriers, [3, 3, 1][me / 3]));
        assert_eq!(members(&column), [&[0, 3, 6][..], &[1, 4], &[2, 5]][me % 3]);

        let short =
            world.split_3d([2, 2, 5], [Usage::PointToPoint, Usage::Full, Usage::Full]).unwrap().unwrap();
        assert_eq!((short[0].usage(), short[0].size()), (Usage::PointToPoint, if me == 6 { 1 } else { 2 }));
        assert_eq!(members(&short[1]), [&[0, 2][..], &[1, 3], &[4, 6], &[5]][me / 4 * 2 + me % 2]);
        assert_eq!(members(&short[2]), [&[0, 4][..], &[1, 5], &[2, 6], &[3]][me % 4]);

        let overfull = world.split_3d([2, 1, 2], [Usage::Full; 3]).unwrap();
        assert_eq!(overfull.map(|[.., z]| members(&z)), (me < 4).then(|| vec![rank() % 2, rank() % 2 + 2]));
        assert_fails(world.split_2d(0, [Usage::Full; 2]), ErrorKind::InvalidArgument, &["at least 1"]);
        world.barrier().unwrap();
    });
}

#[test]
fn a_restricted_team_refuses_other_collectives_and_keeps_its_point_to_point_calls() {
    Job::new(2).run(|context| {
        let all = context.world().stub(everybody(context)).unwrap();
        // What a full team of the same members has been allowed counts for nothing.
        assert_works(&all.team(Usage::Full).unwrap());
        for (usage, purpose) in [(Usage::Barriers, "barriers only"), (Usage::PointToPoint, "point-to-point")]
        {
            let (team, mut word) = (all.team(usage).unwrap(), [rank()]);
            team.run(Collective::allreduce_in_place(&mut word, Op::Sum).on_any_route()).unwrap();
            let refused = team.allreduce_in_place(&mut word, Op::Sum);
            assert_fails(refused, ErrorKind::InvalidArgument, &["allreduce on team \"0,1\"", purpose]);
            assert_eq!(team.barrier().is_ok(), usage == Usage::Barriers);

            let peer = team.endpoint(1 - rank()).unwrap();
            if rank() == 0 { peer.send(0, &[7_u32]) } else { peer.receive(0, &mut word) }.unwrap();
            assert_eq!(word, [[1], [7]][rank() as usize]);
            assert_works(&duplicate(&team));
            team.close().unwrap();
        }
    });
}

#[test]
fn a_stub_allocates_nothing_and_a_restricted_team_no_more_than_an_unused_one() {
    Job::new(2).run(|context| {
        let (world, all) = (context.world(), everybody(context));
        let before = context.stats().traffic;
        assert_eq!(measure(|| drop(world.stub(all).unwrap().split_3d([2, 1, 1]))).allocations, 0);
        assert_eq!(context.stats().traffic, before);

        // The mean over many, each of which has made a barrier if it can.
        let bytes = |usage| {
            let mut teams = Vec::with_capacity(200);
            let mut make =
                || teams.push(world.as_ref().team(usage).inspect(|team| _ = team.barrier()).unwrap());
            make();
            measure(|| (1..200).for_each(|_| make())).bytes / 199
        };
        let [full, barriers, point_to_point] = [Usage::Full, Usage::Barriers, Usage::PointToPoint].map(bytes);
        let figures = format!("{full}, {barriers} and {point_to_point} bytes");
        assert!(full < 2048 && barriers < 640 && point_to_point < 640, "{figures}");
        assert!(full - barriers > 700, "{figures}");
        world.barrier().unwrap();
    });
}

/// What this thread keeps of so many rounds, after some to warm up. A task that first has to wait adds a little.
fn growth(rounds: u32, mut round: impl FnMut(u32)) -> isize {
    (0..200).for_each(&mut round);
    measure(|| (200..200 + rounds).for_each(round)).bytes
}

#[test]
fn memory_stays_flat_over_10_000_teams_that_are_used_once() {
    Job::new(2).run(|context| {
        let world = context.world();
        let kept = growth(10_000, |round| {
            let team = duplicate(&world);
            team.run(Collective::allreduce_in_place(&mut [1_u64], Op::Sum).tag(round)).unwrap();
            team.close().unwrap();
        });
        assert!(kept < 8192, "{kept} bytes");
        world.barrier().unwrap();
    });
}

#[test]
fn teams_that_all_differ_leave_only_a_count_each_and_those_of_a_split_not_even_that() {
    Job::new(7).run(|context| {
        let world = context.world();
        let shuffled = |round: u32| {
            let key = testkit::model::hash(&[round.into(), rank().into()]) as i64;
            world.split(Some(0), key).unwrap().unwrap().barrier().unwrap();
        };
        let kept = growth(1000, shuffled);
        assert!(kept < 8192, "{kept} bytes");
        let me = world.stub(Members::Listed(&[rank()])).unwrap();
        let kept = growth(10_000, |id| me.team_with_id(Usage::Full, id.into()).unwrap().close().unwrap());
        assert!(kept < 40 * 10_000, "{kept} bytes");
        world.barrier().unwrap();
    });
}

#[test]
fn a_team_that_is_one_of_many_takes_an_offload_only_once_it_has_lasted() {
    let job = Job::on_nodes(&[0, 1, 2, 3]).env("UNISONO_TRANSPORTS", "shm,tcp");
    job.env("UNISONO_LINK_RATE", "100Mbit").run(|context| {
        let offloaded_of = |broadcasts: u8| {
            let (team, before) =
                (duplicate(&context.world()), calls(context, Kind::Broadcast, Some("multicast")));
            for round in 0..broadcasts {
                let mut bytes = [if rank() == 0 { round } else { 255 }; 9999];
                team.broadcast(&mut bytes, 0).unwrap();
                assert!(bytes == [round; 9999]);
            }
            team.close().unwrap();
            calls(context, Kind::Broadcast, Some("multicast")) - before
        };
        assert_eq!(offloaded_of(1), 1);
        (1..16).for_each(|_| drop(duplicate(&context.world())));
        assert_eq!([1, 64, 70].map(offloaded_of), [0, 0, 6]);
    });
}

#[test]
fn a_team_behind_a_smart_pointer_is_translated_into() {
    let context = Context::new().unwrap();
    assert_eq!(context.world().translate(0, &std::rc::Rc::new(context.world())), Some(0));
}
