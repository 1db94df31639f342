//! The tiers that unpack an archive elsewhere, and use it as its users would.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use super::{DOCUMENTS_FOLDER, PROFILE, build, local_folders, name, pack};
use crate::install::COMMAND;
use crate::products::DEV;
use crate::{conda, debian};

const MPI_PROGRAM: &str = include_str!("sum.c");

pub fn install(shell: &Shell) -> Result<()> {
    conda::MPI.ensure(shell)?;
    debian::ensure(shell, &["pkg-config", "groff-base"])
}

/// The tier `archive`, on the build that the tests have made.
pub fn dev_archive(shell: &Shell) -> Result<()> {
    let (scratch, products) = (shell.create_temp_dir()?, build(shell, DEV, None)?);
    let archive = pack(shell, &products, &scratch.path().join("first"))?;
    try_out(shell, &unpack(shell, &archive)?)?;
    require_equal(&archive, &pack(shell, &products, &scratch.path().join("second"))?)
}

/// The tier `dist`: the archive that is published, and `cargo install`. Git gives them only what is committed.
pub fn release(shell: &Shell) -> Result<()> {
    let (scratch, source) = (shell.create_temp_dir()?, shell.current_dir().canonicalize()?);
    let archive = pack(shell, &build(shell, PROFILE, None)?, scratch.path())?;
    let prefix = unpack(shell, &archive)?;
    for (folder, _) in local_folders(shell)? {
        let naming = cmd!(shell, "grep -rlF -e {folder}/ {prefix}").ignore_status().read()?;
        ensure!(naming.is_empty(), "these files name {}:\n{naming}", folder.display());
    }
    try_out(shell, &prefix)?;

    let root = scratch.path().join("cargo root");
    cmd!(shell, "cargo install --locked --git file://{source} --root {root} unisono-cli").run()?;
    runs_perf(shell, &root.join(COMMAND))?;

    if shell.var_os("TEST_THOROUGHLY").is_some() {
        let (clone, out) = (scratch.path().join("clone"), scratch.path().join("again"));
        cmd!(shell, "git clone --quiet {source} {clone}").run()?;
        let _in_clone = shell.push_dir(clone);
        cmd!(shell, "cargo xtask dist --out {out}").env_remove("CARGO_TARGET_DIR").run()?;
        require_equal(&archive, &out.join(archive.strip_prefix(scratch.path())?))?;
    }
    Ok(())
}

/// Returns the prefix, whose path has a space.
fn unpack(shell: &Shell, archive: &Path) -> Result<PathBuf> {
    let _beside_it = shell.push_dir(archive.with_file_name(""));
    cmd!(shell, "sha256sum --check {archive}.sha256").run()?;
    let folder = shell.create_dir("some where")?;
    cmd!(shell, "tar --extract --file {archive} --directory {folder}").run()?;
    Ok(folder.join(name()))
}

fn try_out(shell: &Shell, prefix: &Path) -> Result<()> {
    install(shell)?;
    let (mpi, scratch, unisono) = (conda::MPI.ensure(shell)?, shell.create_temp_dir()?, prefix.join(COMMAND));
    let _in_scratch = shell.push_dir(scratch.path());
    // Cargo has put the build tree there.
    let _no_libraries = shell.push_env("LD_LIBRARY_PATH", "");
    let _temporary = shell.push_env("TMPDIR", scratch.path());
    runs_perf(shell, &unisono)?;

    shell.write_file("sum.c", MPI_PROGRAM)?;
    cmd!(shell, "{mpi}/bin/mpicc sum.c -o sum").env("OMPI_CC", "cc").run()?;
    let options =
        "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm".split(' ');
    let job = cmd!(shell, "timeout 120 {mpi}/bin/mpirun {options...} -n 2 {unisono} exec ./sum");
    require_output(job.env("UNISONO_STATS", "on"), &["the sum is 3", "collective=allreduce"])?;

    // pkg-config escapes the space, which only `eval` or make undoes.
    let line = r#"eval cc '"$0"' "$(pkg-config --cflags --libs unisono-shmem)" -o ring"#;
    let example = prefix.join(DOCUMENTS_FOLDER).join("examples/ring.c");
    cmd!(shell, "sh -c {line} {example}").env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).run()?;
    require_output(cmd!(shell, "timeout 120 {unisono} run -n 2 ./ring"), &["PE 0 heard from PE 1"])?;

    for page in shell.read_dir(prefix.join("share/man/man1"))? {
        let warnings = cmd!(shell, "groff -man -Tutf8 -ww -z {page}").read_stderr()?;
        ensure!(warnings.is_empty(), "{warnings}");
    }
    Ok(cmd!(shell, "bash -n {prefix}/share/bash-completion/completions/unisono").run()?)
}

fn runs_perf(shell: &Shell, unisono: &Path) -> Result<()> {
    require_output(cmd!(shell, "timeout 120 {unisono} perf --sizes 8,64k --time 0"), &["allreduce", "64 KiB"])
}

/// Fails unless the command succeeds, and says each of those on one of its outputs.
fn require_output(command: Cmd<'_>, expected: &[&str]) -> Result<()> {
    let (line, output) = (command.to_string(), command.ignore_status().output()?);
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let is_right = output.status.success() && expected.iter().all(|words| said.contains(words));
    ensure!(is_right, "`{line}` should say {expected:?}, but ended with {}:\n{said}", output.status);
    Ok(())
}

fn require_equal(first: &Path, second: &Path) -> Result<()> {
    ensure!(fs::read(first)? == fs::read(second)?, "two archives of the same source differ");
    Ok(())
}
