//! Messages to standard error.

use std::fmt;
use std::io::Write;

use unisono_core::settings::LogLevel;

/// Writes a line to standard error, if its level is among those `wanted`.
pub fn log(wanted: LogLevel, level: LogLevel, message: impl fmt::Display) {
    if level <= wanted {
        print(&format!("unisono: {level}: {message}\n"));
    }
}

/// One write, so that the lines of several ranks do not mix. A closed stream is not our business.
pub(crate) fn print(text: &str) {
    std::io::stderr().write_all(text.as_bytes()).ok();
}
