//! The ways in which the same collective can be called.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// One call that returns when it is done
    #[default]
    Blocking,
    /// A request is made, started and waited for
    #[value(alias = "nonblocking", alias = "non_blocking")]
    NonBlocking,
    /// A request that was made beforehand is started and waited for
    Persistent,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Data {
    /// Calls follow each other on unchanged buffers, which peers' caches may hold
    #[default]
    Reused,
    /// The source is written before each call, as in an application
    Fresh,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no mode is hidden").get_name())
    }
}
