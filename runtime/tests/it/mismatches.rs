//! Members that disagree about a call or a setting.

use unisono::{Context, Custom, ErrorKind, Op, Result, Team};

use crate::harness::endings::assert_all_report;
use crate::harness::{Job, Mechanism, assert_fails, rank};

fn on_small_and_large_calls(body: impl Fn(&Context, usize)) {
    use Mechanism::*;
    for (ranks, mechanism) in [(2, Ring), (5, Ring), (3, Mapped), (3, Tcp)] {
        mechanism
            .job(ranks)
            .run(|context| [2, 1000, 1 << 20].into_iter().for_each(|count| body(context, count)));
    }
}

fn sum<T: unisono::Element>(context: &Context, team: &Team, count: usize, op: Op) -> Result<()> {
    team.allreduce(&context.allocate::<T>(count)?, &mut context.allocate::<T>(count)?, op)
}

#[test]
fn different_counts_are_reported() {
    on_small_and_large_calls(|context, count| {
        for other in [0, count + 1, 3 * count] {
            let words = [count, other].map(|count| format!("of {count} x f32"));
            assert_all_report(context, &[&words[0], &words[1]], |team, is_odd| {
                sum::<f32>(context, team, if is_odd { other } else { count }, Op::Sum)
            });
        }
    });
}

#[test]
fn different_types_are_reported() {
    on_small_and_large_calls(|context, count| {
        assert_all_report(context, &["x f32", "x i32"], |team, is_odd| match is_odd {
            true => sum::<i32>(context, team, count, Op::Sum),
            false => sum::<f32>(context, team, count, Op::Sum),
        });
    });
}

#[test]
fn different_operations_are_reported() {
    on_small_and_large_calls(|context, count| {
        assert_all_report(context, &["(sum)", "(max)"], |team, is_odd| {
            sum::<u8>(context, team, count, if is_odd { Op::Max } else { Op::Sum })
        });
        assert_all_report(context, &["(sum)", "(user operation)"], |team, is_odd| match is_odd {
            true => team.allreduce_in_place(&mut vec![0; count], &Custom::commutative(u8::wrapping_add)),
            false => sum::<u8>(context, team, count, Op::Sum),
        });
    });
}

#[test]
fn different_collectives_are_reported() {
    on_small_and_large_calls(|context, count| {
        assert_all_report(context, &["called allreduce", "called barrier"], |team, is_odd| match is_odd {
            true => team.barrier(),
            false => sum::<u8>(context, team, count, Op::Sum),
        });
    });
}

#[test]
fn different_routes_are_reported() {
    on_small_and_large_calls(|context, count| {
        assert_all_report(context, &["route ring", "route knomial:2"], |team, is_odd| {
            team.force_route(Some(if is_odd { "ring" } else { "knomial:2" }))?;
            let outcome = sum::<u8>(context, team, count, Op::Sum);
            team.force_route(None).and(outcome)
        });
    });
}

#[test]
fn ranks_that_each_wait_for_another_root_report_it() {
    on_small_and_large_calls(|context, count| {
        assert_all_report(context, &["with root 0", "with root"], |team, is_odd| {
            team.broadcast(&mut vec![0_u8; count], if is_odd { 0 } else { team.size() - 1 })
        });
    });
}

#[test]
fn an_uneven_block_of_the_wrong_size_is_reported_by_its_receiver() {
    Job::new(2).run(|context| {
        let mut all = [0_u8; 9];
        let blocks = unisono::Destination::from(&mut all).with_blocks(&[4, 5], None).unwrap();
        let outcome = context.world().gatherv(&[7_u8; 4], blocks, 0);
        if rank() == 0 {
            assert_fails(outcome, ErrorKind::Mismatch, &["of 4 bytes", "of 5 bytes"]);
            assert_eq!(all[4..], [0; 5]);
        }
    });
}

#[test]
fn different_settings_fail_the_start_on_every_rank() {
    for (name, value, shown) in
        [("UNISONO_ROUTE", "ring", ["=ring", "=auto"]), ("UNISONO_REPRODUCIBLE", "on", ["=1", "=0"])]
    {
        Job::new(3).env_of(1, name, value).run_bare(|| {
            let words = shown.map(|value| format!("{name}{value}"));
            assert_fails(Context::new().map(drop), ErrorKind::Mismatch, &[&words[0], &words[1]]);
        });
    }
}

#[test]
fn a_bad_setting_on_one_rank_fails_the_start_on_every_rank() {
    for (name, value, hint) in [("UNISONO_ROUTE", "rign", "ring"), ("UNISONO_TRANSPORTS", "smh", "shm")] {
        Job::new(2).env_of(1, name, value).run_bare(|| {
            assert_fails(Context::new().map(drop), ErrorKind::InvalidArgument, &[name, value, hint]);
        });
    }
}
