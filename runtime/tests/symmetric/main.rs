//! Teams and symmetric memory. Their ranks are real processes.

#[path = "../it/harness/allocator.rs"]
mod allocator;
mod collectives;
mod heap_files;
mod heaps;
mod nested_splits;
mod teams;
