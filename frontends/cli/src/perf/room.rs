//! Refuses buffers that would not fit in memory.

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use unisono::text::show_bytes;

use super::gpus::Gpus;
use super::workload::Workload;
use crate::output::counted;

pub fn on_gpus(workload: &Workload, gpus: &Gpus) -> Result<()> {
    for (seat, ranks) in gpus.shares() {
        let needed = workload.footprint().saturating_mul(ranks.len() as u64);
        ensure!(
            needed <= seat.available_bytes,
            "{} of {} needs {} for {} on GPU {} of rank {}, and {} is available; lower --sizes",
            workload.kind,
            show_bytes(workload.size.bytes),
            BinaryBytes(needed),
            counted(ranks.len() as u32, "rank"),
            seat.number,
            ranks[0],
            BinaryBytes(seat.available_bytes)
        );
    }
    Ok(())
}

/// `option` is the one that sets the size.
pub fn on_host(workload: &Workload, ranks_here: u32, option: &str) -> Result<()> {
    let system = host_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |group| group.total_memory.saturating_sub(group.rss));
    let available = system.available_memory().min(limit);
    let needed = workload.footprint().saturating_mul(ranks_here.into());
    ensure!(
        needed <= available,
        "{} of {} needs {} of memory over this host's ranks, and {} is available; lower {option}",
        workload.kind,
        show_bytes(workload.size.bytes),
        BinaryBytes(needed),
        BinaryBytes(available)
    );
    Ok(())
}

pub fn host_memory() -> System {
    System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()))
}
