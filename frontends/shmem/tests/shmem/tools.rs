//! What the library offers to those who look into a program.

use crate::job::{Network, scenario};
use crate::toolchain::program;

#[test]
fn a_profiler_sees_just_the_routines_that_it_replaces() {
    assert_eq!(Network::SHM.run(1, &program("profiler")).assert_succeeded().stdout, "2 calls, 5 2 1.5\n");
}

#[test]
fn the_specifications_variables_are_answered_on_standard_error() {
    let pieces = ["OpenSHMEM 1.5", "SHMEM_SYMMETRIC_SIZE (\"64M\")", "rank 1 of 2"];
    for (variable, counts) in
        [("SMA_VERSION", [1, 0, 0]), ("SHMEM_INFO", [1, 1, 0]), ("SHMEM_DEBUG", [0, 0, 1])]
    {
        let mut launcher = Network::SHM.launcher(2);
        let job =
            scenario(launcher.env(variable, "").env_remove("UNISONO_STATS"), "the_library_says_what_it_is");
        assert_eq!(pieces.map(|piece| job.stderr.matches(piece).count()), counts, "{}", job.stderr);
        assert_eq!(job.assert_succeeded().stdout, "passed the_library_says_what_it_is\n");
    }
}
