//! The preload among other software: Python, profiling tools, CUDA, and the `unisono` command.

use testkit::transcript::Transcript;
use testkit::{mpi4py, standins};

use crate::job::{Job, assert_ran_all};
use crate::libraries::Mpi;
use crate::toolchain::{BUILT, program};

#[test]
#[ignore = "needs MPI and mpi4py"]
fn mpi4py_collective_tests_pass() {
    let collectives = "allgather allgatherv allreduce alltoall alltoallv barrier broadcast exscan gather gatherv \
                       reduce reduce_scatter reduce_scatterv scan scatter scatterv";
    let arguments = mpi4py::arguments(&Mpi::OpenMpi5.path(""));
    for mpi in [Mpi::OpenMpi5, Mpi::Mpich] {
        let job = Transcript::of(Job::new(mpi).ranks(2, mpi.path("bin/python")).args(&arguments));
        mpi4py::assert_passed(&job, 2, collectives);
    }
}

#[test]
#[ignore = "needs MPI"]
fn a_profiling_tool_sees_each_call_and_hands_it_on_to_unisono() {
    for mpi in Mpi::all() {
        assert_ran_all(&Job::new(mpi).run(2, "profiled", ""));
    }
}

#[test]
#[ignore = "needs MPI"]
fn gpu_buffers_work_under_an_mpi_without_cuda() {
    let job = Job::new(Mpi::Mpich).env("LD_LIBRARY_PATH", standins::directory());
    let job = job.env("STANDIN_GPUS", "2").env("CUDA_MODULE_LOADING", "EAGER").run(2, "on_gpu", "");
    assert!(assert_ran_all(&job).routes("allreduce").contains("one-shot"), "{}", job.stderr);
}

#[test]
#[ignore = "needs MPI"]
fn a_bad_setting_ends_the_job() {
    let job = Job::new(Mpi::Mpich).env("UNISONO_ROUTE", "rign").run(2, "profiled", "");
    job.assert_stopped_by(&["UNISONO_ROUTE", "did you mean \"ring\""]);
}

#[test]
#[ignore = "needs MPI"]
fn a_rank_without_the_preload_is_reported() {
    let (mut job, suite) =
        (Job::new(Mpi::Mpich).env("UNISONO_TIMEOUT", "200ms"), program(Mpi::Mpich, "suite"));
    job.ranks(1, &suite).args([":", "-n", "1"]).arg(&suite);
    Transcript::of(&mut job.launcher)
        .assert_stopped_by(&["start every program of the job with `unisono exec`"]);
}

#[test]
#[ignore = "needs MPI"]
fn unisono_exec_sets_up_the_preload() {
    let (mut job, program) = (Job::new(Mpi::OpenMpi5), program(Mpi::OpenMpi5, "profiled"));
    job.launcher.args(["-n", "2"]).arg(BUILT.join("unisono")).arg("exec").arg(program);
    assert_ran_all(&Transcript::of(&mut job.launcher));
}
