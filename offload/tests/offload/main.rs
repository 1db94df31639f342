//! The offloads, without a real network.

mod aggregate;
mod atomics;
mod multicast;
mod network;
mod station;
mod stream;
