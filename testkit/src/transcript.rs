//! What a job of C programs wrote, and what its statistics say that Unisono ran.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

/// Calls by collective, summed over ranks and routes.
pub type Calls = BTreeMap<String, u64>;

/// A job that has ended.
pub struct Transcript {
    /// None if a signal ended the launcher.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Transcript {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn ran(&self) -> Calls {
        self.statistics("collective=")
    }

    #[track_caller]
    pub fn declined(&self) -> Calls {
        self.statistics("declined=")
    }

    /// The job must have succeeded.
    #[track_caller]
    fn statistics(&self, key: &str) -> Calls {
        calls(&self.assert_succeeded().stderr, key)
    }

    #[track_caller]
    pub fn assert_succeeded(&self) -> &Self {
        assert!(self.status == Some(0), "status {:?}: {}{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts that Unisono ran just the calls that the program counted.
    #[track_caller]
    pub fn assert_ran_its_tally(&self) -> &Self {
        assert_eq!(self.ran(), self.tally());
        self
    }

    /// For programs whose library makes calls of its own.
    #[track_caller]
    pub fn assert_ran_at_least_its_tally(&self) -> &Self {
        self.assert_tally_within(self.ran())
    }

    /// Asserts that the job succeeded, though Unisono left the calls that it counted to MPI.
    #[track_caller]
    pub fn assert_declined_at_least_its_tally(&self) -> &Self {
        self.assert_tally_within(self.declined())
    }

    #[track_caller]
    fn assert_tally_within(&self, found: Calls) -> &Self {
        for (collective, calls) in self.tally() {
            assert!(found.get(&collective) >= Some(&calls), "{calls} of {collective} are not in {found:?}");
        }
        self
    }

    /// The calls that the program counted.
    #[track_caller]
    pub fn tally(&self) -> Calls {
        let tally = calls(&self.stderr, "counted=");
        assert!(!tally.is_empty(), "the program counted no call: {}", self.stderr);
        tally
    }

    /// The routes that one collective took.
    pub fn routes(&self, collective: &str) -> BTreeSet<&str> {
        let key = format!(" collective={collective} route=");
        self.stderr.lines().filter_map(|line| line.split_once(&key)?.1.split(' ').next()).collect()
    }

    pub fn calls_on(&self, collective: &str, route: &str) -> u64 {
        self.total(&format!(" collective={collective} route={route} "), "calls=")
    }

    pub fn bytes_over(&self, transport: &str) -> u64 {
        self.total(&format!(" transport={transport} "), "bytes=")
    }

    pub fn messages_by(&self, transport: &str, mechanism: &str) -> u64 {
        self.total(&format!(" transport={transport} mechanism={mechanism} "), "messages=")
    }

    /// The sum of a field over the lines that hold `piece`.
    fn total(&self, piece: &str, key: &str) -> u64 {
        let lines = self.stderr.lines().filter(|line| line.contains(piece));
        lines.filter_map(|line| field(line, key)).map(|number| number.parse::<u64>().unwrap()).sum()
    }

    /// Asserts that one of Unisono's lines holds all these pieces.
    #[track_caller]
    pub fn assert_said(&self, pieces: &[&str]) -> &Self {
        let mut lines = self.stderr.lines().filter(|line| line.starts_with("unisono: "));
        assert!(
            lines.any(|line| pieces.iter().all(|piece| line.contains(piece))),
            "no {pieces:?} in: {}",
            self.stderr
        );
        self
    }

    /// Asserts that the job's summary has the counters of all its ranks.
    #[track_caller]
    pub fn assert_summed_up(&self, ranks: impl std::fmt::Display) -> &Self {
        assert!(!self.stderr.contains("no counters came"), "{}", self.stderr);
        self.assert_said(&[&format!("summary: {ranks} ranks on ")])
    }

    /// Asserts that the statistics show these transports, and no other.
    #[track_caller]
    pub fn assert_used_only(&self, transports: &[&str]) -> &Self {
        let named = self.stderr.split_whitespace().filter_map(|word| word.strip_prefix("transport="));
        // That one is the layer above all networks.
        let used: BTreeSet<_> = named.filter(|&name| name != "net").collect();
        assert_eq!(used, transports.iter().copied().collect());
        self
    }

    /// Asserts that Unisono ended the job with these words, before the wrong call had returned on any rank.
    #[track_caller]
    pub fn assert_stopped_by(&self, pieces: &[&str]) {
        self.assert_said(&[pieces, &["ending the job"]].concat());
        assert!(self.status != Some(0) && !self.stdout.contains("the call returned"), "{}", self.stdout);
    }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(key))
}

/// Adds up the `calls=` of the lines that have this key, by its value.
pub fn calls(text: &str, key: &str) -> Calls {
    let mut calls = Calls::new();
    for line in text.lines() {
        if let Some((collective, count)) = field(line, key).zip(field(line, "calls=")) {
            *calls.entry(collective.to_owned()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    calls
}
