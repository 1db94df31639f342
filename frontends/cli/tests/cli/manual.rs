//! The man pages and the completions.

use std::fs;

use tempfile::TempDir;
use unisono::settings::TABLE;

use crate::support::{Finish, isolated, unisono};

/// The subcommands that `--help` lists.
fn subcommands() -> Vec<String> {
    let help = unisono("--help").succeed().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    names.map(str::to_owned).collect()
}

#[test]
fn each_subcommand_has_a_page_and_the_first_lists_every_setting() {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path().join("man pages/man1");
    unisono("manual").arg(&folder).succeed();
    let page = |name: &str| fs::read_to_string(folder.join(format!("{name}.1"))).unwrap().replace(r"\-", "-");
    let (first, subcommands) = (page("unisono"), subcommands());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1 + subcommands.len());
    for name in subcommands.iter().map(|name| format!("unisono-{name}")) {
        assert!(first.contains(&name) && page(&name).contains(".SH SYNOPSIS"), "{name}");
    }
    assert!(page("unisono-exec").contains("--library"));
    let environment = first.split_once(".SH ENVIRONMENT").unwrap().1;
    assert!(TABLE.iter().all(|setting| environment.contains(setting.name)) && !environment.contains('`'));

    unisono("manual").arg(folder.join("unisono.1")).fail_with("cannot make");
}

#[test]
fn bash_completes_subcommands_options_collectives_and_routes() {
    const COMPLETE: &str = r#"eval "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _unisono unisono "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    let script = unisono("completions BASH").succeed().stdout;
    for (typed, offered) in [
        ("exe", "exec"),
        ("exec --lib", "--library"),
        ("perf allg", "allgather allgatherv"),
        ("explain bro", "broadcast"),
        ("perf --route rin", "ring"),
        ("perf --route two", "two-shot"),
        ("perf --type bf", "bf16"),
    ] {
        let ended =
            isolated("bash").args(["-c", COMPLETE, &script, "unisono"]).args(typed.split(' ')).succeed();
        assert_eq!(ended.stdout.trim_end(), offered, "{typed}");
    }
}

#[test]
fn the_other_shells_get_every_subcommand() {
    for shell in ["zsh", "fish"] {
        let script = unisono("completions").arg(shell).succeed().stdout;
        assert!(subcommands().iter().all(|name| script.contains(name)) && script.contains("double-tree"));
    }
    unisono("completions csh").fail_with("bash");
}
