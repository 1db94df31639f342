//! The route `symmetric`.

use testkit::symmetric::{KINDS, cases, conform};
use testkit::{Job, Traffic, assert_fails, assert_works, calls, rank, team_of};
use unisono::{Collective, Context, ErrorKind, Kind, Medium, Op, TeamRank, bf16};

const LONG: usize = 20_011;

fn on_the_route(context: &Context, kind: Kind) -> u64 {
    calls(context, kind, Some("symmetric"))
}

#[test]
fn long_calls_conform_and_nothing_is_staged_or_lent() {
    for ranks in [2, 3, 7] {
        Job::new(ranks).run(|context| {
            let counts = [8192, LONG];
            conform(&context.world(), &cases(&KINDS, &counts, 4));
            let all = 4 * counts.len() as u64;
            for kind in KINDS {
                // An allgatherv whose blocks are all empty is short.
                let least = if kind == Kind::Allgatherv { all / 2 } else { all };
                assert!((least..=all).contains(&on_the_route(context, kind)), "{kind}");
            }
            let traffic = Traffic::of(context);
            traffic.assert_unused(&["mapped", "cma", "xpmem"]);
            assert!(traffic.bytes("ring") < 32 << 10);
        });
    }
}

#[test]
fn short_calls_forced_routes_and_tcp_take_the_selectors_route() {
    let one = Job::new(3);
    let jobs =
        [(one.clone(), 5), (one.env("UNISONO_ROUTE", "direct"), LONG), (Job::on_nodes(&[0, 1, 0]), 40_000)];
    for (job, count) in jobs {
        job.run(|context| {
            conform(&context.world(), &cases(&KINDS, &[count], 2));
            assert_eq!(KINDS.map(|kind| on_the_route(context, kind)), [0; 7]);
        });
    }
}

#[test]
fn all_fall_back_if_one_members_buffer_is_out_of_the_others_reach() {
    Job::new(3).run(|context| {
        let world = context.world();
        let common = world.heap(1 << 20, Medium::Host).unwrap();
        let pair = (rank() < 2).then(|| team_of(context, &[0, 1]).heap(1 << 20, Medium::Host).unwrap());
        let mut windows = [Some(&common), pair.as_ref()].map(|heap| heap?.allocate::<u32>(LONG).unwrap());
        windows.iter().flatten().for_each(|window| window.put(rank(), 0, &vec![1; LONG]).unwrap());
        let (mut private, mut seen) = (vec![1_u32; LONG], vec![0; LONG]);

        let buffer = windows[0].as_mut().unwrap().destination(0..LONG).unwrap();
        let buffer = if rank() == 1 { (&mut private).into() } else { buffer };
        world.run_symmetric(Collective::allreduce_in_place(buffer, Op::Sum)).unwrap();
        assert!(rank() != 1 || private == vec![3; LONG]);

        // Rank 2 has no part in the pair's heap.
        let window = windows[usize::from(rank() == 0)].as_mut().unwrap();
        world
            .run_symmetric(Collective::allreduce_in_place(window.destination(0..LONG).unwrap(), Op::Sum))
            .unwrap();
        window.get(rank(), 0, &mut seen).unwrap();
        assert!(seen == vec![1 + 1 + 3; LONG]);
        assert_eq!(
            (on_the_route(context, Kind::Allreduce), calls(context, Kind::Allreduce, None) >= 2),
            (0, true)
        );
    });
}

#[test]
fn bf16_is_rounded_once() {
    Job::new(5).run(|context| {
        let (world, mut seen) = (context.world(), vec![bf16::ZERO; LONG]);
        let mut sums = world.heap(1 << 20, Medium::Host).unwrap().allocate(LONG).unwrap().unwrap();
        sums.put(rank(), 0, &vec![bf16::from_f32(if rank() == 0 { 256.0 } else { 1.0 }); LONG]).unwrap();
        world
            .run_symmetric(Collective::allreduce_in_place(sums.destination(0..LONG).unwrap(), Op::Sum))
            .unwrap();
        sums.get(rank(), 0, &mut seen).unwrap();
        assert!(seen == vec![bf16::from_f32(260.0); LONG] && on_the_route(context, Kind::Allreduce) == 1);
    });
}

#[test]
fn members_that_disagree_hear_of_both_calls_and_no_buffer_is_written() {
    for (count, op, theirs) in
        [(LONG - 1, Op::Sum, "20010 x u32"), (2, Op::Sum, "2 x u32"), (LONG, Op::Max, "(max)")]
    {
        Job::new(2).run(|context| {
            let (world, mut seen) = (testkit::duplicate(&context.world()), vec![0; LONG]);
            let mut sums =
                context.world().heap(1 << 20, Medium::Host).unwrap().allocate::<u32>(LONG).unwrap().unwrap();
            sums.put(rank(), 0, &vec![1; LONG]).unwrap();
            let (count, op) = if rank() == 0 { (LONG, Op::Sum) } else { (count, op) };
            let outcome =
                world.run_symmetric(Collective::allreduce_in_place(sums.destination(0..count).unwrap(), op));
            assert_fails(
                outcome,
                ErrorKind::Mismatch,
                &["allreduce #1", "allreduce (sum) of 20011 x u32", theirs],
            );
            assert_works(&context.world());
            sums.get(rank(), 0, &mut seen).unwrap();
            assert!(seen == vec![1; LONG]);
        });
    }
}

#[test]
fn uneven_counts_that_disagree_fail_on_every_member() {
    Job::new(3).run(|context| {
        let world = context.world();
        let mut all = world.heap(1 << 20, Medium::Host).unwrap().allocate::<u32>(3 * LONG).unwrap().unwrap();
        let counts = if rank() == 2 { [LONG + 1, LONG - 1, LONG] } else { [LONG; 3] };
        let blocks = all.destination(0..3 * LONG).unwrap().with_blocks(&counts, None).unwrap();
        let outcome = world.run_symmetric(Collective::allgatherv_in_place(blocks));
        assert_fails(outcome, ErrorKind::Mismatch, &["rank 0 passed 80044 bytes, but rank 2 expected 80048"]);
    });
}

#[test]
fn a_member_that_dies_is_named() {
    Job::new(3).losing(1, libc::SIGKILL).run(|context| {
        let world = context.world();
        let mut data = world.heap(1 << 20, Medium::Host).unwrap().allocate::<u32>(LONG).unwrap().unwrap();
        if rank() == 1 {
            testkit::signals::wait("allocated 0");
            testkit::signals::wait("allocated 2");
            // SAFETY: it takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        testkit::signals::publish(&format!("allocated {}", rank()), "");
        let outcome = world.run_symmetric(Collective::broadcast(data.destination(0..LONG).unwrap(), 0));
        assert_eq!(
            assert_fails(outcome, ErrorKind::PeerLost, &["broadcast", "has died"]).rank(),
            Some(TeamRank(1))
        );
    });
}
