//! Lets the ranks of a job find each other, and starts them on this node.

mod local;

pub use local::{LocalBootstrap, in_process, spawn};
use unisono_core::{Bootstrap, Result};

/// Joins the job of the launcher that started this process, or makes a job of one rank if none did.
pub fn join() -> Result<Box<dyn Bootstrap + Send>> {
    Ok(Box::new(LocalBootstrap::from_environment()?))
}
