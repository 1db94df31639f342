//! Builds the library and the launcher, and C programs against the generated headers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::SystemTime;
use std::{env, fs, thread};

use testkit::libraries::{self, is_prebuilt};
use testkit::output_of;

pub const INCLUDE: &str = env!("SHMEM_INCLUDE");
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
pub const LIBRARY: &str = "lib/libunisono_shmem.so";
pub const LAUNCHER: &str = "bin/unisono";

/// Holds all that the tests make.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shmem");
    fs::create_dir_all(&folder).unwrap();
    folder
});

/// The current build, laid out as it is installed.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = FOLDER.join("prefix");
    if is_prebuilt(&prefix.join(LAUNCHER)) {
        return prefix;
    }
    // This selection has the features of `cargo test --workspace`, so no dependency is built twice.
    let built = libraries::build(&["--workspace", "--lib", "--bin", "unisono", "--test", "shmem"]);
    for file in [LIBRARY, LAUNCHER].map(|file| prefix.join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        libraries::install(&built.join(file.file_name().unwrap()), &file);
    }
    prefix
});

/// `cc` or `c++`, with the headers. The macros expand to much code, which is not worth optimising.
pub fn compiler(name: &str) -> Command {
    let mut compiler = Command::new(name);
    compiler.args(["-O0", "-Wall", "-Wextra", "-Werror", "-pthread", "-I", INCLUDE]);
    compiler
}

/// Has a compiler that was given its inputs make a program of that name, with the library.
pub fn link(compiler: &mut Command, name: &str) -> PathBuf {
    let (binary, folder) = (FOLDER.join(name), PREFIX.join("lib"));
    compiler.arg("-o").arg(&binary).arg("-L").arg(&folder).arg(format!("-Wl,-rpath,{}", folder.display()));
    output_of(compiler.arg("-lunisono_shmem"));
    binary
}

/// Makes a program once, from `NAME.c` or from all C files of the folder `NAME` in `tests/programs`.
pub fn program(name: &str) -> PathBuf {
    type Outcome = Arc<OnceLock<Option<PathBuf>>>;
    static MADE: LazyLock<Mutex<HashMap<String, Outcome>>> = LazyLock::new(Mutex::default);
    let outcome = MADE.lock().unwrap().entry(name.to_owned()).or_default().clone();
    let made = outcome.get_or_init(|| std::panic::catch_unwind(|| make(name)).ok());
    made.clone().unwrap_or_else(|| panic!("{name} does not compile; the first test that needed it says why"))
}

/// Of a file, or of anything in a folder.
fn last_change(path: &Path) -> Option<SystemTime> {
    let children = fs::read_dir(path).into_iter().flatten().map(|entry| last_change(&entry.unwrap().path()));
    children.fold(path.metadata().and_then(|facts| facts.modified()).ok(), Option::max)
}

fn make(name: &str) -> PathBuf {
    let (path, binary) = (Path::new(PROGRAMS).join(name), FOLDER.join(name));
    // Each tier runs this binary again.
    let inputs = [Path::new(PROGRAMS), Path::new(INCLUDE), &env::current_exe().unwrap()].map(last_change);
    if is_prebuilt(&binary) || inputs.iter().all(|&input| input < last_change(&binary)) {
        return binary;
    }
    let mut sources = match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![path.with_extension("c")],
    };
    sources.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let compile = |source: &PathBuf| {
        let object = FOLDER.join(format!("{name}-{}.o", source.file_stem().unwrap().display()));
        output_of(compiler("cc").args(["-std=gnu11", "-c", "-o"]).args([&object, source]));
        object
    };
    let objects: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = sources.iter().map(|source| scope.spawn(|| compile(source))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    link(compiler("cc").args(objects), name)
}
