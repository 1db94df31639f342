//! Makes an archive that runs wherever it is unpacked, and whose bytes depend only on the source and the toolchain.

pub mod check;

use std::env;
use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::products::{DEV, Products};
use crate::{binaries, files, install, options};

const PROFILE: &str = "dist";
const DOCUMENTS: [&str; 5] = ["README.md", "ARCHITECTURE.md", "docs", "LICENSE-MIT", "LICENSE-APACHE"];
const DOCUMENTS_FOLDER: &str = "share/doc/unisono";

pub fn run(shell: &Shell, words: &[&str]) -> Result<()> {
    let [out, features, profile] = options::parse(words, ["--out", "--features", "--profile"])?;
    let out = out.map_or_else(
        || Ok(target_folder(shell)?.join(PROFILE)),
        |out| anyhow::Ok(std::path::absolute(out)?),
    )?;
    // A folder that cannot be made should fail before the long build.
    shell.create_dir(&out)?;
    println!("{}", pack(shell, &build(shell, profile.unwrap_or(PROFILE), features)?, &out)?.display());
    Ok(())
}

/// Of the archive, and of the one folder in it.
fn name() -> String {
    format!("unisono-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"))
}

fn target_folder(shell: &Shell) -> Result<PathBuf> {
    Ok(binaries::metadata(shell)?["target_directory"]
        .as_str()
        .context("cargo names no target folder")?
        .into())
}

/// The folders whose paths the compiler would write into panic messages, each with what it writes instead.
/// The last that fits is taken.
fn local_folders(shell: &Shell) -> Result<[(PathBuf, &'static str); 4]> {
    let cargo =
        env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    Ok([
        (shell.current_dir().canonicalize()?, "unisono"),
        (cargo.context("neither CARGO_HOME nor HOME is set")?, "cargo"),
        (cmd!(shell, "rustc --print sysroot").read()?.into(), "rust"),
        (target_folder(shell)?, "target"),
    ])
}

fn build(shell: &Shell, profile: &str, features: Option<&str>) -> Result<Products> {
    let remap = |(folder, alias): (PathBuf, _)| format!("--remap-path-prefix={}={alias}", folder.display());
    let flags = local_folders(shell)?.map(remap).join("\x1f");
    // These also displace the user's flags, such as a `target-cpu` that other machines lack.
    let _flags = (profile != DEV).then(|| shell.push_env("CARGO_ENCODED_RUSTFLAGS", flags));
    Products::build(shell, profile, features)
}

/// Writes the archive and its checksum into a folder, and returns the archive.
fn pack(shell: &Shell, products: &Products, out: &Path) -> Result<PathBuf> {
    let (scratch, name) = (shell.create_temp_dir()?, name());
    let prefix = scratch.path().join(&name);
    install::lay_out(shell, products, &prefix)?;
    add_documents(shell, products, &prefix.join(DOCUMENTS_FOLDER))?;

    let (time, archive) = (source_time(shell), format!("{name}.tar.gz"));
    let _in_scratch = shell.push_dir(scratch.path());
    cmd!(shell, "tar --create --format=gnu --sort=name --mtime=@{time} --owner=0 --group=0 --numeric-owner")
        .args(["--mode=a-s,u=rwX,go=rX", "--use-compress-program=gzip --no-name", "--file", &archive, &name])
        .env_remove("TAR_OPTIONS")
        .env_remove("GZIP")
        .quiet()
        .run()?;
    files::copy(&scratch.path().join(&archive), &out.join(&archive))?;
    files::write(
        &out.join(format!("{archive}.sha256")),
        cmd!(shell, "sha256sum {archive}").output()?.stdout,
    )?;
    Ok(out.join(archive))
}

/// Ours, and the licences of the crates that are linked in.
fn add_documents(shell: &Shell, products: &Products, folder: &Path) -> Result<()> {
    let source = shell.current_dir();
    DOCUMENTS.iter().try_for_each(|name| files::copy_all(&source.join(name), &folder.join(name)))?;
    files::copy_all(&source.join("frontends/shmem/examples"), &folder.join("examples"))?;
    for dependency in products.dependencies() {
        let registry = dependency.parent().unwrap_or(&dependency);
        for file in shell.read_dir(&dependency)?.iter().filter(|file| is_licence(file)) {
            files::copy_all(file, &folder.join("licences").join(file.strip_prefix(registry)?))?;
        }
    }
    Ok(())
}

fn is_licence(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
    ["LICEN", "UNLICEN", "COPYING", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start))
}

/// The time that every file is given, in seconds since 1970.
fn source_time(shell: &Shell) -> String {
    let last_commit = || cmd!(shell, "git log -1 --no-show-signature --format=%ct").ignore_stderr().read();
    shell.var("SOURCE_DATE_EPOCH").or_else(|_| last_commit()).unwrap_or_else(|_| "0".to_owned())
}
