//! The TCP wire, and UDP for the offloads.
//!
//! Each rank listens on one address. Two ranks share one connection, made when the first of them has
//! something to send, and only by those who know the job's secret. No call blocks.

mod device;
mod exchange;
mod greeting;
mod interface;
mod meeting;
mod scratch;
mod shaper;
mod socket;
mod stream;
mod udp;
mod wire;

pub use interface::probe;
pub use udp::{Site, Udp};
pub use wire::{Tcp, capabilities};
