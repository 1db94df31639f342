//! `libunisono_shmem.so`: OpenSHMEM, carried out by Unisono. It only translates.
//!
//! `table/` lists every routine, and the function here that carries it out. The specification documents
//! them, and its rules for a routine's arguments are that function's safety conditions.

#![allow(dead_code)]

mod abi;
mod boundary;
mod exports;
mod handles;
mod queries;
mod setup;
mod state;
