//! How jobs start and end.

use testkit::transcript::Transcript;

use crate::job::{Network, scenario};

/// Shows that these PEs were one job.
#[track_caller]
pub fn assert_passed_a_token(job: &Transcript, pes: usize) {
    for pe in 0..pes {
        let line = format!("PE {pe} of {pes} has its token\n");
        assert!(job.assert_succeeded().stdout.contains(&line), "{}", job.stdout);
    }
}

#[test]
fn every_thread_level_is_provided() {
    for level in ["0", "1", "2", "3"] {
        assert_passed_a_token(
            &scenario(Network::SHM_AND_TCP.launcher(3).env("TEST_LEVEL", level), "thread_level"),
            3,
        );
    }
}

#[test]
fn a_program_may_finalize_never_once_or_often() {
    for name in ["start_pes_and_old_names", "life_after_finalize", "nested_and_repeated_starts"] {
        assert_passed_a_token(Network::SHM_AND_TCP.scenario(3, name).assert_summed_up(3), 3);
    }
}

fn assert_global_exit_ends_all(network: Network, status: i32) {
    let job = scenario(network.launcher(3).env("TEST_STATUS", status.to_string()), "global_exit");
    assert_eq!((job.status, &*job.stdout), (Some(status), "the last words are flushed"), "{}", job.stderr);
    assert!(!job.stderr.contains("still running") && !job.stderr.contains("error"), "{}", job.stderr);
}

#[test]
fn global_exit_ends_pes_that_compute_or_wait() {
    for network in [Network::SHM, Network::TCP, Network::SHM_AND_TCP] {
        // After a status of 0 the launcher kills nobody.
        for status in [0, 42] {
            assert_global_exit_ends_all(network, status);
        }
    }
}

fn assert_survivors_name_the_killed(network: Network) {
    let barrier = network.scenario(3, "killed");
    let wait = scenario(network.launcher(3).env("TEST_WAITS", "1"), "killed");
    for (job, call) in [(barrier, "shmem_barrier_all: "), (wait, "shmem_long_wait_until: ")] {
        job.assert_stopped_by(&[call, "rank 1"]);
    }
}

#[test]
fn a_killed_pe_ends_the_others_with_its_name() {
    for network in [Network::SHM, Network::TCP] {
        assert_survivors_name_the_killed(network);
    }
}

#[test]
#[ignore = "needs an RDMA port"]
fn global_exit_ends_pes_that_compute_or_wait_over_verbs() {
    assert_global_exit_ends_all(Network::RC, 0);
}
