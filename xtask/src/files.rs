//! Puts files in place, so that nobody ever sees half of one.

use std::path::Path;
use std::{fs, io, process};

use anyhow::{Context, Result};

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |temporary| fs::copy(from, temporary).map(drop))
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |temporary| fs::write(temporary, contents))
}

/// Copies a file, or a folder with all that it holds.
pub fn copy_all(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return copy(from, to);
    }
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let name = entry?.file_name();
        copy_all(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// Makes the file under another name and renames it, so that a job which has the old one mapped keeps it.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let temporary = path.with_file_name(format!(".install-{}", process::id()));
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| make(&temporary))
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| _ = fs::remove_file(&temporary))
        .with_context(|| format!("cannot install {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_of_the_old_file_keeps_it() {
        let folder = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
        let path = folder.path().join("lib/library.so");
        write(&path, "old").unwrap();
        let reader = fs::File::open(&path).unwrap();
        write(&path, "new").unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "old");
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    }
}
