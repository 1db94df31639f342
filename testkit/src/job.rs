//! Runs a closure as each rank of a job, by starting the current test again in one process for each.

use std::cell::Cell;
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, io, thread};

use unisono::Context;
use unisono_core::Placement;

use crate::seats::{self, Seats};
use crate::supervisor::{MARK, Output, Supervisor, emulator};
use crate::{clear_settings, fix_addresses, is_in_vm, is_root};

/// Which of its test's jobs a process belongs to.
const NUMBER: &str = "TEST_JOB_NUMBER";
const RANK: &str = "TEST_JOB_RANK";
/// The node of each rank, with commas between them.
const NODES: &str = "TEST_JOB_NODES";
const DIRECTORY: &str = "TEST_JOB_DIRECTORY";
/// The user and the group that own nothing.
const NOBODY: u32 = 65534;

thread_local!(static JOBS_SO_FAR: Cell<u32> = const { Cell::new(0) });

#[derive(Clone)]
pub struct Job {
    ranks: Vec<Rank>,
    fatal_signal: Option<(u32, i32)>,
    user: Option<u32>,
    seats: usize,
}

#[derive(Clone, Default)]
struct Rank {
    node: u32,
    variables: Vec<(String, String)>,
    wrapper: Vec<String>,
}

/// Whether this process is a rank. A rank repeats all that its test does before the job.
pub fn is_rank() -> bool {
    env::var_os(RANK).is_some()
}

/// This process's rank, for code that runs before the context exists.
pub fn rank() -> u32 {
    env::var(RANK).unwrap().parse().unwrap()
}

/// Where the test has put the ranks of this process's job.
pub fn placement() -> Placement {
    Placement::of(env::var(NODES).unwrap().split(','))
}

/// A directory that the ranks of this process's job share.
pub fn directory() -> PathBuf {
    env::var_os(DIRECTORY).unwrap().into()
}

/// Starts the current test again, to do something else than be a rank. It takes itself for one, but enters no job.
pub(crate) fn understudy(wrapper: &str) -> Command {
    let wrapper = wrapper.split_whitespace().map(str::to_owned).collect();
    let mut command = Rank { wrapper, ..Rank::default() }.command();
    command.env(NUMBER, "none").env(RANK, "0");
    command
}

fn test_name() -> String {
    thread::current().name().expect("the test runner names its threads").to_owned()
}

/// Says that a test cannot run here, past the test runner's capture.
pub fn skip(reason: impl Display) {
    report(format_args!("skipped {}: {reason}", test_name()));
}

/// Prints past the test runner's capture.
pub fn report(text: impl Display) {
    io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}

impl Job {
    pub fn new(ranks: u32) -> Self {
        Self::placed(&vec![0; ranks as usize])
    }

    /// A rank for each entry, which is the number of its node. Wrappers or variables must keep the nodes apart.
    pub fn placed(nodes: &[u32]) -> Self {
        let ranks = nodes.iter().map(|&node| Rank { node, ..Rank::default() }).collect();
        Self { ranks, fatal_signal: None, user: None, seats: 0 }
    }

    /// [Placed](Self::placed) on nodes that differ only in name, which needs no privilege.
    pub fn on_nodes(nodes: &[u32]) -> Self {
        Self::placed(nodes).env_by_node("UNISONO_NODE", |node| format!("node{node}"))
    }

    /// A later value of a variable replaces an earlier one.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.env_by_node(name, |_| value.to_owned())
    }

    pub fn env_by_node(mut self, name: &str, value: impl Fn(u32) -> String) -> Self {
        self.ranks.iter_mut().for_each(|rank| rank.variables.push((name.to_owned(), value(rank.node))));
        self
    }

    pub fn env_of(mut self, rank: u32, name: &str, value: &str) -> Self {
        self.ranks[rank as usize].variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Starts each rank through a command such as `unshare`. A later wrapper runs inside an earlier one.
    pub fn under(self, wrapper: &[&str]) -> Self {
        self.under_by_node(|_| wrapper.join(" "))
    }

    /// The words of the wrapper have spaces between them.
    pub fn under_by_node(mut self, wrapper: impl Fn(u32) -> String) -> Self {
        for rank in &mut self.ranks {
            rank.wrapper.extend(wrapper(rank.node).split_whitespace().map(str::to_owned));
        }
        self
    }

    /// Runs the ranks as a user without root, if the test has root.
    pub fn unprivileged(self) -> Self {
        if !is_root() {
            return self;
        }
        let wrapper = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --pdeathsig keep");
        Self { user: Some(NOBODY), ..self.under_by_node(|_| wrapper.clone()) }
    }

    /// Waits its turn where the jobs of other tests would crowd the machine's GPUs.
    pub fn on_real_gpus(self) -> Self {
        Self { seats: self.seats.max(self.ranks.len()), ..self }
    }

    /// Runs while no other job is on the machine's GPUs.
    pub fn alone(self) -> Self {
        Self { seats: seats::ALL, ..self }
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
        self.run_bare_and_check(|| body(&Context::new().unwrap()), check);
    }

    /// Runs both jobs at the same time.
    pub fn run_beside(self, other: Self, body: impl Fn(&Context)) {
        if is_rank() {
            return [self, other].into_iter().for_each(|job| job.run(&body));
        }
        let number = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 2);
        thread::scope(|scope| {
            for (number, job) in (number..).zip([self, other]) {
                let supervise = move || job.supervise(&number.to_string());
                thread::Builder::new().name(test_name()).spawn_scoped(scope, supervise).unwrap();
            }
        });
    }

    /// For ranks that make their own context.
    pub fn run_bare(self, body: impl FnOnce()) {
        self.run_bare_and_check(body, |_| {});
    }

    pub fn run_bare_and_check(self, body: impl FnOnce(), check: impl FnOnce(&[Output])) {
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
        let _seats = Seats::wait_for(self.seats);
        let name = format!("{}-{number}", test_name().replace("::", "-"));
        let supervisor = Supervisor::new(&name, self.user, self.fatal_signal);
        let nodes: Vec<_> = self.ranks.iter().map(|rank| rank.node.to_string()).collect();
        supervisor.run(self.ranks.len() as u32, |rank| {
            let mut command = self.ranks[rank as usize].command();
            command.env(NUMBER, number).env(RANK, rank.to_string()).env(DIRECTORY, supervisor.directory());
            command.env(NODES, nodes.join(","));
            if is_in_vm() {
                fix_addresses(&mut command, rank);
            }
            command
        })
    }
}

impl Rank {
    fn command(&self) -> Command {
        let (runner, binary) = (emulator().unwrap_or_default(), env::current_exe().unwrap());
        // From its own folder, since another user may have no way there.
        let relative = Path::new(".").join(binary.file_name().unwrap());
        let wrapper = self.wrapper.iter().map(String::as_str);
        let mut words = wrapper.chain(runner.split_whitespace()).chain(relative.to_str());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(binary.parent().unwrap());
        command.args(["--exact", &test_name(), "--include-ignored", "--nocapture", "--test-threads=1"]);
        clear_settings(&mut command).envs(self.variables.iter().cloned());
        command
    }
}
