//! Static variables, in programs that are linked, loaded and started in different ways.

use std::path::{Path, PathBuf};

use testkit::launchers::launcher;
use testkit::transcript::Transcript;
use unisono::settings::JOB_VARIABLE;

use crate::job::Network;
use crate::toolchain::{LAUNCHER, PREFIX, PROGRAMS, compiler, link, program};

fn variant(name: &str, flags: &[&str]) -> PathBuf {
    link(compiler("cc").arg(Path::new(PROGRAMS).join("statics.c")).args(flags), &format!("statics-{name}"))
}

fn run(binary: &Path, scenario: &str) -> Transcript {
    Transcript::of(Network::SHM.launcher(2).arg(binary).arg(scenario))
}

/// `script` ends by starting the program that is its `$0`.
fn run_by_shell(pes: usize, script: &str, scenario: &str) -> Transcript {
    Transcript::of(
        Network::SHM.launcher(pes).args(["sh", "-c", script]).arg(program("statics")).arg(scenario),
    )
}

#[test]
fn pes_share_them_and_forked_children_get_copies() {
    for scenario in ["plain", "threaded", "idle", "child", "closing", "signals"] {
        run(&program("statics"), scenario).assert_succeeded();
    }
    run_by_shell(2, r#"exec "$0" "$@" <&- >&-"#, "plain").assert_succeeded();
}

#[test]
fn they_may_lie_at_fixed_addresses_in_several_segments() {
    run(&variant("fixed", &["-no-pie", "-Wl,--section-start=.apart=0x40000000"]), "plain").assert_succeeded();
}

#[test]
fn a_node_may_have_more_pes_than_a_process_has_descriptors() {
    let mut command = launcher(PREFIX.join(LAUNCHER).to_str().unwrap(), "run -n 24 --bind none");
    command.args(["--", "sh", "-c", r#"ulimit -n 24; exec "$0" plain"#]).arg(program("statics"));
    Transcript::of(&mut command).assert_succeeded();
}

#[test]
fn a_library_that_is_loaded_late_moves_them_only_if_no_other_thread_runs() {
    let late = variant("late", &["-DLOADS_LATE", "-Wl,--as-needed"]);
    run(&late, "plain").assert_succeeded();
    run(&late, "threaded").assert_stopped_by(&["shmem_long_g: the argument source: ", "has other threads"]);
}

#[test]
fn the_file_size_limit_is_named_when_they_are_used() {
    let job = run_by_shell(2, r#"ulimit -f 200000; SHMEM_SYMMETRIC_SIZE=1m exec "$0" "$@""#, "plain");
    job.assert_stopped_by(&["shmem_long_g: the argument source: ", "static variables", "ulimit -f"]);
}

#[test]
fn they_are_symmetric_only_among_pes_that_run_the_same_executable() {
    let other = variant("other", &["-DOTHER"]);
    let script =
        format!(r#"case ${JOB_VARIABLE} in 0,*) exec "{}" "$@";; esac; exec "$0" "$@""#, other.display());
    run_by_shell(3, &script, "mixed")
        .assert_stopped_by(&["PE 0: shmem_long_p: ", "rank 1 runs another executable"]);
}
