//! The scenarios of `tests/programs/suite`, under each library.

use testkit::switching::is_thorough;
use testkit::transcript::Calls;

use crate::job::{Job, assert_ran_all, jobs, served};
use crate::libraries::Mpi;
use crate::toolchain::PRELOAD;

#[track_caller]
fn assert_all_run(scenarios: &str) {
    for (mpi, ranks) in jobs() {
        assert_ran_all(&Job::new(mpi).suite(ranks, scenarios));
    }
}

#[test]
#[ignore = "needs MPI"]
fn every_collective_runs_in_every_style_and_with_every_predefined_operation() {
    assert_all_run("collectives predefined_operations");
    for mpi in [Mpi::OpenMpi5, Mpi::Mpich].into_iter().filter(|_| is_thorough()) {
        assert_ran_all(&Job::new(mpi).suite(2, "huge_counts"));
    }
}

#[test]
#[ignore = "needs MPI"]
fn datatypes_of_every_kind_may_differ_between_ranks() {
    for (mpi, ranks) in jobs() {
        // Intel's MPI_Pack is no oracle, since it misplaces the elements of some distributed arrays.
        let scenarios = if mpi == Mpi::Intel { "datatypes" } else { "datatypes random_datatypes" };
        assert_ran_all(&Job::new(mpi).suite(ranks, scenarios));
    }
}

#[test]
#[ignore = "needs MPI"]
fn requests_mix_with_those_of_mpi_and_each_library_advances_within_the_other() {
    assert_all_run("requests persistence progress");
}

#[test]
#[ignore = "needs MPI"]
fn communicators_of_every_constructor_are_served() {
    assert_all_run("communicators");
}

#[test]
#[ignore = "needs MPI"]
fn user_operations_run_in_rank_order_and_threads_call_at_once() {
    for (mpi, ranks) in jobs() {
        assert_ran_all(&Job::new(mpi).with_threads().suite(ranks, "operations threads progress"));
    }
}

#[test]
#[ignore = "needs MPI"]
fn user_operations_overlap_in_a_single_threaded_program_only_where_mpi_has_a_hook() {
    for mpi in Mpi::all() {
        let job = Job::new(mpi).suite(2, "user_sums");
        if mpi.has_progress_hook() {
            assert_ran_all(&job);
        } else {
            assert!(job.ran().contains_key("exscan"));
            job.assert_said(&["declined=exscan", "only at MPI_THREAD_MULTIPLE"]);
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn the_progress_thread_runs_no_operation_of_a_single_threaded_program() {
    let job = Job::new(Mpi::OpenMpi5).env("UNISONO_PROGRESS_THREAD", "on");
    assert_ran_all(&job.suite(2, "operations_at_home"));
}

#[test]
#[ignore = "needs MPI"]
fn errors_reach_the_handler_of_their_communicator() {
    for mpi in Mpi::all() {
        let job = Job::new(mpi).suite(2, "errors");
        job.assert_ran_at_least_its_tally().assert_said(&["allreduce", "4 x i32", "5 x i32"]);
    }
}

#[test]
#[ignore = "needs MPI"]
fn the_default_handler_ends_a_job_with_a_mismatch() {
    for mpi in Mpi::all() {
        let job = Job::new(mpi).suite(2, "fatal_mismatch");
        assert!(job.stderr.contains("4 x i32") && job.stderr.contains("5 x i32"), "{}", job.stderr);
        assert!(job.status != Some(0) && !job.stdout.contains("the call returned"), "{}", job.stdout);
    }
}

#[test]
#[ignore = "needs MPI"]
fn inter_communicators_sessions_and_neighbourhoods_are_left_to_mpi() {
    for (mpi, ranks) in jobs() {
        let job = Job::new(mpi).suite(ranks, "foreign_communicators sessions");
        assert_eq!(served(job.assert_declined_at_least_its_tally()), Calls::new());
    }
}

#[test]
#[ignore = "needs MPI"]
fn a_communicator_of_two_jobs_is_left_to_mpi() {
    // A spawned job inherits only the launcher's environment.
    let job = Job::new(Mpi::Mpich).env("LD_PRELOAD", &*PRELOAD).suite(2, "two_jobs");
    assert_eq!(served(job.assert_declined_at_least_its_tally()), Calls::new());
}

#[test]
#[ignore = "needs MPI"]
fn peers_map_memory_from_mpi_alloc_mem_and_files_work() {
    for mpi in Mpi::all() {
        let job = Job::new(mpi).suite(2, "allocations files");
        assert!(job.assert_ran_at_least_its_tally().messages_by("shm", "mapped") > 0, "{}", job.stderr);
    }
}

#[test]
#[ignore = "needs MPI"]
fn collectives_run_over_tcp() {
    let job = Job::new(Mpi::OpenMpi5).env("UNISONO_TRANSPORTS", "tcp");
    assert_ran_all(&job.suite(3, "collectives progress")).assert_used_only(&["tcp"]);
}
