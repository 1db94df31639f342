//! Which core each rank runs on.

use std::collections::HashMap;
use std::{fs, io, thread};

use rustix::thread::{CpuSet, sched_getaffinity};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Bind {
    /// A core for each rank if there are enough, and otherwise no binding
    #[default]
    Auto,
    /// Always one core, which ranks share if they must
    Core,
    /// Leave it to the scheduler
    None,
}

/// The processors that the affinity mask and the CPU quota allow.
pub fn usable_cores() -> u32 {
    thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

impl Bind {
    /// The affinity mask of each rank, if they are bound.
    pub(super) fn masks(self, ranks: u32) -> io::Result<Option<Vec<CpuSet>>> {
        if matches!(self, Self::None) || matches!(self, Self::Auto) && ranks > usable_cores() {
            return Ok(None);
        }
        let allowed = sched_getaffinity(None)?;
        let processors = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor));
        let only = |processor| {
            let mut mask = CpuSet::new();
            mask.set(processor);
            mask
        };
        let order = siblings_last(processors, physical_core);
        Ok(Some(order.into_iter().cycle().take(ranks as usize).map(only).collect()))
    }
}

/// A name that the hardware threads of one core share.
fn physical_core(processor: usize) -> String {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list"))
        .unwrap_or_else(|_| processor.to_string())
}

/// The first thread of every core, then the second of each, and so on.
fn siblings_last(processors: impl Iterator<Item = usize>, core_of: impl Fn(usize) -> String) -> Vec<usize> {
    let mut threads_seen = HashMap::<String, u32>::new();
    let number = |processor| {
        let seen = threads_seen.entry(core_of(processor)).or_default();
        *seen += 1;
        (*seen, processor)
    };
    let mut numbered: Vec<_> = processors.map(number).collect();
    numbered.sort_unstable();
    numbered.into_iter().map(|(_, processor)| processor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_physical_core_is_used_before_any_sibling() {
        assert_eq!(siblings_last(1..6, |processor| (processor / 2).to_string()), [1, 2, 4, 3, 5]);
    }
}
