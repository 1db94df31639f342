//! Builds the stand-in for SHARP's library, and the adapter's shim against its header.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use testkit::{Job, is_rank, output_of};

/// Each library has a folder of its own, so that a job can be without either.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sharp");
    if !is_rank() {
        compile(
            &["standins/sharp/setup.c", "standins/sharp/collectives.c"],
            &folder.join("library/libsharp_coll.so"),
        );
        compile(&["../offload/src/sharp/shim.c"], &folder.join("shim/libunisono_sharp.so"));
    }
    folder
});

fn compile(sources: &[&str], library: &Path) {
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(env!("CARGO_MANIFEST_DIR")).args(sources).arg("-o").arg(library);
    output_of(compiler.args("-shared -fPIC -O1 -Wall -Wextra -Werror -Istandins/sharp/include".split(' ')));
}

/// A value for `LD_LIBRARY_PATH`. A build with the feature never looks for the shim.
pub fn search_path(folders: &[&str]) -> String {
    folders.iter().map(|name| FOLDER.join(name).display().to_string()).collect::<Vec<_>>().join(":")
}

/// A job whose only offload is SHARP.
pub fn job(nodes: &[u32]) -> Job {
    Job::on_nodes(nodes)
        .env("UNISONO_TRANSPORTS", "shm,tcp")
        .env("UNISONO_OFFLOADS", "sharp")
        .env("LD_LIBRARY_PATH", &search_path(&["library", "shim"]))
}

/// Waits until this process has only so many SHARP jobs that are not finalized.
pub fn await_jobs(count: c_int) {
    // SAFETY: it is the stand-in, and that is the type of its function.
    unsafe {
        let library = libloading::Library::new("libsharp_coll.so").unwrap();
        let jobs = library.get::<extern "C" fn() -> c_int>("standin_jobs").unwrap();
        let start = Instant::now();
        while jobs() != count {
            assert!(start.elapsed() < Duration::from_secs(60), "{} jobs are left", jobs());
            thread::sleep(Duration::from_millis(1));
        }
    }
}
