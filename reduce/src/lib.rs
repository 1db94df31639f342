//! CPU reduction kernels.
