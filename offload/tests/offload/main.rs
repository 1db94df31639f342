//! The offloads, without a real network.

mod network;
mod stream;
