//! The transport between nodes.
//!
//! A [`Wire`](unisono_core::Wire) only moves frames. This crate numbers them, so that their order survives
//! a change of wire or rail; gives credit; decides which peers get a circuit; lends buffers; serves
//! one-sided operations; and finds out who has died. A thread of its own, the agent, does what cannot wait
//! while the program computes.

mod agent;
mod bounce;
mod errand;
mod frame;
mod hub;
mod liveness;
mod loans;
mod network;
mod parts;
mod peer;
mod pool;
mod sorter;
mod switchboard;
mod tallies;
mod transport;
mod update;
mod windows;
mod writes;

pub use errand::{Errand, Job};
pub use hub::{Options, Wires};
pub use network::{Network, omit_farewells};
pub use update::{Update, store};
pub use windows::{Copier, Reach, RemoteWindow};
