//! The library as C programs see it. The tiers `launchers` and `rdma` run the ignored tests.

mod bad_input;
mod cases;
mod exits;
mod headers;
mod heaps;
mod job;
mod launchers;
mod lifetime;
mod statics;
mod toolchain;
mod tools;
