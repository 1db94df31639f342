//! Finds `libunisono_mpi.so`, and names it so that the loader understands.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

use super::binary;

pub const VARIABLE: &str = "LD_PRELOAD";
const LIBRARY: &str = "libunisono_mpi.so";
/// The loader splits the list at these, and has no way to quote them.
const SEPARATORS: &[u8] = b" :";
const PRIVATE: u32 = 0o700;

/// The one under this command's prefix, or beside it in a build tree.
pub fn installed_library() -> Result<PathBuf> {
    // Linux gives the real path, so a link to the command finds the library too.
    let command = env::current_exe().context("cannot tell where this command is; pass --library")?;
    let beside = command.parent().unwrap_or(&command);
    let lib = beside.parent().unwrap_or(beside).join("lib");
    let mut places = [&lib, beside].map(|folder| folder.join(LIBRARY)).into_iter();
    places.find(|file| file.exists()).with_context(|| {
        format!(
            "{LIBRARY} is neither in {lib:?} nor beside this command, and `cargo install` leaves it out; \
             run `cargo xtask install --prefix DIR` in Unisono's source, or pass --library"
        )
    })
}

/// The library comes last, so that profilers and sanitizers stay in front, and replaces any other copy.
pub fn list_with(present: &OsStr, library: &Path) -> Result<OsString> {
    let library = library.canonicalize().with_context(|| format!("cannot preload {library:?}"))?;
    // The loader would only complain, and run the program without us.
    ensure!(binary::is_shared_library(&library), "cannot preload {library:?}: it is not a shared library");
    let ours = if is_plain(&library) {
        library
    } else {
        plain_link_to(&library)
            .with_context(|| format!("{VARIABLE} cannot hold {library:?}, so that needs a link"))?
    };
    let is_ours = |entry: &OsStr| entry == ours || Path::new(entry).ends_with(LIBRARY);
    let entries = present.as_bytes().split(|byte| SEPARATORS.contains(byte)).map(OsStr::from_bytes);
    let others = entries.filter(|entry| !entry.is_empty() && !is_ours(entry));
    Ok(others.chain([ours.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":")))
}

/// Whether the loader takes the path as it stands. It expands words such as `$LIB`.
fn is_plain(path: &Path) -> bool {
    let is_special = |byte: &u8| SEPARATORS.contains(byte) || *byte == b'$';
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(is_special)
}

/// Unlike a name in `/proc/self/fd`, a link survives wrappers that close their descriptors.
/// All ranks and later jobs share it.
fn plain_link_to(library: &Path) -> Result<PathBuf> {
    let temporary = Some(env::temp_dir()).filter(|folder| is_plain(folder)).unwrap_or_else(|| "/tmp".into());
    let (user, digest) = (geteuid().as_raw(), BuildHasherDefault::<DefaultHasher>::new().hash_one(library));
    let folder = temporary.join(format!("unisono-exec-{user}-{digest:016x}"));
    unless_present(DirBuilder::new().mode(PRIVATE).create(&folder))
        .with_context(|| format!("cannot make {folder:?} (set TMPDIR for another place)"))?;
    // Whoever can write there chooses the code that the program runs.
    let facts = folder.symlink_metadata()?;
    let is_private = facts.is_dir() && facts.uid() == user && facts.mode() & 0o777 == PRIVATE;
    ensure!(is_private, "{folder:?} is not a folder of yours alone; remove it, or set TMPDIR");
    let link = folder.join(LIBRARY);
    unless_present(symlink(library, &link)).with_context(|| format!("cannot make {link:?}"))?;
    ensure!(
        fs::read_link(&link).is_ok_and(|target| target == library),
        "{link:?} leads elsewhere; remove it"
    );
    Ok(link)
}

fn unless_present(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
