//! The offloads, without a real network.

mod atomics;
mod multicast;
mod network;
mod station;
mod stream;
