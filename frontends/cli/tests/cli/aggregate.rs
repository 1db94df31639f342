//! `unisono aggregate`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Ended, Finish, on_nodes, unisono};

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn key_file(name: &str, text: impl AsRef<[u8]>, mode: u32) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("aggregate-{name}.key"));
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    path
}

/// It is killed if its test fails.
struct Server(Option<Child>, String);

impl Server {
    fn start(keys: &[&Path]) -> Self {
        let mut command = unisono("aggregate --listen 127.0.0.1:0 --key");
        let mut child = command.args(keys).env("UNISONO_TRANSPORTS", "tcp").spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(Some(child), line.strip_prefix("listening on ").unwrap().to_owned())
    }

    fn stop(mut self, signal: Signal) -> Ended {
        let child = self.0.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let ended = Ended::from(child.wait_with_output().unwrap());
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        ended
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.take().map(|mut child| child.kill().and_then(|()| child.wait()));
    }
}

#[test]
fn it_serves_a_job_whose_key_was_saved_another_way_and_ends_on_a_signal() {
    let other = key_file("other", KEY.to_uppercase(), 0o600);
    let server = Server::start(&[&other, &key_file("plain", format!("{KEY}\n"), 0o600)]);
    let utf16: Vec<u8> = format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let nodes = [key_file("utf8", format!("\u{feff}{KEY}\r\n"), 0o600), key_file("utf16", utf16, 0o600)]
        .map(|key| format!("UNISONO_NODE=n$$ UNISONO_AGGREGATOR_KEY='{}'", key.display()));
    let mut job = on_nodes(&[&nodes[0], &nodes[1]], "perf allreduce --time 0 --sizes 64k --route aggregate");
    assert_eq!(job.env("UNISONO_AGGREGATOR", &server.1).rows()[0]["route"], "aggregate");
    let log = server.stop(Signal::TERM).stderr;
    assert!(log.contains("session 1 opened") && log.contains("with key 2: fan-in 2 by UDP"), "{log}");
}

#[test]
fn a_key_that_others_may_read_gets_a_warning() {
    let log = Server::start(&[&key_file("open", KEY, 0o644)]).stop(Signal::INT).stderr;
    assert!(log.contains("warning: every user may read the key") && log.contains("chmod o-r"), "{log}");
}

#[test]
fn it_does_not_start_without_a_good_key_and_address() {
    let with_key = |words: &str, key: &Path| {
        let mut command = unisono(&format!("aggregate {words} --key"));
        command.arg(key);
        command
    };
    let (anywhere, good) = ("--listen 127.0.0.1:0", key_file("good", KEY, 0o600));
    unisono("aggregate").fail_with("--key");
    with_key(anywhere, &good.with_extension("absent")).fail_with("cannot read the key");
    with_key(anywhere, &key_file("short", "secret\n", 0o600)).fail_with("it has 6 characters, and needs 32");
    with_key(anywhere, &key_file("long", KEY.repeat(200), 0o600)).fail_with("more than 4096 bytes");
    with_key(anywhere, &good).arg(&good).fail_with("hold the same key");
    with_key("--listen 127.0.0.1:port", &good).fail_with("is not a known HOST or HOST:PORT");
    let big_endian: Vec<u8> = format!("\u{feff}{KEY}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    with_key(anywhere, &good).arg(key_file("big-endian", big_endian, 0o600)).fail_with("hold the same key");
    with_key(&format!("{anywhere} --parent 127.0.0.1:0"), &good).fail_with("nobody listens on port 0");
    with_key(&format!("{anywhere} --memory 16"), &good).fail_with("--memory leaves room for no session");
    with_key(&format!("{anywhere} --memory 8M"), &good).fail_with("--memory-per-job leaves room for no");
    let server = Server::start(&[&good]);
    with_key(&format!("--listen {}", server.1), &good).fail_with("cannot listen for UDP");
}
