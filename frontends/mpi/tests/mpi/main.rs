//! The preload as MPI programs see it. `cargo xtask test mpi` installs what these need, and runs them.

mod collectives;
mod fortran;
mod headers;
mod job;
mod libraries;
mod surroundings;
mod toolchain;
