use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use unisono::profile::Profile;

use crate::explain::routes_taken;
use crate::support::{Finish, on_nodes, perf, squeezed, unisono};

/// Few cells, and time enough for them on a busy machine. Their samples are so short that it ends long before.
const QUICKLY: &str = "--largest 8 --time 10min --sample 50us";

/// A user's configuration folder.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn holding(text: &str) -> Self {
        let home = Self::new();
        fs::create_dir(home.file().parent().unwrap()).unwrap();
        fs::write(home.file(), text).unwrap();
        home
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("unisono/profile")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.file()).unwrap()
    }

    fn of(&self, mut command: Command) -> Command {
        command.env("XDG_CONFIG_HOME", self.0.path()).env_remove("UNISONO_PROFILE");
        command
    }
}

/// A section for each crowding, since the tests run on any number of cores.
fn for_ranks(ranks: u32, lines: &str) -> String {
    format!("[ranks {ranks}]\n{lines}\n[ranks {ranks}, crowded]\n{lines}\n")
}

fn files_beside(file: &Path) -> usize {
    fs::read_dir(file.parent().unwrap()).unwrap().count() - 1
}

#[test]
fn it_writes_a_profile_of_this_machine_which_later_jobs_load_with_their_edits() {
    let home = Home::new();
    let text = home.of(unisono(&format!("tune barrier allreduce -n 4 {QUICKLY}"))).succeed().stdout;
    assert!(text.starts_with("[ranks 4") && text.contains("\n[ranks 2"), "{text}");
    assert!(
        text.matches("2 of 2 cells measured").count() == 2 && text.contains("Later jobs load it"),
        "{text}"
    );
    assert!(home.text().contains("\nprocessor = "));
    Profile::read(&home.file()).unwrap().check_hardware().unwrap();

    fs::write(home.file(), home.text() + &for_ranks(2, "allreduce ..1k knomial:3")).unwrap();
    assert_eq!(home.of(perf("--sizes 8")).rows()[0]["route"], "knomial:3");
    assert_eq!(home.of(perf("--sizes 8")).env("UNISONO_PROFILE", "none").rows()[0]["route"], "direct");
}

#[test]
fn it_tries_the_parameters_and_replaces_only_what_it_has_measured_again() {
    let lines = "fragment = 4k # measured 9.99x\nuncached_min = 2M # measured 8.88x\n\
                 allreduce 8k..1M ring # measured 7.77x\nalltoallv pairwise # measured 6.66x";
    let home = Home::holding(&format!("format = 1\n{}", for_ranks(2, lines)));
    let ended =
        home.of(unisono("tune -n 2 --largest 16k --time 10min --sample 0 --buffers reused")).succeed();
    assert!(ended.stderr.contains("measuring the parameters"), "{ended:?}");
    assert!(ended.stdout.contains("alltoallv is left as it was"), "{ended:?}");
    let text = squeezed(&home.text()).join("\n");
    let marks = ["9.99x", "8.88x", "allreduce 32KiB..1MiB ring # measured 7.77x", "6.66x"];
    assert_eq!(marks.map(|mark| text.matches(mark).count()), [1, 2, 1, 2], "{text}");
}

#[test]
fn tuning_again_keeps_other_teams_and_what_people_wrote() {
    let lines =
        "barrier knomial:3 # measured 9.99x\nallreduce halving # measured 8.88x\nfanin knomial:5 # mine";
    let old = format!("format = 1\n{}{}", for_ranks(2, lines), for_ranks(7, lines));
    let home = Home::holding(&old);
    home.of(unisono(&format!("tune barrier fanin -n 2 {QUICKLY}"))).succeed();
    assert_eq!(["9.99x", "8.88x", "# mine"].map(|mark| home.text().matches(mark).count()), [3, 4, 4]);
    assert_eq!(fs::read_to_string(home.file().with_extension("old")).unwrap(), old);
}

