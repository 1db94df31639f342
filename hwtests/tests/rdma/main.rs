//! Collectives over verbs, on real NICs or on Soft-RoCE. `cargo xtask test rdma` runs these, one at a time,
//! since some break the network or count its packets.

mod atomics;
mod conformance;
mod endings;
mod exchanges;
mod fabric;
mod fallback;
mod gpus;
mod lost_ranks;
mod offloads;
mod packets;
mod sabotage;
