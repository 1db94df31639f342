//! mpi4py's own tests of collectives, which come with its source distribution.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::output_of;
use crate::transcript::Transcript;

/// The tests of the installed version. They are fetched once, and kept with the environment.
fn test_folder(prefix: &Path) -> PathBuf {
    let python = prefix.join("bin/python");
    let version = output_of(Command::new(&python).args(["-c", "import mpi4py; print(mpi4py.__version__)"]));
    let (version, cache) = (version.trim(), prefix.join("share"));
    let name = format!("mpi4py-{version}");
    let folder = cache.join(&name).join("test");
    if !folder.exists() {
        let staging = cache.join(format!("{name}.{}", std::process::id()));
        let download = format!("-m pip download --no-deps --no-binary mpi4py mpi4py=={version} --dest");
        output_of(Command::new(&python).args(download.split(' ')).arg(&staging));
        output_of(Command::new("tar").current_dir(&staging).args(["-xf", &format!("{name}.tar.gz")]));
        // Another checkout may have got there first.
        let moved = fs::rename(staging.join(&name), cache.join(&name));
        assert!(folder.exists(), "{moved:?}");
        fs::remove_dir_all(staging).unwrap();
    }
    folder
}

/// What has Python run them. They are fetched for the environment at that prefix.
pub fn arguments(prefix: &Path) -> Vec<PathBuf> {
    let options = ["--no-builddir", "--quiet", "--failfast", "-i", "test_cco_"].map(PathBuf::from);
    [test_folder(prefix).join("main.py")].into_iter().chain(options).collect()
}

/// Asserts that they passed on every rank, and that Unisono ran just these collectives.
#[track_caller]
pub fn assert_passed(job: &Transcript, ranks: u32, collectives: &str) {
    assert_eq!(job.ran().into_keys().collect::<Vec<_>>().join(" "), collectives);
    let passed = job.stderr.lines().filter(|line| line.starts_with("OK")).count();
    assert_eq!(passed, ranks as usize, "{}", job.stderr);
}
