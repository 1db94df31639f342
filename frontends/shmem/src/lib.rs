//! `libunisono_shmem.so`: OpenSHMEM, carried out by Unisono. It only translates.
//!
//! `table/` lists every routine, and the function here that carries it out. The specification documents
//! them, and its rules for a routine's arguments are that function's safety conditions.

#![cfg_attr(test, allow(unused, reason = "only the exports call most of it"))]

mod abi;
mod atomics;
mod boundary;
mod collectives;
mod contexts;
mod ending;
mod environment;
// They are most of the build, and only C programs test them.
#[cfg(not(test))]
mod exports;
mod handles;
mod locks;
mod long_double;
mod memory;
mod queries;
mod rma;
mod setup;
mod signals;
mod state;
mod strided;
mod teams;
mod waiting;
