//! Runs the real `unisono` binary.

mod arguments;
mod explain;
mod launchers;
mod perf;
mod probe;
mod run;
mod support;
