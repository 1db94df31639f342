//! The preload for MPI programs.
