//! The providers of each [`Offload`](unisono_core::Offload). Their protocols do no I/O.

pub mod aggregate;
pub mod atomics;
pub mod multicast;
pub mod seal;
pub mod sharp;
pub mod station;
pub mod stream;
