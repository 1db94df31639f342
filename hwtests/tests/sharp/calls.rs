//! What an open conduit does.

use proptest::prelude::*;
use testkit::{Suite, Traffic, assert_fails, assert_sums, assert_works, calls, directory, rank};
use unisono::{Collective, Context, ErrorKind, Kind, Offload, Op, Scalar};

use crate::{forced, standin};

fn is_combined(scalar: Scalar, op: Op) -> bool {
    use Scalar::*;
    match scalar {
        I16 | I32 | I64 | U8 | U16 | U32 | U64 => {
            matches!(op, Op::Sum | Op::Min | Op::Max | Op::BitAnd | Op::BitOr | Op::BitXor)
        }
        F32 | F64 => op == Op::Sum,
        _ => false,
    }
}

fn conform(context: &Context) {
    let mut suite = Suite::new(context);
    suite.on_offload_with(
        Offload::Sharp,
        8,
        |_| prop_oneof![0..600_usize, 600..70_000_usize].boxed(),
        is_combined,
    );
    // More fragments than there are slots.
    suite.on_offload_with(Offload::Sharp, 1, |_| (2_500_000..2_600_000_usize).boxed(), is_combined);
    Traffic::of(context).assert_used(&["sharp"]);
}

#[test]
fn every_route_conforms() {
    standin::job(&[0, 1, 2]).run(conform);
    standin::job(&[0, 1, 0, 1, 1]).run(conform);
}

#[test]
fn the_selector_takes_it_for_a_short_sum() {
    standin::job(&[0, 1, 2, 3, 4, 5]).run(|context| {
        assert_works(&context.world());
        assert_eq!(calls(context, Kind::Allreduce, Some("sharp")), 1);
    });
}

#[test]
fn more_calls_than_slots_run_at_once() {
    standin::job(&[0, 1, 2]).run(|context| {
        let team = forced(context);
        let mut buffers: Vec<_> = (0..20).map(|call| vec![call + rank(); 1 << call]).collect();
        let posted = context.scope(|scope| {
            buffers.iter_mut().zip(0..).try_for_each(|(buffer, call)| {
                let collective = match call % 2 {
                    0 => Collective::allreduce_in_place(&mut buffer[..], Op::Sum),
                    _ => Collective::broadcast(&mut buffer[..], call % 3),
                };
                scope.post(&team, collective).map(drop)
            })
        });
        posted.unwrap();
        for (buffer, call) in buffers.iter().zip(0..) {
            let expected = if call % 2 == 0 { 3 * call + 3 } else { call + call % 3 };
            assert!(buffer.iter().all(|&item| item == expected), "call {call} is wrong");
        }
    });
}

#[test]
fn the_root_of_a_broadcast_waits_for_every_member() {
    standin::job(&[0, 1]).run(|context| {
        let (team, mut data, mark) = (forced(context), [rank(); 1000], directory().join("has-entered"));
        assert_works(&team);
        if rank() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            std::fs::write(&mark, "").unwrap();
        }
        team.broadcast(&mut data, 0).unwrap();
        assert!(mark.exists() && data == [0; 1000]);
    });
}

#[test]
fn calls_that_differ_are_reported_and_other_teams_go_on() {
    standin::job(&[0, 1, 2]).run(|context| {
        let [by_length, by_kind, by_root, sound] = [(); 4].map(|()| forced(context));
        let (is_odd, mut data) = (rank() == 2, [1_u32; 101]);
        let outcome = by_length.allreduce_in_place(&mut data[usize::from(is_odd)..], Op::Sum);
        assert_fails(outcome, ErrorKind::Mismatch, &["100 x u32", "101 x u32"]);
        let outcome = if is_odd { by_kind.barrier() } else { by_kind.allreduce_in_place(&mut data, Op::Sum) };
        assert_fails(outcome, ErrorKind::Mismatch, &["barrier", "allreduce"]);
        let outcome = by_root.broadcast(&mut data, if is_odd { 2 } else { 0 });
        assert_fails(outcome, ErrorKind::Mismatch, &["root 2", "root 0"]);
        assert_eq!(data, [1; 101]);
        assert_sums(&sound, 1000);
    });
}

#[test]
fn a_sum_that_is_not_a_number_has_the_canonical_bits() {
    standin::job(&[0, 1]).run(|context| {
        let mut data = [f32::from_bits(0xffc0_1234)];
        forced(context).allreduce_in_place(&mut data, Op::Sum).unwrap();
        assert_eq!(data[0].to_bits(), 0x7fc0_0000);
    });
}

#[test]
fn survivors_name_a_member_that_is_killed() {
    standin::job(&[0, 1, 2]).losing(1, libc::SIGKILL).run(|context| {
        let team = forced(context);
        assert_works(&team);
        context.world().barrier().ok();
        if rank() == 1 {
            // SAFETY: it ends this process.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        assert_fails(team.allreduce_in_place(&mut [1_u32], Op::Sum), ErrorKind::PeerLost, &["rank 1"]);
    });
}
