//! Builds the command, the drop-in for UCC and the OpenSHMEM library, and puts them under a prefix.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

const SONAME: &str = "libucc.so.1";
const SHMEM: &str = "libunisono_shmem.so";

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
    let packages =
        ["unisono-cli", "unisono-ucc", "unisono-shmem"].into_iter().flat_map(|name| ["--package", name]);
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
    install_shmem(&artifact(&messages, SHMEM)?, &generated(&messages, "unisono-shmem")?, &prefix)?;
    println!(
        "\nTo run an MPI program's collectives on Unisono:\n  \
         mpirun -x LD_PRELOAD={} --mca coll_ucc_enable 1 --mca coll_ucc_priority 100 PROGRAM",
        library.display()
    );
    println!(
        "To build an OpenSHMEM program:\n  \
         cc PROGRAM.c $(PKG_CONFIG_PATH={} pkg-config --cflags --libs unisono-shmem)",
        prefix.join("lib/pkgconfig").display()
    );
    Ok(())
}

/// `generated` is the folder in which the library's build script has left the headers and the file for pkg-config.
fn install_shmem(library: &Path, generated: &Path, prefix: &Path) -> Result<()> {
    copy(library, &prefix.join("lib").join(SHMEM))?;
    copy(&generated.join("unisono-shmem.pc"), &prefix.join("lib/pkgconfig/unisono-shmem.pc"))?;
    copy_folder(&generated.join("include"), &prefix.join("include/unisono"))
}

fn parsed(messages: &str) -> impl Iterator<Item = Value> {
    messages.lines().filter_map(|line| serde_json::from_str(line).ok())
}

/// Where cargo says that a package's build script has put its files.
fn generated(messages: &str, package: &str) -> Result<PathBuf> {
    let mark = format!("#{package}@");
    let mut ours = parsed(messages)
        .filter(|message| message["package_id"].as_str().is_some_and(|id| id.contains(&mark)));
    ours.find_map(|message| message["out_dir"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo did not run the build script of {package}"))
}

/// Where cargo says that it put a file, which depends on its target directory and configuration.
fn artifact(messages: &str, name: &str) -> Result<PathBuf> {
    let files = parsed(messages).filter_map(|mut message| message.get_mut("filenames").map(Value::take));
    let mut paths = files.filter_map(|list| serde_json::from_value::<Vec<PathBuf>>(list).ok()).flatten();
    paths.find(|path| path.ends_with(name)).with_context(|| format!("cargo did not build {name}"))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |temporary| fs::copy(from, temporary).map(drop))
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() { copy_folder(&from, &to) } else { copy(&from, &to) }?;
    }
    Ok(())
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
    fn openshmem_is_laid_out_as_its_file_for_pkg_config_expects() {
        let shell = Shell::new().unwrap();
        let folder = shell.create_temp_dir().unwrap();
        let (out, prefix) = (folder.path().join("out"), folder.path().join("a prefix"));
        let places = [
            ("built.so", "lib/libunisono_shmem.so"),
            ("unisono-shmem.pc", "lib/pkgconfig/unisono-shmem.pc"),
            ("include/shmem.h", "include/unisono/shmem.h"),
            ("include/mpp/shmem.h", "include/unisono/mpp/shmem.h"),
        ];
        places.iter().for_each(|(from, _)| shell.write_file(out.join(from), from).unwrap());
        let message = |name, out: &Path| serde_json::json!({ "package_id": format!("path+file:///src#{name}@0.1.0"), "out_dir": out });
        let messages = format!("{}\n{}", message("unisono-shm", &prefix), message("unisono-shmem", &out));

        install_shmem(&out.join("built.so"), &generated(&messages, "unisono-shmem").unwrap(), &prefix)
            .unwrap();
        for (from, to) in places {
            assert_eq!(fs::read_to_string(prefix.join(to)).unwrap(), from);
        }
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
