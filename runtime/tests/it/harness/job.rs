//! Runs a closure as each rank of a job, by starting the current test again in one process for each.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use unisono::Context;

/// Which of its test's jobs a process belongs to.
const NUMBER: &str = "TEST_JOB_NUMBER";
const RANK: &str = "TEST_JOB_RANK";
const DIRECTORY: &str = "TEST_JOB_DIRECTORY";
/// What comes before this on standard output is the test runner's.
const MARK: &str = "<the rank begins>\n";
/// It only ends hangs, so it allows for a loaded machine.
const DEADLINE: Duration = Duration::from_secs(300);
const EMULATION_SLOWDOWN: u32 = 8;

thread_local!(static JOBS_SO_FAR: Cell<u32> = const { Cell::new(0) });

pub struct Job {
    ranks: u32,
    /// For one rank, or for all.
    variables: Vec<(Option<u32>, String, String)>,
    wrapper: Vec<String>,
    fatal_signal: Option<(u32, i32)>,
}

/// What one rank wrote.
pub struct Output {
    stdout: String,
    pub stderr: String,
}

/// This process's rank, for code that runs before the context exists.
pub fn rank() -> u32 {
    env::var(RANK).unwrap().parse().unwrap()
}

/// A directory that the ranks of this process's job share.
pub fn directory() -> PathBuf {
    env::var_os(DIRECTORY).unwrap().into()
}

pub fn test_name() -> String {
    thread::current().name().expect("the test runner names its threads").to_owned()
}

/// The command that runs this binary, if the machine cannot.
fn emulator() -> Option<String> {
    env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").ok().filter(|_| cfg!(target_arch = "aarch64"))
}

impl Job {
    pub fn new(ranks: u32) -> Self {
        Self { ranks, variables: Vec::new(), wrapper: Vec::new(), fatal_signal: None }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((None, name.to_owned(), value.to_owned()));
        self
    }

    pub fn env_of(mut self, rank: u32, name: &str, value: &str) -> Self {
        self.variables.push((Some(rank), name.to_owned(), value.to_owned()));
        self
    }

    /// Starts each rank through a command such as `unshare`.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(|&word| word.to_owned()).collect(), ..self }
    }

    /// Expects that rank to end by that signal.
    pub fn losing(self, rank: u32, signal: i32) -> Self {
        Self { fatal_signal: Some((rank, signal)), ..self }
    }

    /// Fails unless `body` returns on every rank, and none of them writes to standard output.
    pub fn run(self, body: impl FnOnce(&Context)) {
        self.run_and_check(body, |_| {});
    }

    /// `check` runs afterwards, in the test's own process.
    pub fn run_and_check(self, body: impl FnOnce(&Context), check: impl FnOnce(&[Output])) {
        self.launch(|| body(&Context::new().unwrap()), check);
    }

    /// For ranks that make their own context.
    pub fn run_bare(self, body: impl FnOnce()) {
        self.launch(body, |_| {});
    }

    fn launch(self, body: impl FnOnce(), check: impl FnOnce(&[Output])) {
        let number = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 1).to_string();
        match env::var(NUMBER) {
            Ok(wanted) if wanted == number => {
                print!("{MARK}");
                process::exit(catch_unwind(AssertUnwindSafe(body)).map_or(101, |()| 0));
            }
            Ok(_) => {}
            Err(_) => check(&self.supervise(&number)),
        }
    }

    fn supervise(&self, number: &str) -> Vec<Output> {
        let name = format!("{}-{}-{number}", process::id(), test_name().replace("::", "-"));
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::remove_dir_all(&directory).ok();
        fs::create_dir_all(&directory).unwrap();
        let mut children =
            unisono::launch::spawn(self.ranks, |rank| self.command(rank, number, &directory)).unwrap();
        let verdict = self.wait(&mut children);
        for child in &mut children {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        let read = |rank, stream| fs::read_to_string(directory.join(format!("{rank}.{stream}"))).unwrap();
        let outputs: Vec<_> = (0..self.ranks)
            .map(|rank| Output { stdout: read(rank, "stdout"), stderr: read(rank, "stderr") })
            .collect();
        fs::remove_dir_all(&directory).unwrap();
        for (rank, output) in outputs.iter().enumerate().filter(|(_, output)| !output.stderr.is_empty()) {
            eprintln!("--- rank {rank} of {}, job {number}\n{}", self.ranks, output.stderr);
        }
        verdict.unwrap_or_else(|why| panic!("job {number}, of {} ranks: {why}", self.ranks));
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

    fn command(&self, rank: u32, number: &str, directory: &Path) -> Command {
        let runner = emulator().unwrap_or_default();
        let binary = env::current_exe().unwrap();
        let wrapper = self.wrapper.iter().map(String::as_str);
        let mut words = wrapper.chain(runner.split_whitespace()).chain(binary.to_str());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--exact", &test_name(), "--nocapture", "--test-threads=1"]);
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UNISONO_")) {
            command.env_remove(name);
        }
        let own = self.variables.iter().filter(|(only, ..)| only.is_none_or(|only| only == rank));
        command.envs(own.map(|(_, name, value)| (name, value)));
        command.env(NUMBER, number).env(RANK, rank.to_string()).env(DIRECTORY, directory);
        let log = |stream| File::create(directory.join(format!("{rank}.{stream}"))).unwrap();
        command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr"));
        // SAFETY: the hook makes one system call, so that no rank outlives a test that is killed.
        unsafe {
            command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            })
        };
        command
    }
}
