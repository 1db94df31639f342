//! mpi4py's own tests of collectives.

use testkit::mpi4py;

use crate::job::{Job, with_drop_in};
use crate::toolchain::PREFIX;

#[test]
#[ignore = "needs Open MPI and mpi4py"]
fn mpi4py_collective_tests_pass_on_unisono() {
    let collectives = "allgather allgatherv allreduce alltoall alltoallv barrier broadcast gather gatherv reduce \
                       reduce_scatter reduce_scatterv scatter scatterv";
    for ranks in [2, 3] {
        let mut launcher = with_drop_in("coll", ranks);
        launcher.arg(PREFIX.join("bin/python")).args(mpi4py::arguments(&PREFIX));
        mpi4py::assert_passed(&Job::of(&mut launcher), ranks, collectives);
    }
}
