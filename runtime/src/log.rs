//! Messages to standard error.

use std::fmt;
use std::io::Write;

use unisono_core::Settings;
use unisono_core::settings::LogLevel;

/// Writes a line to standard error, if the settings ask for that level.
pub fn log(settings: &Settings, level: LogLevel, message: impl fmt::Display) {
    if level <= settings.log {
        print(&format!("unisono: {level}: {message}\n"));
    }
}

/// One write, so that the lines of several ranks do not mix. A closed stream is not our business.
pub(crate) fn print(text: &str) {
    std::io::stderr().write_all(text.as_bytes()).ok();
}
