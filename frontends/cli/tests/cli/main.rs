//! Runs the real `unisono` binary.

mod arguments;
mod explain;
mod perf;
mod probe;
mod run;
mod support;
