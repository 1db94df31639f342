//! Programs that other projects' launchers start.

use std::process::Command;

use testkit::launchers::{installed, mpirun};
use testkit::slurm::Cluster;
use testkit::transcript::Transcript;

use crate::cases::FULL;
use crate::job::{scenario, with_settings};
use crate::lifetime::assert_passed_a_token;
use crate::toolchain::{PROGRAMS, compiler, link};

/// `start` gives a launcher of three PEs.
fn assert_serves(start: impl Fn() -> Command) {
    FULL.assert_passes(with_settings(start())).assert_said(&["rank=2", "transport=shm"]);
    let job = scenario(with_settings(start()).env("TEST_STATUS", "42"), "global_exit");
    assert_eq!(job.status, Some(42), "{}", job.stderr);
}

#[test]
#[ignore = "needs Open MPI"]
fn mpirun_starts_a_job() {
    assert_serves(|| mpirun("-n 3"));
}

#[test]
#[ignore = "needs Slurm and root"]
fn srun_starts_a_job() {
    let cluster = Cluster::start();
    assert_serves(|| cluster.srun("--mpi=pmix -n 3"));
}

#[test]
#[ignore = "needs Open MPI"]
fn a_program_may_use_mpi_too() {
    let [include, lib] = ["include", "lib"].map(|folder| installed("MPI_PREFIX", folder));
    let mut compiler = compiler("cc");
    compiler.args([&format!("{PROGRAMS}/with_mpi.c"), "-isystem", &include]);
    let binary = link(compiler.args(["-L", &lib, &format!("-Wl,-rpath,{lib}"), "-lmpi"]), "with_mpi");
    let job = Transcript::of(with_settings(mpirun("-n 3")).arg(binary));
    assert_passed_a_token(job.assert_used_only(&["shm"]), 3);
}
