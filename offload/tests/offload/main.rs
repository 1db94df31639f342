//! The offloads, without a real network.

mod multicast;
mod network;
mod stream;
