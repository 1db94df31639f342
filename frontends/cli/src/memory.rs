//! The kinds of memory that a command's buffers may be in.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// The process's own heap
    #[default]
    Host,
    /// From Unisono's allocator, which the other ranks map
    Shared,
    /// On an NVIDIA GPU; `gpu` means the same
    #[value(alias = "gpu")]
    Cuda,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Shared => "shared",
            Self::Cuda => "cuda",
        })
    }
}
