//! Starts jobs with the preload.

use std::ffi::OsStr;
use std::process::Command;

use testkit::switching::is_thorough;
use testkit::transcript::{Calls, Transcript};

use crate::libraries::Mpi;
use crate::toolchain::{FOLDER, PRELOAD, program};

pub struct Job {
    mpi: Mpi,
    pub launcher: Command,
}

impl Job {
    pub fn new(mpi: Mpi) -> Self {
        // Shown if the test fails.
        eprintln!("under {mpi:?}");
        let mut launcher = mpi.launcher();
        launcher.current_dir(&*FOLDER).env("UNISONO_STATS", "1");
        Self { mpi, launcher }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launcher.env(name, value);
        self
    }

    /// Adds so many ranks of a program. Its arguments may follow.
    pub fn ranks(&mut self, ranks: u32, program: impl AsRef<OsStr>) -> &mut Command {
        let preload = format!("LD_PRELOAD={}", PRELOAD.display());
        self.launcher.args(["-n", &ranks.to_string(), "env", &preload]).arg(program)
    }

    /// Runs a program in `tests/programs`, with its arguments.
    pub fn run(mut self, ranks: u32, name: &'static str, arguments: &str) -> Transcript {
        let program = program(self.mpi, name);
        Transcript::of(self.ranks(ranks, program).args(arguments.split_whitespace()))
    }

    pub fn suite(self, ranks: u32, scenarios: &str) -> Transcript {
        self.run(ranks, "suite", scenarios)
    }

    pub fn with_threads(self) -> Self {
        self.env("THREAD_MULTIPLE", "1")
    }
}

/// Each library, with the numbers of ranks to try it at. The interfaces take turns at two and three.
pub fn jobs() -> impl Iterator<Item = (Mpi, u32)> {
    Mpi::all().flat_map(|mpi| {
        let sizes: &[u32] = match mpi {
            _ if is_thorough() => &[2, 5],
            Mpi::MpichStandard => &[2],
            _ => &[3],
        };
        sizes.iter().map(move |&ranks| (mpi, ranks))
    })
}

/// Asserts that Unisono ran just the calls that the program counted, and left none to MPI.
#[track_caller]
pub fn assert_ran_all(job: &Transcript) -> &Transcript {
    assert_eq!(job.declined(), Calls::new(), "{}", job.stderr);
    assert_eq!(served(job), job.tally());
    job
}

/// What Unisono ran for the program, which is all but each rank's barrier in `MPI_Finalize`.
#[track_caller]
pub fn served(job: &Transcript) -> Calls {
    let mut calls = job.ran();
    *calls.get_mut("barrier").expect("Unisono did not run") -= job.stderr.matches(" ran=").count() as u64;
    calls.retain(|_, calls| *calls > 0);
    calls
}
