//! The profile's file. It is replaced whole or not at all, and never if it is not this machine's.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use unisono::profile::{Profile, Revision, default_file};

use crate::replace;

pub struct Store {
    pub file: PathBuf,
}

impl Store {
    /// What the file holds, or a new profile. It fails now if writing would fail later.
    pub fn open(&self) -> Result<Profile> {
        let profile = self.read()?;
        if let Some(folder) = self.file.parent().filter(|_| self.is_default()) {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {folder:?}"))?;
        }
        replace::check(&self.file).map(|()| profile)
    }

    /// Revises the file as it is now, since somebody may have edited it meanwhile. What it held stays in `FILE.old`.
    pub fn save(&self, revisions: &[Revision]) -> Result<()> {
        let new = revisions.iter().try_fold(self.read()?, |profile, revision| profile.revised(revision))?;
        if let Ok(bytes) = fs::read(&self.file) {
            let mut old = self.file.clone().into_os_string();
            old.push(".old");
            replace::write(old.as_ref(), &bytes)?;
        }
        replace::write(&self.file, new.text().as_bytes())
    }

    pub fn is_default(&self) -> bool {
        default_file().as_ref() == Some(&self.file)
    }

    fn read(&self) -> Result<Profile> {
        if !self.file.metadata().is_ok_and(|known| known.len() > 0) {
            return Ok(Profile::for_this_machine(self.file.clone()));
        }
        let known = Profile::read(&self.file).and_then(|profile| profile.check_hardware().map(|()| profile));
        known.map_err(|error| {
            anyhow!("{error}; the file is left as it is: mend or remove it, or pass --output")
        })
    }
}
