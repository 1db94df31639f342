//! Finds a profile on this rank's disk.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use unisono_core::settings::ProfileSource;
use unisono_core::{Error, Result};

use super::Profile;

/// Far more than all rules for hundreds of teams take.
const MOST_BYTES: u64 = 1 << 20;

/// Where `unisono tune` writes, and jobs look, unless they are told otherwise.
pub fn default_file() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".config")))?.join("unisono/profile"))
}

impl Profile {
    /// Reads the one that a setting names. Only the default file may be missing.
    pub fn find(source: &ProfileSource) -> Result<Option<Self>> {
        let file = match source {
            ProfileSource::None => None,
            ProfileSource::Auto => default_file().filter(|file| file.exists()),
            ProfileSource::File(file) => Some(file.clone()),
        };
        file.map(|file| Self::read(&file)).transpose()
    }

    /// Reads a file.
    pub fn read(file: &Path) -> Result<Self> {
        let (mut bytes, name) = (Vec::new(), file.display());
        match File::open(file).and_then(|opened| opened.take(MOST_BYTES).read_to_end(&mut bytes)) {
            Ok(len) if (len as u64) < MOST_BYTES => Self::parse(file, &String::from_utf8_lossy(&bytes)),
            Ok(_) => Err(Error::invalid(format_args!("{name} is too long to be a profile"))),
            Err(cause) => Err(Error::invalid(format_args!("cannot read the profile {name}: {cause}"))),
        }
    }
}
