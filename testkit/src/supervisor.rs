//! Starts the processes of one job, waits for them, and collects what they wrote.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::die_with_this_thread;

/// What comes before this on standard output is the test runner's.
pub const MARK: &str = "<the rank begins>\n";
/// It only ends hangs, so it allows for a loaded machine.
const DEADLINE: Duration = Duration::from_secs(300);
const EMULATION_SLOWDOWN: u32 = 8;

/// What one rank wrote.
pub struct Output {
    stdout: String,
    pub stderr: String,
}

/// The command that runs this binary, if the machine cannot.
pub fn emulator() -> Option<String> {
    env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").ok().filter(|_| cfg!(target_arch = "aarch64"))
}

pub struct Supervisor {
    directory: PathBuf,
    /// A rank, and the signal that must end it.
    fatal_signal: Option<(u32, i32)>,
}

impl Supervisor {
    /// The ranks may run as another `user`.
    pub fn new(name: &str, user: Option<u32>, fatal_signal: Option<(u32, i32)>) -> Self {
        let directory = env::temp_dir().join(format!("unisono-{}-{name}", process::id()));
        fs::remove_dir_all(&directory).ok();
        fs::create_dir(&directory).unwrap();
        chown(&directory, user, user).unwrap();
        Self { directory, fatal_signal }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Panics unless every rank ends as it should.
    pub fn run(&self, ranks: u32, command: impl Fn(u32) -> Command) -> Vec<Output> {
        let mut children = unisono::launch::spawn(ranks, |rank| self.attach(rank, command(rank))).unwrap();
        let verdict = self.wait(&mut children);
        for child in &mut children {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        let read = |rank, stream| fs::read_to_string(self.log(rank, stream)).unwrap();
        let outputs: Vec<_> = (0..ranks)
            .map(|rank| Output { stdout: read(rank, "stdout"), stderr: read(rank, "stderr") })
            .collect();
        fs::remove_dir_all(&self.directory).unwrap();
        let job = self.directory.file_name().unwrap().display();
        for (rank, output) in outputs.iter().enumerate().filter(|(_, output)| !output.stderr.is_empty()) {
            eprintln!("--- rank {rank} of {ranks}, in {job}\n{}", output.stderr);
        }
        verdict.unwrap_or_else(|why| panic!("{job}, of {ranks} ranks: {why}"));
        for Output { stdout, .. } in &outputs {
            assert!(stdout.ends_with(MARK), "a rank never ran, or wrote to standard output: {stdout}");
        }
        outputs
    }

    fn wait(&self, children: &mut [Child]) -> Result<(), String> {
        let start = Instant::now();
        let deadline = DEADLINE * emulator().map_or(1, |_| EMULATION_SLOWDOWN);
        while start.elapsed() < deadline {
            let mut running = 0;
            for (rank, child) in (0..).zip(&mut *children) {
                match child.try_wait().unwrap() {
                    Some(status) if self.expects(rank, status) => {}
                    Some(status) => return Err(format!("rank {rank} ended with {status}")),
                    None => running += 1,
                }
            }
            if running == 0 {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(5));
        }
        Err(format!("it was still running after {deadline:?}"))
    }

    fn expects(&self, rank: u32, status: ExitStatus) -> bool {
        match self.fatal_signal {
            Some((victim, signal)) if victim == rank => status.signal() == Some(signal),
            _ => status.success(),
        }
    }

    fn log(&self, rank: u32, stream: &str) -> PathBuf {
        self.directory.join(format!("{rank}.{stream}"))
    }

    fn attach(&self, rank: u32, mut command: Command) -> Command {
        let log = |stream| File::create(self.log(rank, stream)).unwrap();
        die_with_this_thread(&mut command).stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr"));
        command
    }
}
