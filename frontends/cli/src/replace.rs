//! Writes a file so that it is whole at every moment: under another name first, which then takes its place.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use tempfile::NamedTempFile;

/// Fails as [`write`] would, before the work is done, and changes nothing.
pub fn check(path: &Path) -> Result<()> {
    draft(path).map(drop).with_context(|| format!("cannot write {path:?}"))
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let (mut draft, target) = draft(path)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_data()?;
        anyhow::Ok(draft.persist(target).map(drop).map_err(|failure| failure.error)?)
    };
    write().with_context(|| format!("cannot write {path:?}"))
}

/// An empty file, and the one that it is to replace. A link stays a link, and permissions stay as they are.
fn draft(path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    if let Ok(existing) = fs::metadata(&target) {
        ensure!(existing.is_file(), "it is not a plain file");
        access(&target, Access::WRITE_OK)?;
        draft.as_file().set_permissions(existing.permissions())?;
    }
    Ok((draft, target))
}
