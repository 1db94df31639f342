//! What is kept of a sweep, whatever happens to it.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::tempdir;

use crate::support::{Ended, Finish, on_nodes, perf, unisono};

/// It would take minutes.
pub const LONG_SWEEP: &str = "perf --sizes 8:1k --time 20ms --repeat 1000";

/// Starts a sweep that saves to `path`, and returns once something is there. It must be whole whenever it is read.
pub fn start_saving(command: &mut Command, path: &Path) -> Child {
    let mut job = command.arg("--output").arg(path).process_group(0).spawn().unwrap();
    while !path.exists() {
        assert!(job.try_wait().unwrap().is_none(), "{:?}", job.wait_with_output());
        thread::sleep(Duration::from_millis(5));
    }
    assert_incomplete(&fs::read_to_string(path).unwrap());
    job
}

/// Returns the number of results.
#[track_caller]
pub fn assert_incomplete(json: &str) -> usize {
    let document: Value = serde_json::from_str(json).unwrap();
    assert!(document["complete"] == false && document["planned"] == 8000, "{document}");
    assert_eq!(document["results"][0]["bytes"], 8);
    document["results"].as_array().unwrap().len()
}

#[test]
fn an_interrupted_sweep_prints_and_saves_what_it_has_measured() {
    // The first is how `timeout` and batch systems do it, and the second how `kill` does.
    for (signal, kill) in [(Signal::INT, kill_process_group as fn(_, _) -> _), (Signal::TERM, kill_process)] {
        let folder = tempdir().unwrap();
        let [json, page] = ["kept.json", "kept.html"].map(|name| folder.path().join(name));
        let job = start_saving(unisono(LONG_SWEEP).args(["--format", "json", "-o"]).arg(&page), &json);
        kill(Pid::from_child(&job), signal).unwrap();
        let Ended { code, stdout, stderr } = job.wait_with_output().unwrap().into();

        assert_eq!(code, Some(128 + signal.as_raw()), "{stderr}");
        assert_eq!(fs::read_to_string(&json).unwrap(), stdout);
        let words = format!("is incomplete, with {} of 8000 results", assert_incomplete(&stdout));
        assert!(stderr.contains(&words) && fs::read_to_string(&page).unwrap().contains(&words), "{stderr}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "no draft is left");
    }
}

#[test]
fn a_killed_sweep_leaves_whole_files_that_say_that_they_are_incomplete() {
    let folder = tempdir().unwrap();
    let [json, csv, printed] = ["kept.json", "kept.csv", "printed.csv"].map(|name| folder.path().join(name));
    let mut job = start_saving(unisono(LONG_SWEEP).args(["--format", "csv", "-o"]).arg(&csv), &json);
    let mut first = vec![0];
    job.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    kill_process_group(Pid::from_child(&job), Signal::KILL).unwrap();
    fs::write(&printed, [first, job.wait_with_output().unwrap().stdout].concat()).unwrap();

    assert_incomplete(&fs::read_to_string(&json).unwrap());
    let notes = &unisono("compare").args([csv, printed]).json()["notes"];
    assert!((0..2).all(|file| notes[file].as_str().unwrap().contains("is incomplete")), "{notes}");
}

#[test]
fn a_failure_keeps_what_came_before_it_and_no_result_replaces_no_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("kept.json");
    fs::write(&path, "earlier").unwrap();
    // Rank 1 cannot allocate the large size.
    let fail = |sizes: &str| {
        let mut job =
            on_nodes(&[":", "ulimit -d 200000"], &format!("perf --time 0 --sizes {sizes} --output"));
        let ended = job.arg(&path).end();
        assert!(ended.code == Some(1) && ended.stderr.contains("cannot allocate"), "{ended:?}");
        fs::read_to_string(&path).unwrap()
    };
    assert_eq!(fail("256M"), "earlier");
    let document: Value = serde_json::from_str(&fail("8,256M")).unwrap();
    assert!(document["complete"] == false && document["results"][0]["bytes"] == 8, "{document}");
}

#[test]
fn a_finished_sweep_is_saved_with_its_hardware_its_command_and_its_noise() {
    let folder = tempdir().unwrap();
    let [target, link] = ["target", "my link.JSON"].map(|name| folder.path().join(name));
    fs::write(&target, "earlier").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    let document = perf("--sizes 8,64 --output").arg(&link).json();
    assert_eq!(document, serde_json::from_str::<Value>(&fs::read_to_string(&target).unwrap()).unwrap());

    let command = format!("unisono perf --time 0 --sizes 8,64 --output '{}' --format json", link.display());
    assert!(document["complete"] == true && document["command"] == command, "{document}");
    assert_eq!(document["kernel"], fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim());
    assert!(document["results"][1]["noise_percent"].is_f64() && document["host_memory_bytes"].is_u64());
}