#[test]
fn a_damaged_or_foreign_profile_is_reported_and_left_alone() {
    for (old, cause) in [
        ("format = 1\nallreduce 3k.. ring\n", "unisono/profile, line 2: routes change only at powers of two"),
        ("format = 1\nprocessor = Z80\n", "was measured on \"Z80\""),
        ("format = 2\n", "a later Unisono"),
    ] {
        let home = Home::holding(old);
        home.of(unisono("tune -n 2")).fail_with(cause);
        assert_eq!((home.text().as_str(), files_beside(&home.file())), (old, 0));
    }
    unisono("tune -n 2 --output /no/such/folder/profile").fail_with("cannot write");
    unisono("tune -n 1").fail_with("at least 2");
}

#[test]
fn buffers_that_exceed_the_memory_are_refused_before_anything_is_measured() {
    let (home, words) = (Home::new(), "tune allreduce --largest 4096G");
    home.of(unisono(&format!("{words} -n 2"))).fail_with("is available; lower --largest");
    let ended = home.of(on_nodes(&["UNISONO_NODE=a", "UNISONO_NODE=b"], words)).end();
    assert!(ended.code == Some(1) && ended.stderr.matches("lower --largest").count() == 1, "{ended:?}");
}

#[test]
fn interrupted_or_out_of_time_it_leaves_the_old_profile_whole() {
    let old = format!("format = 1\n{}", for_ranks(2, "barrier knomial:3 # measured 9.99x"));
    let home = Home::holding(&old);
    let mut tune = home.of(unisono("tune -n 2")).spawn().unwrap();
    let mut notes = BufReader::new(tune.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().contains("measuring"));
    kill_process(Pid::from_child(&tune), Signal::INT).unwrap();
    assert!(!tune.wait().unwrap().success());

    let ended = home.of(unisono("tune -n 2 --time 0")).end();
    assert!(ended.code == Some(1) && ended.stderr.contains("raise --time"), "{ended:?}");
    assert_eq!((home.text(), files_beside(&home.file())), (old, 0));
}

#[test]
fn under_a_launcher_it_tunes_across_nodes_whose_homes_differ() {
    let home = Home::new();
    let preludes = ["UNISONO_NODE=a", "UNISONO_NODE=b XDG_CONFIG_HOME=/no/such/folder"];
    let text = home.of(on_nodes(&preludes, &format!("tune allreduce {QUICKLY}"))).succeed().stdout;
    assert!(text.starts_with("[ranks 2, nodes 2, tcp") && text.contains("1 of 1 cell measured"), "{text}");
    assert!(home.file().exists());
}

#[test]
fn a_check_gives_shares_for_the_routes_that_a_job_takes_and_writes_nothing() {
    let home = Home::holding("format = 1\nallreduce ring\n");
    let text = home.of(unisono(&format!("tune --check allreduce bcast -n 2 {QUICKLY}"))).succeed().stdout;
    for words in ["with profile", "2 of 2 cells measured", "within  5% of the best", "within 15% of the best"]
    {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(files_beside(&home.file()), 0);
}

#[test]
fn explain_shows_the_profiles_part() {
    let home = Home::holding("format = 1\n[ranks 2]\nfragment = 8k\nallreduce 16..64 ring\n");
    let explain =
        |words: &str| home.of(unisono(&format!("explain allreduce -n 2 --cores 2 --sizes 8:32 {words}")));
    let text = explain("").succeed().stdout;
    assert_eq!(routes_taken(&text), ["8 B direct direct direct", "16 B to 32 B ring (line 4) direct direct"]);
    assert!(text.contains("without the profile") && text.contains("fragment = 8KiB"), "{text}");
    assert!(text.contains("the route symmetric"), "{text}");
    let text = explain("--non-commutative").succeed().stdout;
    assert!(text.contains("Line 4 names ring, which declines"), "{text}");

    fs::write(home.file(), "format = 1\ncpus = 99999\nallreduce ring\n").unwrap();
    let ended = explain("").succeed();
    assert!(ended.stderr.contains("it is ignored") && !ended.stdout.contains("(line"), "{ended:?}");
}
