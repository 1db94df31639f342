//! What runs, and what is waited for, when a PE ends.

use std::process::Command;

use testkit::launchers::mpirun;

use crate::job::{Network, scenario, with_settings};

/// `launcher` starts three PEs.
fn assert_all_are_flushed(mut launcher: Command, status: i32) {
    let job = scenario(launcher.env("TEST_STATUS", status.to_string()), "global_exit_with_unflushed_streams");
    let mut said: Vec<_> = job.stdout.lines().collect();
    said.sort_unstable();
    let expected = ["PE 0 was flushed", "PE 1 was flushed", "PE 2 ran its handler", "PE 2 was flushed"];
    assert_eq!((job.status, &said[..]), (Some(status), &expected[..]), "{}", job.stderr);
}

#[test]
fn global_exit_flushes_every_pe_and_runs_the_callers_handlers() {
    assert_all_are_flushed(Network::SHM_AND_TCP.launcher(3), 42);
}

/// It fails a job whose ranks do not take their leave, and kills the others when one fails.
#[test]
#[ignore = "needs Open MPI"]
fn global_exit_flushes_every_pe_under_mpirun() {
    for status in [0, 42] {
        assert_all_are_flushed(with_settings(mpirun("-n 3")), status);
    }
}

#[test]
fn all_pes_may_call_global_exit_at_once() {
    let job = Network::SHM_AND_TCP.scenario(3, "global_exit_by_all");
    assert!(matches!(job.status, Some(10..13)) && !job.stderr.contains("error"), "{}", job.stderr);
}

#[test]
fn a_clean_exit_completes_puts_and_a_failing_one_waits_for_nobody() {
    let job = Network::TCP.scenario(2, "exit_without_finalizing");
    assert!(job.assert_succeeded().stdout.contains("PE 1 has 7"), "{}", job.stdout);
    assert_eq!(Network::TCP.scenario(2, "exit_with_a_failure").status, Some(5));
}
