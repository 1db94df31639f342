//! Aggregators for a test's jobs. Each is the current test, started again like a rank, so it needs no other binary.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{self, Child, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use unisono::AggregatorOptions;

use crate::job::understudy;
use crate::{Job, is_rank, report};

/// Which of its test's aggregators a process is, and what the test's own process chose for it.
const NUMBER: &str = "TEST_AGGREGATOR_NUMBER";
const LISTEN: &str = "TEST_AGGREGATOR_LISTEN";
const PARENT: &str = "TEST_AGGREGATOR_PARENT";
const KEY: &str = "TEST_AGGREGATOR_KEY";
/// The process of a rank's aggregator.
const PROCESS: &str = "TEST_AGGREGATOR_PROCESS";
const READY: &str = "<listening on> ";
/// It only ends hangs.
const DEADLINE: Duration = Duration::from_secs(120);

thread_local!(static SO_FAR: Cell<u32> = const { Cell::new(0) });

/// An aggregator that has yet to be started.
#[derive(Clone)]
pub struct Plan {
    wrapper: String,
    key: String,
    variables: Vec<(String, String)>,
    adjust: fn(&mut AggregatorOptions),
}

/// It ends when this is dropped. In a rank it is empty, and does nothing.
#[derive(Default)]
pub struct Aggregator {
    process: Option<Child>,
    address: String,
    directory: PathBuf,
}

impl Plan {
    /// Starts it through a command such as `nsenter`, whose words have spaces between them.
    pub fn under(self, wrapper: &str) -> Self {
        Self { wrapper: wrapper.to_owned(), ..self }
    }

    /// `IP:PORT`, where port 0 is any.
    pub fn listen(self, address: &str) -> Self {
        self.env(LISTEN, address)
    }

    pub fn parent(self, parent: &Aggregator) -> Self {
        self.env(PARENT, &parent.address)
    }

    /// All aggregators have the same key otherwise.
    pub fn key(self, text: &str) -> Self {
        Self { key: text.to_owned(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn options(self, adjust: fn(&mut AggregatorOptions)) -> Self {
        Self { adjust, ..self }
    }

    /// Returns once it listens.
    pub fn start(self) -> Aggregator {
        let number = SO_FAR.replace(SO_FAR.get() + 1).to_string();
        if env::var(NUMBER).is_ok_and(|wanted| wanted == number) {
            self.serve();
        } else if is_rank() {
            return Aggregator::default();
        }
        let name = format!("unisono-{}-{:?}-aggregator{number}", process::id(), thread::current().id());
        let directory = env::temp_dir().join(name.replace(['(', ')'], ""));
        fs::create_dir_all(&directory).unwrap();
        let key =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(directory.join("key"));
        key.unwrap().write_all(self.key.as_bytes()).unwrap();

        let mut command = understudy(&self.wrapper);
        command.envs(self.variables).env(NUMBER, number).env(KEY, directory.join("key"));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(directory.join("log")).unwrap());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once(READY)?.1.to_owned()));
        let aggregator =
            Aggregator { process: Some(process), address: address.unwrap_or_default(), directory };
        assert!(!aggregator.address.is_empty(), "an aggregator did not start");
        aggregator
    }

    /// Until the test's own process closes standard input, also by dying.
    fn serve(&self) -> ! {
        let mut options = AggregatorOptions::default();
        (options.listen, options.parent) = (env::var(LISTEN).unwrap(), env::var(PARENT).ok());
        options.keys = vec![env::var_os(KEY).unwrap().into()];
        (self.adjust)(&mut options);
        let settings = unisono::settings_from_environment().unwrap();
        let aggregator = unisono::Aggregator::open(&options, &settings, |line| report(line)).unwrap();
        println!("{READY}{}", aggregator.address());
        let stop = aggregator.stopper();
        thread::spawn(move || {
            io::stdin().lines().next();
            stop();
        });
        aggregator.serve();
        process::exit(0)
    }
}

impl Aggregator {
    /// On a free port of loopback.
    pub fn plan() -> Plan {
        let key = "the key of the aggregators in Unisono's tests".to_owned();
        Plan { wrapper: String::new(), key, variables: Vec::new(), adjust: |_| {} }.listen("127.0.0.1:0")
    }

    pub fn start() -> Self {
        Self::plan().start()
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn key_file(&self) -> PathBuf {
        self.directory.join("key")
    }

    /// Names it to all ranks of the job.
    pub fn serve(&self, job: Job) -> Job {
        Self::serve_by_node(job, |_| self)
    }

    /// Names to each rank the aggregator of its node.
    pub fn serve_by_node<'a>(job: Job, of: impl Fn(u32) -> &'a Self) -> Job {
        job.env_by_node("UNISONO_AGGREGATOR", |node| of(node).address.clone())
            .env_by_node("UNISONO_AGGREGATOR_KEY", |node| of(node).key_file().display().to_string())
            .env_by_node(PROCESS, |node| of(node).process.as_ref().map_or(0, Child::id).to_string())
    }

    /// Kills this rank's aggregator, if that has no wrapper that forks.
    pub fn kill_mine() {
        let process = env::var(PROCESS).unwrap().parse().ok().filter(|&process| process > 0).unwrap();
        // SAFETY: it takes no pointer. The test's own process has not reaped the child, so the id is still that one's.
        assert_eq!(unsafe { libc::kill(process, libc::SIGKILL) }, 0);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.join("log")).unwrap_or_default()
    }

    /// Waits until its log has those words so many times.
    #[track_caller]
    pub fn await_log(&self, words: &str, times: usize) {
        let start = Instant::now();
        while self.process.is_some() && self.log().matches(words).count() < times {
            assert!(start.elapsed() < DEADLINE, "the aggregator never said {words:?} {times} times");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Aggregator {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Waiting closes its standard input first.
            process.wait().ok();
            eprintln!("--- the aggregator at {}\n{}", self.address, self.log());
            fs::remove_dir_all(&self.directory).ok();
        }
    }
}
