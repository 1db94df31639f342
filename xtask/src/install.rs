//! Builds the command and the drop-in for UCC, and puts them under a prefix.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

const SONAME: &str = "libucc.so.1";

/// The prefix, and the features if any are named. A value follows a space or `=`.
fn parse<'a>(options: &[&'a str]) -> Option<(&'a str, Option<&'a str>)> {
    let words: Vec<_> = options
        .iter()
        .flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '='))
        .collect();
    match words[..] {
        ["--prefix", prefix] => Some((prefix, None)),
        ["--prefix", prefix, "--features", features] | ["--features", features, "--prefix", prefix] => {
            Some((prefix, Some(features)))
        }
        _ => None,
    }
}

pub fn run(shell: &Shell, options: &[&str]) -> Result<()> {
    let (prefix, features) =
        parse(options).with_context(|| format!("cannot understand the arguments\n{}", crate::USAGE))?;
    let prefix = std::path::absolute(prefix).context("--prefix needs a directory")?;
    // A prefix that cannot be made should fail before the long build.
    shell.create_dir(&prefix)?;
    let packages = ["--package", "unisono-cli", "--package", "unisono-ucc"];
    let features = features.into_iter().flat_map(|features| ["--features", features]);
    let messages = cmd!(
        shell,
        "cargo build --release {packages...} {features...} --message-format json-render-diagnostics"
    )
    .read()?;

    // In a folder of its own, so that it hides the real UCC only from jobs that ask for it.
    let library = prefix.join("lib/unisono").join(SONAME);
    copy(&artifact(&messages, "unisono")?, &prefix.join("bin/unisono"))?;
    copy(&artifact(&messages, "libucc.so")?, &library)?;
    replace(&library.with_file_name("libucc.so"), |link| symlink(SONAME, link))?;
    println!(
        "\nTo run an MPI program's collectives on Unisono:\n  \
         mpirun -x LD_PRELOAD={} --mca coll_ucc_enable 1 --mca coll_ucc_priority 100 PROGRAM",
        library.display()
    );
    Ok(())
}

/// Where cargo says that it put a file, which depends on its target directory and configuration.
fn artifact(messages: &str, name: &str) -> Result<PathBuf> {
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let files = messages.filter_map(|mut message| message.get_mut("filenames").map(Value::take));
    let mut paths = files.filter_map(|list| serde_json::from_value::<Vec<PathBuf>>(list).ok()).flatten();
    paths.find(|path| path.ends_with(name)).with_context(|| format!("cargo did not build {name}"))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |temporary| fs::copy(from, temporary).map(drop))
}

/// Makes the file under another name and renames it, so that a job which has the old one mapped keeps it.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let temporary = path.with_file_name(format!(".install-{}", process::id()));
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| make(&temporary))
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| _ = fs::remove_file(&temporary))
        .with_context(|| format!("cannot install {}", path.display()))?;
    println!("installed {}", path.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_come_in_either_form_and_order() {
        assert_eq!(parse(&["--prefix", "/a=b"]), Some(("/a=b", None)));
        assert_eq!(parse(&["--features", "sharp", "--prefix=/a=b"]), Some(("/a=b", Some("sharp"))));
        assert_eq!(parse(&["--features=sharp"]), None);
    }

    #[test]
    fn a_reader_of_the_old_file_keeps_it() {
        let folder = Shell::new().unwrap().create_temp_dir().unwrap();
        let path = folder.path().join("lib").join(SONAME);
        replace(&path, |file| fs::write(file, "old")).unwrap();
        let reader = fs::File::open(&path).unwrap();
        replace(&path, |file| fs::write(file, "new")).unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "old");
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    }
}
