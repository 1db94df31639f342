//! The TCP wire.
//!
//! Each rank listens on one address. Two ranks share one connection, made when the first of them has
//! something to send, and only by those who know the job's secret. No call blocks.

mod exchange;
mod greeting;
mod interface;
mod meeting;
mod scratch;
mod socket;
mod stream;
mod wire;

pub use interface::probe;
pub use wire::{Tcp, capabilities};
