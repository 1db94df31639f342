//! Unchanged MPI and OpenSHMEM programs, with the drop-in preloaded.

use crate::job::{Calls, Job, run, with_drop_in};
use crate::toolchain::LIBRARY;

fn collectives(scenario: &str, ranks: u32) -> Job {
    run(with_drop_in("coll", ranks), "mpi_collectives", scenario)
}

#[test]
#[ignore = "needs Open MPI"]
fn every_collective_runs_on_unisono_in_every_style() {
    for ranks in [2, 3, 5] {
        let job = collectives("world", ranks);
        // Open MPI builds a reduce-scatter in place from other collectives.
        job.assert_ran_at_least_its_tally().assert_said(&["transport=shm"]).assert_summed_up(ranks);
        assert_eq!(job.declined(), Calls::new());
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn a_job_of_one_rank_is_left_to_open_mpi() {
    assert_eq!(collectives("world", 1).ran(), Calls::new());
}

#[test]
#[ignore = "needs Open MPI"]
fn duplicated_and_split_communicators_run_on_unisono() {
    for ranks in [2, 3, 5] {
        assert_eq!(
            collectives("communicators", ranks).assert_ran_at_least_its_tally().declined(),
            Calls::new()
        );
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn derived_datatypes_and_user_operations_fall_back_on_all_ranks() {
    let ran = collectives("fallback", 3).assert_ran_at_least_its_tally().ran();
    assert!(ran.keys().all(|collective| !collective.contains("reduce")), "{ran:?}");
}

#[test]
#[ignore = "needs Open MPI"]
fn displacements_may_be_negative() {
    collectives("negative_displacements", 3).assert_ran_its_tally();
}

#[test]
#[ignore = "needs Open MPI"]
fn a_repeated_call_is_not_taken_for_a_similar_one() {
    collectives("repeats", 3).assert_ran_at_least_its_tally();
}

#[test]
#[ignore = "needs Open MPI"]
fn threads_run_collectives_at_once() {
    collectives("threads", 3).assert_ran_at_least_its_tally();
}

#[test]
#[ignore = "needs Open MPI"]
fn a_communicator_of_two_jobs_is_declined_on_all_ranks() {
    let mut launcher = with_drop_in("coll", 2);
    // A spawned job inherits the launcher's environment and not its `-x`, and is reached only by TCP.
    launcher.env("LD_PRELOAD", &*LIBRARY).env("UNISONO_STATS", "1").env("OMPI_MCA_btl", "self,sm,tcp");
    let job = run(launcher, "mpi_collectives", "two_jobs");
    job.assert_declined_at_least_its_tally().assert_said(&["reaches outside this job"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_bad_setting_ends_the_job() {
    let mut launcher = with_drop_in("coll", 2);
    launcher.env("UNISONO_ROUTE", "rign");
    run(launcher, "mpi_collectives", "world").assert_stopped_by(&["UNISONO_ROUTE", "did you mean \"ring\""]);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_waiting_rank_lets_open_mpi_progress() {
    collectives("pending_send", 2).assert_ran_at_least_its_tally();
}

#[test]
#[ignore = "needs Open MPI"]
fn an_error_that_open_mpi_would_hide_ends_the_job() {
    let cases: [(&str, &[&str]); 7] = [
        ("counts", &["allreduce", "4 x i32", "5 x i32"]),
        ("non_blocking_counts", &["allreduce", "4 x i32", "5 x i32"]),
        ("operations", &["allreduce", "sum", "max"]),
        ("roots", &["broadcast", "root 0", "root 1"]),
        ("non_blocking_roots", &["reduce", "root 0", "root 1"]),
        ("overlap", &["allreduce", "overlap in part"]),
        ("non_blocking_overlap", &["alltoall", "overlap in part"]),
    ];
    for (scenario, pieces) in cases {
        run(with_drop_in("coll", 2), "mpi_errors", scenario).assert_stopped_by(pieces);
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn a_killed_rank_ends_the_others() {
    let mut launcher = with_drop_in("coll", 3);
    // Otherwise the launcher kills them first.
    launcher.args(["--runtime-options", "continuous"]);
    run(launcher, "mpi_errors", "killed").assert_stopped_by(&["barrier", "rank 1", "has died"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn openshmem_collectives_run_on_unisono() {
    for (active_set, ranks) in [("all_pes", 3), ("all_but_the_first", 4), ("odd_pes", 6)] {
        let job = run(with_drop_in("scoll", ranks), "oshmem", active_set);
        assert_eq!(job.assert_ran_at_least_its_tally().declined(), Calls::new());
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn openshmem_keeps_its_uneven_and_strided_collectives() {
    run(with_drop_in("scoll", 4), "oshmem", "uneven_and_strided").assert_ran_at_least_its_tally();
}
