//! What the members find, and agree on, as they set SHARP up.

use std::time::Duration;

use testkit::{Job, Traffic, assert_fails, assert_works};
use unisono::{Collective, ErrorKind, Op};

use crate::forced;
use crate::standin::{self, await_jobs, search_path};

const FAULT: &str = "STANDIN_SHARP_FAULT";

fn assert_does_without(job: Job, kind: ErrorKind, reason: &[&str]) {
    job.run(|context| {
        assert_fails(forced(context).barrier(), kind, reason);
        assert_works(&context.world());
        Traffic::of(context).assert_unused(&["sharp"]);
    });
}

#[test]
#[cfg(not(feature = "sharp"))]
fn a_build_without_it_says_how_to_build() {
    let job = standin::job(&[0, 1]).env("LD_LIBRARY_PATH", &search_path(&["library"]));
    assert_does_without(job, ErrorKind::InvalidArgument, &["SHARP_HOME", "--features sharp"]);
}

#[test]
fn a_missing_library_is_a_reason() {
    let job = standin::job(&[0, 1]).env("LD_LIBRARY_PATH", &search_path(&["shim"]));
    assert_does_without(job, ErrorKind::InvalidArgument, &["libsharp_coll.so", "LD_LIBRARY_PATH"]);
}

#[test]
fn a_member_that_fails_early_frees_those_that_wait_in_sharp() {
    // Rank 0 waits in a callback, and rank 1 elsewhere.
    let job = standin::job(&[0, 1, 2]).env_of(1, FAULT, "hang").env_of(2, FAULT, "refuse");
    assert_does_without(job, ErrorKind::Unsupported, &["on rank 2", "no aggregation manager"]);
}

#[test]
fn wrong_results_on_one_member_keep_all_from_using_it() {
    let job = standin::job(&[0, 1]).env_of(1, FAULT, "garble");
    assert_does_without(job, ErrorKind::Unsupported, &["on rank 1", "missing or wrong"]);
}

#[test]
fn what_it_lacks_or_computes_otherwise_is_declined() {
    standin::job(&[0, 1]).env(FAULT, "saturate").env_of(1, FAULT, "unordered").run(|context| {
        let team = forced(context);
        assert_fails(team.allreduce_in_place(&mut [1_i8], Op::Max), ErrorKind::Unsupported, &["max of i8"]);
        assert_fails(team.allreduce_in_place(&mut [1_u8], Op::Sum), ErrorKind::Unsupported, &["sum of u8"]);
        assert_fails(team.allreduce_in_place(&mut [1_f32], Op::Sum), ErrorKind::Unsupported, &["sum of f32"]);
        team.allreduce_in_place(&mut [1_u8], Op::Max).unwrap();
    });
}

#[test]
fn a_team_does_without_until_a_group_is_given_back() {
    standin::job(&[0, 1, 2]).env("STANDIN_SHARP_GROUPS", "1").run(|context| {
        let (first, second) = (forced(context), forced(context));
        assert_works(&first);
        assert_fails(second.barrier(), ErrorKind::Unsupported, &["no group is free"]);
        second.force_route(None).unwrap();
        assert_works(&second);
        drop(first);
        await_jobs(0);
        assert_works(&forced(context));
    });
}

#[test]
fn a_set_up_that_is_given_up_holds_nobody() {
    standin::job(&[0, 1]).env_of(1, FAULT, "hang").run(|context| {
        let outcome = forced(context).run(Collective::barrier().timeout(Duration::from_millis(100)));
        assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::TimedOut | ErrorKind::Aborted));
        context.world().force_route(Some("direct")).unwrap();
        assert_works(&context.world());
    });
}
