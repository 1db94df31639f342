//! Builds the workspace's C libraries, which `cargo test` does not.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use crate::{is_in_vm, output_of};

/// Such as `target/debug`.
pub(crate) fn profile_folder() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// Builds what cargo's options select as this test was built, and gives the folder of the results.
pub fn build(selection: &[&str]) -> PathBuf {
    let (folder, mut cargo) = (profile_folder(), Command::new(env!("CARGO")));
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--profile", profile]).args(selection);
    let mut target = folder.parent().unwrap();
    let name = target.file_name().unwrap().to_string_lossy();
    if name.starts_with(&format!("{ARCH}-unknown-")) {
        cargo.args(["--target", &name]);
        target = target.parent().unwrap();
    }
    output_of(cargo.arg("--target-dir").arg(target));
    folder
}

/// A build in the virtual machine would take minutes, so there the files of the last run outside it serve.
pub fn is_prebuilt(file: &Path) -> bool {
    is_in_vm() && file.exists()
}

/// Copies a library without disturbing those who load it at the same time, or have it loaded.
pub fn install(from: &Path, to: &Path) {
    let built = fs::read(from).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
    if !fs::read(to).is_ok_and(|present| present == built) {
        let temporary = to.with_extension(format!("new-{}", process::id()));
        fs::copy(from, &temporary).unwrap();
        fs::rename(temporary, to).unwrap();
    }
}
