//! `libunisono_mpi.so`: a preload that runs an MPI program's collectives on Unisono.
//!
//! It defines each function that it intercepts as `MPI_X` and as `PMPI_X`. Fortran bindings and profiling tools call
//! the second, so they reach it too, with their arguments already in C's form.
//!
//! Unsafe code here rests on the program keeping the rules of the MPI standard, which its comments call "MPI's rules".

#[macro_use]
mod boundary;

mod abi;
mod arguments;
mod bootstrap;
mod collectives;
mod communicators;
mod datatypes;
mod errors;
mod holdings;
mod job;
mod leases;
mod library;
mod memory;
mod mpi;
mod narrowing;
mod operations;
mod private;
mod progress;
mod requests;
