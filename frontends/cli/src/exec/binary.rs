//! What a file's headers and mode say of how the loader will treat it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{ET_DYN, PT_INTERP};
use elf::endian::NativeEndian;
use rustix::fs::{Access, Mode, access};
use rustix::process::{getgid, getuid};

pub fn is_shared_library(path: &Path) -> bool {
    headers(path).is_some_and(|headers| headers.ehdr.e_type == ET_DYN)
}

/// Nothing is said of a script, or of a file that cannot be found or read.
pub fn why_it_ignores_preloads(program: &OsStr) -> Option<&'static str> {
    let path = locate(program)?;
    let (facts, headers) = (path.metadata().ok()?, headers(&path)?);
    let mode = Mode::from_raw_mode(facts.mode());
    if !headers.segments().iter().any(|segment| segment.p_type == PT_INTERP) {
        Some("is statically linked")
    } else if mode.contains(Mode::SUID) && facts.uid() != getuid().as_raw() {
        Some("is setuid")
    } else if mode.contains(Mode::SGID | Mode::XGRP) && facts.gid() != getgid().as_raw() {
        Some("is setgid")
    } else {
        None
    }
}

/// The file that an exec of this name takes.
fn locate(program: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_executable);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_executable)
}

fn headers(path: &Path) -> Option<ElfStream<NativeEndian, File>> {
    // Opening a pipe would wait for its writer.
    ElfStream::open_stream(path.is_file().then(|| File::open(path))?.ok()?).ok()
}
