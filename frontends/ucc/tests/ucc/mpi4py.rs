//! mpi4py's own tests of collectives, which come with its source distribution.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use testkit::output_of;

use crate::job::{Job, with_drop_in};
use crate::toolchain::PREFIX;

fn python() -> PathBuf {
    PREFIX.join("bin/python")
}

/// The tests of the installed version. They are fetched once, and kept with the environment.
fn test_folder() -> PathBuf {
    let version = output_of(Command::new(python()).args(["-c", "import mpi4py; print(mpi4py.__version__)"]));
    let (version, cache) = (version.trim(), PREFIX.join("share"));
    let name = format!("mpi4py-{version}");
    let folder = cache.join(&name).join("test");
    if !folder.exists() {
        let staging = cache.join(format!("{name}.{}", std::process::id()));
        let download = format!("-m pip download --no-deps --no-binary mpi4py mpi4py=={version} --dest");
        output_of(Command::new(python()).args(download.split(' ')).arg(&staging));
        output_of(Command::new("tar").current_dir(&staging).args(["-xf", &format!("{name}.tar.gz")]));
        // Another checkout may have got there first.
        let moved = fs::rename(staging.join(&name), cache.join(&name));
        assert!(folder.exists(), "{moved:?}");
        fs::remove_dir_all(staging).unwrap();
    }
    folder
}

#[test]
#[ignore = "needs Open MPI and mpi4py"]
fn mpi4py_collective_tests_pass_on_unisono() {
    let (main, collectives) = (
        test_folder().join("main.py"),
        "allgather allgatherv allreduce alltoall alltoallv barrier broadcast gather gatherv reduce \
         reduce_scatter reduce_scatterv scatter scatterv",
    );
    for ranks in [2, 3] {
        let options = ["--no-builddir", "--quiet", "--failfast", "-i", "test_cco_"];
        let job = Job::of(with_drop_in("coll", ranks).arg(python()).arg(&main).args(options));
        assert_eq!(job.ran().into_keys().collect::<Vec<_>>().join(" "), collectives);
        let passed = job.stderr.lines().filter(|line| line.starts_with("OK")).count();
        assert_eq!(passed, ranks as usize, "{}", job.stderr);
    }
}
