//! The suite's cases, at every size of job and on every transport.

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

#[track_caller]
pub fn assert_passed_every(kind: &str, job: &Transcript) {
    let names = declared(kind);
    assert!(
        !names.is_empty() && job.assert_succeeded().stdout.lines().count() == names.len(),
        "{}",
        job.stdout
    );
    for name in names {
        assert!(job.stdout.contains(&format!("passed {name}\n")), "{name} did not run");
    }
}

/// `proof` looks at the statistics of each job of more than one PE.
fn run_cases(network: Network, sizes: impl IntoIterator<Item = usize>, proof: impl Fn(&Transcript)) {
    for pes in sizes {
        println!("{pes} PEs on {network:?}");
        for (kind, job) in [
            ("CASE", network.run(pes, &program("suite"))),
            ("THREADED_CASE", network.scenario(pes, "threaded")),
        ] {
            assert_passed_every(kind, &job);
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

/// The virtual machine is too slow for CI to run every size.
fn up_to_nine(least: usize, usual: usize) -> Vec<usize> {
    if env::var_os("TEST_THOROUGHLY").is_some() { (least..=9).collect() } else { vec![usual] }
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_case_passes_on_rc_over_verbs() {
    run_cases(Network::RC, up_to_nine(1, 3), |job| {
        for mechanism in ["write", "read", "atomic"] {
            assert!(job.messages_by("rc", mechanism) > 0, "the NICs did no {mechanism}: {}", job.stderr);
        }
        job.assert_used_only(&["rc", "ud"]);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_case_passes_on_ud_over_verbs() {
    run_cases(Network::UD, up_to_nine(1, 2), |job| _ = job.assert_used_only(&["ud"]));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_case_passes_with_near_and_far_pes_over_verbs() {
    run_cases(Network::SHM_AND_VERBS, up_to_nine(3, 3), |job| {
        // A NIC's atomics need not agree with those of the near PEs' processors.
        assert_eq!(job.assert_used_only(&["shm", "rc", "ud"]).messages_by("rc", "atomic"), 0);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn long_collectives_go_straight_between_the_heaps_over_verbs() {
    let job = Network::RC.scenario(2, "collectives_of_a_mebibyte");
    for collective in ["allgather", "alltoall", "broadcast"] {
        assert!(job.assert_succeeded().calls_on(collective, "symmetric") > 0, "{collective}: {}", job.stderr);
    }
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
