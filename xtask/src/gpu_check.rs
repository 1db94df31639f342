//! Builds the one binary that tests and measures a machine's GPUs without cargo.

use anyhow::{Context, Result};
use xshell::Shell;

use crate::{binaries, files};

pub fn build(shell: &Shell, directory: &str) -> Result<()> {
    let directory = std::path::absolute(directory).context("--out needs a directory")?;
    // A directory that cannot be made should fail before the long build.
    shell.create_dir(&directory)?;
    let built = binaries::build(shell, "release", &["gpu".into()])?;
    let binary = directory.join("unisono-gpu-check");
    files::copy(&built[0], &binary)?;
    println!("Copy {} to a machine with a GPU, and run it with no arguments.", binary.display());
    Ok(())
}
