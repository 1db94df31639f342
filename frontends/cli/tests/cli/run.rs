use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{BINARY, Ended, Finish, unisono};

/// Runs a shell script as each rank, with its number in `$rank`.
fn script(options: &str, body: &str) -> Command {
    let mut command = unisono(&format!("run {options} -- sh -c"));
    command.arg(format!("rank=${{UNISONO_JOB%%,*}}; {body}"));
    command
}

/// A job whose ranks are running. Its output closes, and so [`Job::end`] returns, only when all have ended.
struct Job {
    launcher: Child,
    ranks: BTreeMap<u32, Pid>,
}

impl Job {
    /// Starts three ranks, each of which runs `setup`, tells its pid, and runs `body`.
    fn start(setup: &str, body: &str) -> Self {
        let mut launcher = script("-n 3", &format!("{setup}\necho $rank $$; {body}")).spawn().unwrap();
        let parse = |line: io::Result<String>| {
            let line = line.unwrap();
            let (rank, pid) = line.split_once(' ').unwrap();
            (rank.parse().unwrap(), Pid::from_raw(pid.parse().unwrap()).unwrap())
        };
        let ranks = BufReader::new(launcher.stdout.as_mut().unwrap()).lines().take(3).map(parse).collect();
        Self { launcher, ranks }
    }

    fn end(self) -> Ended {
        self.launcher.wait_with_output().unwrap().into()
    }
}

/// Outlasts any test that works, and then shows that the rank was left running.
const LINGER: &str = "for _ in $(seq 300); do sleep 0.1; done; echo survived";

#[test]
fn the_status_is_that_of_the_first_failure() {
    let Job { launcher, ranks } = Job::start("", "[ $rank = 1 ] && exit 7; sleep 1; exit 9");
    let ended = Ended::from(launcher.wait_with_output().unwrap());
    assert_eq!(ended.code, Some(7));
    assert!(ended.stderr.contains(&format!("rank 1 (pid {}) exited with status 7", ranks[&1])), "{ended:?}");
}

#[test]
fn a_program_that_cannot_start_gets_the_status_of_a_shell() {
    let ended = unisono("run -n 2 -- ./no-such-program").end();
    assert!(ended.code == Some(127) && ended.stderr.contains("no-such-program"), "{ended:?}");
    assert_eq!(unisono("run -n 2 -- /").end().code, Some(126));
}

#[test]
fn after_a_rank_is_killed_the_rest_are_ended() {
    let job = Job::start("", LINGER);
    kill_process(job.ranks[&2], Signal::KILL).unwrap();
    let Ended { code, stdout, stderr } = job.end();
    assert_eq!((code, stdout.as_str()), (Some(128 + 9), ""));
    assert!(
        stderr.contains("rank 2 (") && stderr.contains("SIGKILL") && stderr.contains("ending the 2 ranks")
    );
}

#[test]
fn the_peers_of_a_killed_rank_get_to_name_it() {
    // Rank 0 prints a row once the job is under way, and the next size is the one that is interrupted.
    let mut job = Job::start("", &format!("sleep 0.2; exec '{BINARY}' perf --time 1s --format csv"));
    BufReader::new(job.launcher.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(job.ranks[&1], Signal::KILL).unwrap();
    let Ended { code, stderr, .. } = job.end();
    assert_eq!(code, Some(128 + 9), "{stderr}");
    assert_eq!(stderr.lines().filter(|line| line.contains("rank 1")).count(), 3, "{stderr}");
}

#[test]
fn interrupts_are_passed_on() {
    let job = Job::start("trap 'echo terminated; exit 0' TERM", LINGER);
    kill_process(Pid::from_child(&job.launcher), Signal::TERM).unwrap();
    assert_eq!(job.end().stdout, "terminated\n".repeat(3));

    let job = Job::start("", "exec sleep 30");
    kill_process(Pid::from_child(&job.launcher), Signal::INT).unwrap();
    assert_eq!(job.end().code, Some(128 + 2));
}

#[test]
fn ranks_die_with_their_launcher() {
    let mut job = Job::start("", LINGER);
    job.launcher.kill().unwrap();
    assert_eq!(job.end().stdout, "");
}

#[test]
fn only_rank_zero_reads_the_input() {
    let (input, mut writer) = io::pipe().unwrap();
    writer.write_all(b"a\nb\nc\n").unwrap();
    drop(writer);
    let stdout = script("-n 3", "read line; echo $rank$line").stdin(input).succeed().stdout;
    assert_eq!(stdout.lines().collect::<BTreeSet<_>>(), ["0a", "1", "2"].into());
}

#[test]
fn ranks_are_bound_only_when_each_can_have_a_core() {
    const FIELD: &str = "Cpus_allowed_list";
    let masks = |options: &str| -> BTreeSet<String> {
        let stdout = script(options, &format!("grep {FIELD} /proc/self/status")).succeed().stdout;
        stdout.lines().map(str::to_owned).collect()
    };
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let ours: BTreeSet<String> =
        status.lines().filter(|line| line.starts_with(FIELD)).map(str::to_owned).collect();
    let cores = std::thread::available_parallelism().unwrap().get();
    let is_one_core = |mask: &String| !mask.contains([',', '-']);

    let bound = masks(&format!("-n {cores}"));
    assert!(bound.len() == cores && bound.iter().all(is_one_core), "{bound:?}");
    assert!(masks(&format!("-n {} --bind core", cores + 1)).iter().all(is_one_core));
    assert_eq!(masks(&format!("-n {}", cores + 1)), ours);
    assert_eq!(masks("-n 1 --bind none"), ours);
}

#[test]
fn a_low_limit_on_descriptors_is_raised() {
    let launch = |limit: &str| {
        Command::new("sh")
            .args(["-c", &format!("ulimit {limit} 32; exec '{BINARY}' run -n 40 -- true")])
            .end()
    };
    assert_eq!(launch("-Sn").code, Some(0));
    assert!(launch("-n").stderr.contains("ulimit -Hn"));
}

#[test]
fn the_runtimes_examples_run() {
    // With the whole workspace's features, so that `cargo test --workspace` has built them already.
    let arguments = "build --workspace --example pi --example grid --message-format json";
    let messages = Command::new(env!("CARGO")).args(arguments.split(' ')).succeed().stdout;
    let messages: Vec<Value> = messages.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (example, ranks, expected) in
        [("pi", 4, "pi is about 3.141592654, say 4 ranks\n"), ("grid", 6, "the grid has 6 ranks\n")]
    {
        let built = messages.iter().find(|message| message["target"]["name"] == example).unwrap();
        let program = built["executable"].as_str().unwrap();
        assert_eq!(unisono(&format!("run -n {ranks} --")).arg(program).succeed().stdout, expected);
    }
}
