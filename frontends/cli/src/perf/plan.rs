//! Decides what a sweep measures, and refuses what cannot work, before anything is allocated.

use anyhow::{Result, bail, ensure};
use indicatif::BinaryBytes;
use serde::Serialize;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use unisono::text::show_bytes;
use unisono::{Kind, Settings};

use super::Arguments;
use super::buffers::Memory;
use super::workload::Workload;
use crate::explain::question;

/// A collective of `all` that the forced route does not serve.
#[derive(Serialize)]
pub struct Skipped {
    pub collective: &'static str,
    pub reason: String,
}

pub struct Plan {
    pub workloads: Vec<Workload>,
    pub skipped: Vec<Skipped>,
}

impl Plan {
    pub fn new(arguments: &Arguments, ranks: u32, ranks_here: u32) -> Result<Self> {
        let &Arguments { collective: kinds, ref sweep, op, in_place, memory, .. } = arguments;
        let scalar = sweep.scalar;
        ensure!(memory != Memory::Cuda, "this build has no CUDA back end; use --memory host or shared");
        ensure!(
            op.applies_to(scalar) || !kinds.iter().any(|kind| kind.reduces()),
            "--op {op} is not defined on --type {scalar}"
        );
        let mut settings = unisono::settings_from_environment()?;
        settings.routes.extend(arguments.route.iter().map(|route| (None, route.clone())));

        let mut plan = Self { workloads: Vec::new(), skipped: Vec::new() };
        for &kind in kinds {
            let workload = |size| Workload { kind, ranks, scalar, op, in_place, size };
            let workloads: Vec<_> = sweep.sizes(kind, ranks).into_iter().map(workload).collect();
            match find_routes(&settings, kind, &workloads) {
                Ok(()) => plan.workloads.extend(workloads),
                Err(reason) => {
                    plan.skipped.push(Skipped { collective: kind.into(), reason: reason.to_string() })
                }
            }
        }
        match plan.workloads.iter().max_by_key(|workload| workload.footprint()) {
            Some(largest) => check_fit(largest, ranks_here).map(|()| plan),
            None => bail!("{}", plan.skipped[0].reason),
        }
    }
}

fn find_routes(settings: &Settings, kind: Kind, workloads: &[Workload]) -> unisono::Result<()> {
    workloads.iter().try_for_each(|workload| {
        let question = question(kind, workload.ranks, workload.scalar, workload.size);
        unisono::explain(settings, &question).chosen.map(drop)
    })
}

fn check_fit(workload: &Workload, ranks_here: u32) -> Result<()> {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let limit = system.cgroup_limits().map_or(u64::MAX, |group| group.total_memory.saturating_sub(group.rss));
    let available = system.available_memory().min(limit);
    let needed = workload.footprint().saturating_mul(ranks_here.into());
    ensure!(
        needed <= available,
        "{} of {} needs {} of memory over this host's ranks, and {} is available; lower --sizes",
        workload.kind,
        show_bytes(workload.size.bytes),
        BinaryBytes(needed),
        BinaryBytes(available)
    );
    Ok(())
}
