//! Collectives on GPU memory: on this machine's GPUs, or else on the stand-in driver.

mod bits;
mod conformance;
mod costs;
mod driver;
mod faults;
mod figures;
mod forced;
mod gpus;
mod heaps;
mod mixes;
mod multimem;
mod nccl;
mod offloads;
mod staging;
mod streams;
