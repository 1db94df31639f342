//! Where the ranks of a job run.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use rustix::thread::{CpuSet, sched_getaffinity};
use sysinfo::System;
use unisono::Bootstrap;
use unisono::launch::Launcher;

const NAME_BYTES: usize = 64;
type Mask = [u8; CpuSet::MAX_CPU / 8];

pub struct Placement {
    pub launcher: Launcher,
    pub ranks: u32,
    /// Those that share this rank's memory.
    pub ranks_here: u32,
    pub hosts: u32,
    /// The processors that any rank may run on. A bound rank sees only its own.
    pub cores: u32,
}

impl Placement {
    pub fn exchange(launcher: Launcher, job: &mut dyn Bootstrap) -> Result<Self> {
        let mut mine = System::host_name().unwrap_or_default().into_bytes();
        mine.resize(NAME_BYTES, 0);
        let allowed = sched_getaffinity(None).context("cannot read the affinity mask")?;
        let byte = |index| (0..8).map(|bit| u8::from(allowed.is_set(8 * index + bit)) << bit).sum();
        mine.extend((0..size_of::<Mask>()).map(byte).collect::<Vec<u8>>());
        Ok(Self::of(launcher, &mine, &job.allgather(&mine)?))
    }

    /// A record is a host's name and an affinity mask.
    fn of(launcher: Launcher, mine: &[u8], all: &[u8]) -> Self {
        let mut hosts = BTreeMap::<&[u8], (u32, Mask)>::new();
        for (name, mask) in all.chunks(mine.len()).map(|record| record.split_at(NAME_BYTES)) {
            let (ranks, union) = hosts.entry(name).or_insert((0, [0; _]));
            *ranks += 1;
            union.iter_mut().zip(mask).for_each(|(union, byte)| *union |= byte);
        }
        Self {
            launcher,
            ranks: (all.len() / mine.len()) as u32,
            ranks_here: hosts[&mine[..NAME_BYTES]].0,
            hosts: hosts.len() as u32,
            cores: hosts.values().flat_map(|(_, union)| union).map(|byte| byte.count_ones()).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_counted_for_each_host() {
        let record = |host, mask| [&[host; NAME_BYTES][..], &[mask]].concat();
        let all = [record(1, 0b011), record(2, 0b001), record(1, 0b110)];
        let Placement { ranks, ranks_here, hosts, cores, .. } =
            Placement::of(Launcher::Pmix, &all[0], &all.concat());
        assert_eq!([ranks, ranks_here, hosts, cores], [3, 2, 2, 4]);
    }
}
