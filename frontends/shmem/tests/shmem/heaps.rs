//! The default heap's size, and the heaps of teams.

use std::fs;
use std::process::Command;

use testkit::standins;
use testkit::transcript::Transcript;
use unisono::settings::JOB_VARIABLE;

use crate::job::{Network, scenario};
use crate::toolchain::FOLDER;

/// Each PE's shell runs `line` first. The harness's size is gone by then.
fn heap_after(pes: usize, line: &str) -> Transcript {
    let mut launcher = Network::SHM.launcher(pes);
    launcher.env_remove("SHMEM_SYMMETRIC_SIZE").args([
        "sh",
        "-c",
        &format!(r#"set -a; {line}; exec "$0" "$@""#),
    ]);
    scenario(&mut launcher, "the_size_of_the_default_heap")
}

#[test]
fn the_default_heap_has_at_least_the_size_that_is_set() {
    let cases = [
        ("true", 512 << 20),
        ("SHMEM_SYMMETRIC_SIZE=20m SMA_SYMMETRIC_SIZE=1m", 20 << 20),
        ("SMA_SYMMETRIC_SIZE=.5m", 1 << 19),
        ("SHMEM_SYMMETRIC_SIZE=3.1M", 3_250_586),
        ("SHMEM_SYMMETRIC_SIZE=20kk", 20 << 10),
        ("SHMEM_SYMMETRIC_SIZE='0.25 GiB'", 1 << 28),
        ("SHMEM_SYMMETRIC_SIZE=4096.5", 4097),
        ("SHMEM_SYMMETRIC_SIZE=9000B", 9000),
        ("SHMEM_SYMMETRIC_SIZE=0", 1_usize),
    ];
    for (line, bytes) in cases {
        let expected = format!("{} bytes\n", bytes.next_multiple_of(4096));
        assert_eq!(heap_after(1, line).assert_succeeded().stdout, expected, "{line}");
    }
    for value in ["lots", "-1", "inf", "1x", "99999t"] {
        heap_after(1, &format!("SHMEM_SYMMETRIC_SIZE={value}"))
            .assert_stopped_by(&["SHMEM_SYMMETRIC_SIZE: "]);
    }
}

#[test]
fn pes_that_disagree_take_the_largest_size_and_a_full_heap_warns_once() {
    let job = heap_after(3, &format!("SHMEM_SYMMETRIC_SIZE=$((${{{JOB_VARIABLE}%%,*}} % 2 + 1))m"));
    assert_eq!(job.assert_succeeded().stdout, "2097152 bytes\n".repeat(3));
    assert_eq!(job.stderr.matches("raise SHMEM_SYMMETRIC_SIZE").count(), 1, "{}", job.stderr);
}

#[test]
fn the_default_shrinks_to_what_the_file_size_limit_allows() {
    let job = heap_after(1, "ulimit -f 200000");
    assert_eq!(job.assert_succeeded().stdout, format!("{} bytes\n", 32 << 20));
}

/// Makes launchers whose jobs share files that do not exist yet.
fn with_files(name: &str) -> impl Fn(Network, usize) -> Command {
    let folder = FOLDER.join(name);
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder).unwrap();
    move |network, pes| {
        let mut launcher = network.launcher(pes);
        launcher.env("TEST_PATH", folder.join("list"));
        launcher
    }
}

#[test]
fn each_job_finds_what_the_earlier_ones_left_in_files() {
    let launcher = with_files("lists");
    for (earlier, network) in [Network::SHM, Network::TCP, Network::SHM_AND_TCP].into_iter().enumerate() {
        let job = scenario(&mut launcher(network, 3), "a_list_in_files_grows_with_each_job");
        assert!(job.assert_succeeded().stdout.contains(&format!("found {earlier} links")), "{}", job.stdout);
    }
    let job = scenario(&mut launcher(Network::SHM, 2), "files_that_are_refused");
    job.assert_succeeded().assert_said(&["PE 1: shmemx_heap_open: ", "list.1: ", "a team of 3"]);
}

#[test]
#[ignore = "needs an RDMA port"]
fn no_nic_writes_a_file_over_verbs() {
    let job = scenario(&mut with_files("over-verbs")(Network::RC, 2), "a_list_in_files_grows_with_each_job");
    assert!(job.assert_succeeded().bytes_over("rc") + job.bytes_over("ud") > 400 << 10, "{}", job.stderr);
    assert_eq!(["write", "atomic"].map(|mechanism| job.messages_by("rc", mechanism)), [0; 2]);
}

#[test]
fn a_heap_on_gpus_takes_transfers_and_a_cuda_route_and_no_atomics() {
    let mut launcher = Network::SHM.launcher(2);
    launcher.env("LD_LIBRARY_PATH", standins::directory()).env("UNISONO_TRANSPORTS", "shm,cuda");
    let job = scenario(&mut launcher, "a_heap_on_gpus");
    let calls = ["one-shot", "two-shot"].map(|route| job.assert_succeeded().calls_on("allreduce", route));
    assert_eq!(calls.iter().sum::<u64>(), 2, "{}", job.stderr);
    Transcript::of(launcher.env("TEST_ATOMIC", "1"))
        .assert_stopped_by(&["shmem_int_atomic_inc: ", "on a GPU"]);
}

#[test]
fn a_destroyed_heap_and_a_pe_outside_its_team_are_named() {
    let stopped = |name, words: &[&str]| Network::SHM.scenario(2, name).assert_stopped_by(words);
    stopped("a_destroyed_heap", &["shmemx_heap_malloc: the argument heap: ", "destroyed"]);
    stopped("a_put_outside_the_team_of_a_heap", &["shmem_char_p: ", "a team that rank 1 is not in"]);
}
