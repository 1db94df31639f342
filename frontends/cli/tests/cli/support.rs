//! Starts the binary, and reads what it prints.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use unisono::settings::JOB_VARIABLE;

pub const BINARY: &str = env!("CARGO_BIN_EXE_unisono");

/// The binary with these words as arguments.
pub fn unisono(words: &str) -> Command {
    let mut command = isolated(BINARY);
    command.args(words.split_whitespace());
    command
}

/// A program without the settings of whoever runs the tests.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    testkit::clear_settings(&mut command);
    command
}

/// The binary as ranks on loopback, each after a line of shell such as `UNISONO_NODE=a`.
pub fn on_nodes(preludes: &[&str], words: &str) -> Command {
    let cases: String = (0..).zip(preludes).map(|(rank, line)| format!("{rank},*) {line};; ")).collect();
    let script = format!(r#"set -a; case ${JOB_VARIABLE} in {cases} esac; exec "$0" {words} "$@""#);
    let mut command = unisono(&format!("run -n {} --bind none -- sh -c", preludes.len()));
    command.args([&script, BINARY]).env("UNISONO_TRANSPORTS", "shm,tcp,cuda");
    command
}

/// `unisono perf`, taking as few samples as it can.
pub fn perf(words: &str) -> Command {
    unisono(&format!("perf --time 0 {words}"))
}

/// A file that an earlier version wrote.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Ended {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

pub trait Finish {
    fn end(&mut self) -> Ended;

    #[track_caller]
    fn succeed(&mut self) -> Ended {
        let ended = self.end();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        ended
    }

    /// Asserts that it fails with one line, which holds these words.
    #[track_caller]
    fn fail_with(&mut self, words: &str) {
        let Ended { code, stdout, stderr } = self.end();
        assert!(matches!(code, Some(1 | 2)) && stdout.is_empty(), "{code:?}: {stdout}{stderr}");
        assert!(stderr.lines().count() == 1 && stderr.contains(words), "expected {words:?} in: {stderr}");
    }

    #[track_caller]
    fn json(&mut self) -> Value;

    /// The results of `unisono perf`.
    #[track_caller]
    fn rows(&mut self) -> Vec<Value> {
        self.json()["results"].as_array().unwrap().clone()
    }
}

impl Finish for Command {
    fn end(&mut self) -> Ended {
        self.output().unwrap().into()
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.args(["--format", "json"]).succeed().stdout).unwrap()
    }
}

/// The lines of a table, each with single spaces between its words.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
