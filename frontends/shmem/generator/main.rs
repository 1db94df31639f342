//! Makes the library's exports and its headers from the table, whose notation `table/README.md` explains.

mod headers;
mod parse;
mod rust;
mod table;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo names the output folder"));
    let table = parse::folder(Path::new("table"))?;
    fs::write(out.join("abi.rs"), rust::abi(&table))?;
    fs::write(out.join("exports.rs"), rust::exports(&table))?;

    let include = out.join("include");
    fs::create_dir_all(include.join("mpp"))?;
    for (name, parts) in headers::all(&table) {
        let template = fs::read_to_string(format!("include/{name}.in"))?;
        let text = parts.iter().fold(template, |text, (mark, part)| text.replace(mark, part.trim()));
        fs::write(include.join(name), text)?;
        fs::write(include.join("mpp").join(name), format!("#include \"../{name}\"\n"))?;
    }
    let package = include_str!("../unisono-shmem.pc.in").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    fs::write(out.join("unisono-shmem.pc"), package)?;

    println!("cargo::rerun-if-changed=table");
    println!("cargo::rerun-if-changed=include");
    // For this package's tests.
    println!("cargo::rustc-env=SHMEM_INCLUDE={}", include.display());
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libunisono_shmem.so");
    // Its fork handlers must stay once it has moved the program's variables.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    Ok(())
}
