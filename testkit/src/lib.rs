//! What Unisono's tests share: jobs of real processes, an oracle, and the one conformance suite.

// Only tests call it, so an item is documented where its name leaves something to say.
#![allow(missing_docs)]

pub mod aggregator;
mod checks;
mod command;
pub mod crowd;
pub mod driver;
pub mod endings;
pub mod exchanges;
pub mod faults;
mod job;
pub mod launchers;
pub mod libraries;
pub mod model;
pub mod mpi4py;
pub mod network;
mod origins;
pub mod ports;
pub mod programs;
mod seats;
pub mod signals;
pub mod slurm;
pub mod standins;
mod suite;
mod supervisor;
pub mod switching;
pub mod symmetric;
mod traffic;
pub mod transcript;
pub mod triggers;

pub use checks::*;
pub use command::*;
pub use job::{Job, directory, is_rank, rank, report, skip};
pub use origins::Origin;
pub use suite::{Suite, around};
pub use supervisor::Output;
pub use traffic::Traffic;
