//! The specification's environment variables.

use std::env;
use std::ffi::OsString;

use unisono::settings::LogLevel;
use unisono::{Result, Settings};

use crate::abi::{SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION};

const HELP: [(&str, &str); 4] = [
    ("VERSION", "prints the library's version at start-up"),
    ("INFO", "prints this text at start-up"),
    ("SYMMETRIC_SIZE", "is the size of each PE's symmetric heap, in bytes or with K, M, G or T"),
    ("DEBUG", "prints what was found at start-up, and each choice of route"),
];

/// `SHMEM_NAME`, or else its deprecated `SMA_NAME`.
pub fn variable(name: &str) -> Option<OsString> {
    ["SHMEM", "SMA"].iter().find_map(|prefix| env::var_os(format!("{prefix}_{name}")))
}

/// The settings, if these variables change them.
pub fn settings() -> Result<Option<Settings>> {
    let Some(_) = variable("DEBUG") else { return Ok(None) };
    let mut settings = unisono::settings_from_environment()?;
    settings.log = LogLevel::Info;
    Ok(Some(settings))
}

/// Prints what they ask for. One PE calls it.
pub fn introduce() {
    let say = |line: String| unisono::log(LogLevel::Info, LogLevel::Info, line);
    if variable("VERSION").or(variable("INFO")).is_some() {
        let release = env!("CARGO_PKG_VERSION");
        say(format!("Unisono {release}, OpenSHMEM {SHMEM_MAJOR_VERSION}.{SHMEM_MINOR_VERSION}"));
    }
    if variable("INFO").is_some() {
        for (name, meaning) in HELP {
            let state = variable(name).map_or("not set".to_owned(), |value| format!("{value:?}"));
            say(format!("SHMEM_{name} ({state}) {meaning}"));
        }
    }
}
