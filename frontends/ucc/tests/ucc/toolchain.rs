//! Builds the library, and C programs against the Open MPI and UCC under `MPI_PREFIX`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use testkit::libraries::{self, is_prebuilt};
use testkit::{output_of, programs, standins};

pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os("MPI_PREFIX").expect("MPI_PREFIX is not set; run `cargo xtask test mpi`").into()
});

/// Holds all that the tests make.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ucc");
    fs::create_dir_all(&folder).unwrap();
    folder
});

/// The current build, under its soname.
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = FOLDER.join("libucc.so.1");
    if is_prebuilt(&library) {
        return library;
    }
    // This selection has the features of `cargo test --workspace`, so no dependency is built twice.
    let built = libraries::build(&["--workspace", "--lib", "--test", "ucc"]);
    libraries::install(&built.join("libucc.so"), &library);
    library
});

pub fn c_compiler() -> Command {
    let mut compiler = programs::c_compiler(&PREFIX.join("include"));
    compiler.args(["-O1", "-g"]);
    compiler
}

/// Compiles a file of `tests/programs` once. Those that call UCC's interface are linked to our library,
/// and the others know nothing of it. Those that use a GPU are linked to the stand-in driver.
pub fn program(name: &str) -> PathBuf {
    static COMPILED: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
    let (binary, mut compiled) = (FOLDER.join(name), COMPILED.lock().unwrap_or_else(PoisonError::into_inner));
    if !compiled.contains(name) && !is_prebuilt(&binary) {
        let mut compiler = c_compiler();
        compiler
            .arg(format!("{}/tests/programs/{name}.c", env!("CARGO_MANIFEST_DIR")))
            .arg("-o")
            .arg(&binary);
        if name.starts_with("ucc_") {
            compiler.arg(&*LIBRARY).arg(format!("-Wl,-rpath,{}", FOLDER.display()));
        }
        if name.ends_with("_gpu") {
            compiler.arg(standins::directory().join("libcuda.so.1"));
        }
        let libraries = PREFIX.join("lib");
        compiler.arg("-L").arg(&libraries).arg(format!("-Wl,-rpath,{}", libraries.display()));
        output_of(compiler.args(["-pthread", "-Wl,--as-needed", "-loshmem", "-lmpi"]));
        compiled.insert(name.to_owned());
    }
    binary
}
