//! Starts jobs with Open MPI's launcher, and reads from their statistics what Unisono ran.

use std::process::{Command, Stdio};

use testkit::clear_settings;
pub use testkit::transcript::{Calls, Transcript as Job};

use crate::toolchain::{LIBRARY, PREFIX, program};

/// The launcher, ready for more options and a program. No traffic leaves the machine.
pub fn mpirun(ranks: u32) -> Command {
    let mut command = Command::new(PREFIX.join("bin/mpirun"));
    clear_settings(&mut command);
    let options = "--allow-run-as-root --oversubscribe --bind-to none --timeout 150 --mca pml ob1 \
                   --mca btl_tcp_if_include lo --mca mpi_yield_when_idle 1 \
                   -x UCX_TLS=self,sm -x UNISONO_STATS=1";
    command.args(options.split_whitespace()).args(["-n", &ranks.to_string()]).stdin(Stdio::null());
    command.env("OMPI_MCA_btl", "self,sm");
    command
}

/// The launcher, with the drop-in behind the UCC component of a framework: `coll` or `scoll`.
pub fn with_drop_in(framework: &str, ranks: u32) -> Command {
    let mut command = mpirun(ranks);
    let options = format!("--mca {framework}_ucc_enable 1 --mca {framework}_ucc_priority 100");
    command.args(options.split(' ')).arg("-x").arg(format!("LD_PRELOAD={}", LIBRARY.display()));
    command
}

/// Runs one scenario of a file in `tests/programs`.
pub fn run(mut launcher: Command, name: &str, scenario: &str) -> Job {
    Job::of(launcher.arg(program(name)).arg(scenario))
}
