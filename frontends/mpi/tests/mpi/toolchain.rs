//! Builds the preload, and the programs in `tests/programs`, which know nothing of it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use testkit::programs::c_compiler;
use testkit::{libraries, output_of, standins};

use crate::libraries::Mpi;

/// Holds all that the tests make.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpi");
    fs::create_dir_all(&folder).unwrap();
    folder
});

/// The folder of the current build of the preload and of the `unisono` command.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    // This selection has the features of `cargo test --workspace`, so no dependency is built twice.
    libraries::build(&["--workspace", "--lib", "--bin", "unisono", "--test", "mpi"])
});

pub static PRELOAD: LazyLock<PathBuf> = LazyLock::new(|| {
    let preload = FOLDER.join("libunisono_mpi.so");
    libraries::install(&BUILT.join("libunisono_mpi.so"), &preload);
    preload
});

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Compiles a C file, or a folder of them, once for each library.
pub fn program(mpi: Mpi, name: &'static str) -> PathBuf {
    type Compiled = HashMap<(Mpi, &'static str), Arc<OnceLock<PathBuf>>>;
    static COMPILED: LazyLock<Mutex<Compiled>> = LazyLock::new(Mutex::default);
    let binary = Arc::clone(COMPILED.lock().unwrap().entry((mpi, name)).or_default());
    binary.get_or_init(|| compile(mpi, name)).clone()
}

fn compile(mpi: Mpi, name: &str) -> PathBuf {
    let (binary, mut compiler) = (FOLDER.join(format!("{name}-{mpi:?}")), c_compiler(&mpi.headers()));
    match fs::read_dir(source(name)) {
        Ok(files) => {
            let files = files.map(|file| file.unwrap().path());
            compiler.args(files.filter(|file| file.extension().is_some_and(|extension| extension == "c")))
        }
        Err(_) => compiler.arg(source(name).with_extension("c")),
    };
    if name.ends_with("_gpu") {
        compiler.arg(standins::directory().join("libcuda.so.1"));
    }
    output_of(compiler.args(mpi.options()).args(["-pthread", "-o"]).arg(&binary));
    binary
}
