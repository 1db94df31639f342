//! The suite's cases, at every size of job and on every transport.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::process::Command;
use std::{env, fs};

use testkit::transcript::Transcript;

use crate::job::Network;
use crate::toolchain::{PROGRAMS, program};

/// The names that the suite's files give to a macro such as `CASE`.
fn declared(kind: &str) -> Vec<String> {
    let files = fs::read_dir(format!("{PROGRAMS}/suite")).unwrap();
    let text: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let name = |line: &str| Some(line.strip_prefix(kind)?.strip_prefix('(')?.split_once(')')?.0.to_owned());
    text.lines().filter_map(name).collect()
}

/// A job of the suite: its argument, and the kinds of case that it runs.
pub struct Selection(Option<&'static str>, &'static [&'static str]);

pub const FULL: Selection = Selection(None, &["CASE", "SPELLING_CASE"]);
const BRIEF: Selection = Selection(Some("brief"), &["CASE"]);
const THREADED: Selection = Selection(Some("threaded"), &["THREADED_CASE"]);

impl Selection {
    #[track_caller]
    pub fn assert_passes(&self, mut launcher: Command) -> Transcript {
        let job = Transcript::of(launcher.arg(program("suite")).args(self.0));
        let passed: BTreeSet<_> = job.assert_succeeded().stdout.lines().map(str::to_owned).collect();
        let names = self.1.iter().flat_map(|kind| declared(kind));
        assert_eq!(passed, names.map(|name| format!("passed {name}")).collect());
        job
    }
}

/// Runs every case at each size. `proof` looks at the statistics of each job of more than one PE.
fn run_cases(network: Network, sizes: RangeInclusive<usize>, proof: impl Fn(&Transcript)) {
    for pes in sizes {
        println!("{pes} PEs on {network:?}");
        for selection in [FULL, THREADED] {
            let job = selection.assert_passes(network.launcher(pes));
            if pes > 1 {
                proof(&job);
            }
        }
    }
}

#[test]
fn every_case_passes_on_shared_memory() {
    run_cases(Network::SHM, 1..=9, |job| _ = job.assert_used_only(&["shm"]));
}

#[test]
fn every_case_passes_over_tcp() {
    run_cases(Network::TCP, 1..=9, |job| _ = job.assert_used_only(&["tcp"]));
}

#[test]
fn every_case_passes_with_near_and_far_pes() {
    run_cases(Network::SHM_AND_TCP, 3..=9, |job| _ = job.assert_used_only(&["shm", "tcp"]));
}

/// The virtual machine is so slow that CI has only a brief job, whose transcript this returns.
fn run_on_verbs(network: Network, least: usize, proof: impl Fn(&Transcript)) -> Transcript {
    if env::var_os("TEST_THOROUGHLY").is_some() {
        run_cases(network, least..=9, &proof);
    }
    let job = BRIEF.assert_passes(network.launcher(least.max(2)));
    proof(&job);
    job
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_case_passes_on_rc_over_verbs() {
    let job = run_on_verbs(Network::RC, 1, |job| {
        for mechanism in ["write", "read", "atomic"] {
            assert!(job.messages_by("rc", mechanism) > 0, "the NICs did no {mechanism}: {}", job.stderr);
        }
        job.assert_used_only(&["rc", "ud"]);
    });
    for collective in ["allgather", "alltoall", "broadcast"] {
        assert!(job.calls_on(collective, "symmetric") > 0, "{collective}: {}", job.stderr);
    }
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_case_passes_on_ud_over_verbs() {
    run_on_verbs(Network::UD, 1, |job| _ = job.assert_used_only(&["ud"]));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_case_passes_with_near_and_far_pes_over_verbs() {
    run_on_verbs(Network::SHM_AND_VERBS, 3, |job| _ = job.assert_used_only(&["shm", "rc", "ud"]));
    // A real NIC's atomics need not agree with those of the near PEs' processors, though Soft-RoCE's may.
    let job = Network::SHM_AND_VERBS.scenario(3, "no_addition_is_lost_or_fetched_twice");
    assert_eq!(job.assert_succeeded().assert_said(&["transport=ud"]).messages_by("rc", "atomic"), 0);
}

#[test]
fn long_collectives_on_one_node_move_no_payload_through_the_transport() {
    let job = Network::SHM.scenario(3, "collectives_of_a_mebibyte");
    job.assert_succeeded();
    // Three PEs make each call on a team, and two on an active set. Two of the calls are also made in place.
    for (collective, calls) in [("allgather", 5), ("alltoall", 5), ("broadcast", 10), ("allreduce", 10)] {
        assert_eq!(job.calls_on(collective, "symmetric"), calls, "{collective}: {}", job.stderr);
    }
    assert!(job.bytes_over("shm") < 64 << 10, "{}", job.stderr);
}

#[test]
fn long_collectives_cross_nodes() {
    for (network, pes) in [(Network::TCP, 2), (Network::SHM_AND_TCP, 3)] {
        let job = network.scenario(pes, "collectives_of_a_mebibyte");
        assert!(job.assert_succeeded().bytes_over("tcp") > 4 << 20, "{}", job.stderr);
    }
}
