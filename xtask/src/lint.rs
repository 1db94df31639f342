//! The tier of formatters and linters, whose warnings are errors.

use std::thread;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::summary::require;
use crate::tiers::with_sharp;
use crate::{conda, debian};

pub fn install(shell: &Shell) -> Result<()> {
    conda::LINTERS.ensure(shell)?;
    debian::ensure(shell, &["shellcheck"])
}

/// Cargo often waits for one crate, so the other languages are checked meanwhile.
pub fn run(shell: &Shell) -> Result<()> {
    let own_shell = shell.clone();
    let others = thread::spawn(move || other_languages(&own_shell));
    rust(shell).and(others.join().expect("it has said why it panicked"))
}

fn rust(shell: &Shell) -> Result<()> {
    require(shell, "cargo fmt", "run `rustup component add rustfmt`")?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    require(shell, "cargo clippy", "run `rustup component add clippy`")?;
    cmd!(shell, "cargo clippy --workspace --all-targets -- -D warnings").run()?;
    with_sharp(shell, cmd!(shell, "cargo clippy --package unisono-offload --features sharp -- -D warnings"))?;
    Ok(cmd!(shell, "cargo doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?)
}

fn other_languages(shell: &Shell) -> Result<()> {
    install(shell)?;
    let tools = conda::LINTERS.ensure(shell)?.join("bin");
    require(shell, "git", "install it, since it lists the C files")?;
    let listing = cmd!(shell, "git ls-files -z -- *.c *.h *.cu *.cuh").read()?;
    let c_files = listing.split_terminator('\0');
    cmd!(shell, "{tools}/clang-format --style=file --dry-run -Werror {c_files...}").run()?;
    let listing = cmd!(shell, "git grep -lzE '^#!.*[/ ](ba)?sh$'").read()?;
    shell.cmd("shellcheck").args(listing.split_terminator('\0')).run()?;
    let listing = cmd!(shell, "git ls-files -z -- *.py benches/peers/compare").read()?;
    let scripts: &Vec<_> = &listing.split_terminator('\0').collect();
    cmd!(shell, "{tools}/ruff check --no-cache {scripts...}").run()?;
    cmd!(shell, "{tools}/ruff format --no-cache --diff {scripts...}").run()?;
    Ok(cmd!(shell, "{tools}/mypy --strict --cache-dir /dev/null {scripts...}").run()?)
}
