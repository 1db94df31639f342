//! Runs the real `unisono` binary.

mod aggregate;
mod arguments;
mod compare;
mod exec;
mod explain;
mod gpus;
mod launchers;
mod manual;
mod perf;
mod probe;
mod report;
mod run;
mod simulate;
mod support;
mod tune;
