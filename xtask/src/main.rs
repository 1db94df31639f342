//! Tests and installs Unisono: `cargo xtask test`, `install` and `dist`.

mod binaries;
mod conda;
mod debian;
mod dist;
mod files;
mod gpu_check;
mod install;
mod launchers;
mod lint;
mod networks;
mod options;
mod products;
mod ptx;
mod summary;
mod tiers;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use xshell::Shell;

const USAGE: &str = "\
usage: cargo xtask test [TIER...]       tiers: lint, ptx, rust, mpi, namespaces, rdma, launchers, archive (the default set),
                                        aarch64, sharp, dist, browser
       cargo xtask ptx                  compiles the GPU kernels again
       cargo xtask gpu-check --out DIR  builds one binary that tests and measures a machine's GPUs
       cargo xtask install --prefix DIR [--features sharp] [--profile dev]
       cargo xtask dist [--out DIR] [--features sharp] [--profile dev]    makes a relocatable archive";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    let shell = Shell::new()?;
    // A relative directory means one below the caller's, and the commands run at the workspace's root.
    if let Some(directory) = env::var_os("CARGO_TARGET_DIR") {
        shell.set_var("CARGO_TARGET_DIR", std::path::absolute(directory)?);
    }
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match arguments {
        [.., "-h" | "--help"] | ["help"] => println!("{USAGE}"),
        ["test", names @ ..] => summary::run(&shell, &tiers::select(names)?)?,
        ["ptx"] => ptx::regenerate(&shell)?,
        ["gpu-check", "--out", directory] => gpu_check::build(&shell, directory)?,
        ["install", options @ ..] => install::run(&shell, options)?,
        ["dist", options @ ..] => dist::run(&shell, options)?,
        _ => bail!("cannot understand the arguments\n{USAGE}"),
    }
    Ok(())
}
