//! Jobs that other projects' launchers start. `cargo xtask test launchers` runs the ignored tests.

mod rank;
mod torch;

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use testkit::launchers::{installed, launcher, mpiexec, mpirun};
use testkit::slurm::Cluster;

use crate::perf::saving::{LONG_SWEEP, assert_incomplete, start_saving};
use crate::support::{BINARY, Finish};

const PERF: [&str; 4] = [BINARY, "perf", "--sizes=8,64k", "--time=0"];

/// Output that parses as one document has come from one rank.
#[track_caller]
fn assert_perf_is_one_job(mut command: Command, launcher: &str, ranks: u32) {
    let report = command.args(PERF).json();
    assert!(report["launcher"] == launcher && report["ranks"] == ranks && report["hosts"] == 1, "{report}");
    assert_eq!(report["results"][1]["checked"], true);
}

#[track_caller]
fn assert_fails_saying(command: &mut Command, words: &str) -> String {
    let ended = command.end();
    assert!(!matches!(ended.code, Some(0 | 124 | 137)) && ended.stderr.contains(words), "{ended:?}");
    ended.stderr
}

/// What must hold under every launcher. `start` takes its options.
fn assert_serves(start: impl Fn(&str) -> Command, launcher: &str) {
    assert_perf_is_one_job(start("-n 3"), launcher, 3);
    let complaint = "-n asks for 2 ranks, but this job has 3";
    let stderr = assert_fails_saying(start("-n 3").args(PERF).arg("-n2"), complaint);
    assert_eq!(stderr.matches(complaint).count(), 1);
    rank::assert_all_finish(&mut start("-n 3"), launcher, 3);
    let deserted = rank::program(&mut start("-n 2"), launcher, 2).env(rank::DESERTER, "1").end();
    assert!(
        !matches!(deserted.code, Some(0 | 124)) && !deserted.stdout.contains(rank::FINISHED),
        "{deserted:?}"
    );
}

#[test]
#[ignore = "needs Open MPI"]
fn mpirun_starts_a_job() {
    assert_serves(mpirun, "pmix");
    assert_perf_is_one_job(mpirun("-n 1"), "pmix", 1);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_sweep_that_is_interrupted_under_mpirun_keeps_what_it_measured() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept.json");
    let job = start_saving(mpirun("-n 2").arg(BINARY).args(LONG_SWEEP.split(' ')), &path);
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    assert!(!job.wait_with_output().unwrap().status.success());
    assert_incomplete(&fs::read_to_string(path).unwrap());
}

#[test]
#[ignore = "needs MPICH"]
fn mpiexec_starts_a_job() {
    assert_serves(mpiexec, "pmi");
    assert_perf_is_one_job(mpiexec("-pmi-port -n 2"), "pmi", 2);
}

#[test]
#[ignore = "needs MPICH"]
fn pmi_merges_the_records_of_many_ranks() {
    rank::assert_all_finish(&mut mpiexec("-n 19"), "pmi", 19);
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_rank_may_use_mpi_too() {
    let with = |mut command: Command, launcher, prefix, when| {
        command.env(rank::MPI, format!("{when} {}", installed(prefix, "lib/libmpi.so")));
        rank::assert_all_finish(&mut command, launcher, 2);
    };
    // Open MPI cannot start in a process that has already initialised PMIx.
    with(mpirun("-n 2"), "pmix", "MPI_PREFIX", "before");
    with(mpiexec("-n 2"), "pmi", "MPICH_PREFIX", "before");
    with(mpiexec("-n 2"), "pmi", "MPICH_PREFIX", "between");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_rank_that_never_comes_is_not_waited_for_in_silence() {
    for mut command in [mpirun("-n 1 sleep 100 : -n 1"), mpiexec("-n 1 sleep 100 : -n 1")] {
        command.args(PERF).envs([("UNISONO_STALL_WARNING", "200ms"), ("UNISONO_TIMEOUT", "1s")]);
        let stderr = assert_fails_saying(&mut command, "start-up gave up after 1s");
        assert!(stderr.contains("start-up has waited 200ms for the other ranks"), "{stderr}");
    }
}

#[test]
#[ignore = "needs Slurm, Open MPI, MPICH and root"]
fn srun_starts_a_job() {
    let cluster = Cluster::start();
    assert_serves(|options| cluster.srun(&format!("--mpi=pmix -K {options}")), "pmix");
    assert_serves(|options| cluster.srun(&format!("--mpi=pmi2 -K {options}")), "pmi");
    assert_fails_saying(cluster.srun("--mpi=none -n 2").args(PERF), "`--mpi=pmix` or `--mpi=pmi2`");

    // A step of one task stands for a shell, from which a user starts jobs.
    for (plugin, inner, launcher) in
        [("pmi2", mpirun as fn(&str) -> Command, "pmix"), ("pmix", mpiexec, "pmi")]
    {
        let shell = || cluster.srun(&format!("--mpi={plugin} -n 1"));
        assert_perf_is_one_job(shell(), "unisono", 2);
        let (mut outer, inner) = (shell(), inner("-n 3"));
        outer.arg(inner.get_program()).args(inner.get_args());
        assert_perf_is_one_job(outer, launcher, 3);
    }
}

#[test]
fn a_stale_pmi_descriptor_is_reported() {
    let stale = [("PMI_FD", "1"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")];
    crate::support::perf("").envs(stale).fail_with("PMI_FD=1 does not lead to a launcher");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn probe_measures_links_under_mpirun_and_mpiexec() {
    for mut command in [mpirun("-n 3"), mpiexec("-n 3")] {
        let job = &command.env("UNISONO_TRANSPORTS", "tcp").args([BINARY, "probe"]).json()["job"];
        assert!(job["nodes"] == 3 && job["links"][2]["latency_mechanism"] == "tcp:stream", "{job}");
    }
}
