//! Compiles C programs that call MPI, with the headers in `testkit/programs`.

use std::path::Path;
use std::process::Command;

/// `headers` is the folder of MPI's.
pub fn c_compiler(headers: &Path) -> Command {
    let mut compiler = Command::new("cc");
    compiler.args(["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-isystem"]).arg(headers);
    compiler.arg(concat!("-I", env!("CARGO_MANIFEST_DIR"), "/programs"));
    compiler
}
