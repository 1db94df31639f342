//! Decides what a sweep measures, and refuses what cannot work, before anything is allocated.

use anyhow::{Result, bail, ensure};
use indicatif::BinaryBytes;
use serde::Serialize;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use unisono::text::{self, show_bytes};
use unisono::{Context, Network, Question, Settings};

use super::Arguments;
use super::buffers::Memory;
use super::placement::Placement;
use super::workload::Workload;
use crate::explain::question;
use crate::traffic;

/// A collective of `all` that the forced route does not serve.
#[derive(Serialize)]
pub struct Skipped {
    pub collective: &'static str,
    pub reason: String,
}

/// What a plan depends on, of the job.
#[derive(Clone, Copy)]
pub struct Shape {
    ranks: u32,
    /// Those that draw on this host's memory, whichever node they are taken for.
    ranks_here: u32,
    pub nodes: u32,
    /// With its name.
    pub network: Option<(Network, &'static str)>,
}

impl Shape {
    pub fn of(context: &Context, &Placement { ranks, ranks_here, .. }: &Placement) -> Self {
        let nodes = (0..).zip(context.nodes()).filter(|(rank, first)| rank == first).count() as u32;
        Self { ranks, ranks_here, nodes, network: traffic::network(&context.stats()) }
    }

    /// Of ranks that are yet to start here. Without shared memory each will be a node.
    pub fn of_local_ranks(ranks: u32) -> Result<Self> {
        let is_shm = |name: &String| text::choose("transport", name, [("shm", ())]).is_ok();
        let may_share =
            unisono::settings_from_environment()?.transports.is_none_or(|all| all.iter().any(is_shm));
        Ok(Self { ranks, ranks_here: ranks, nodes: if may_share { 1 } else { ranks }, network: None })
    }
}

pub struct Plan {
    pub shape: Shape,
    pub workloads: Vec<Workload>,
    pub skipped: Vec<Skipped>,
}

impl Plan {
    pub fn new(arguments: &Arguments, shape: Shape) -> Result<Self> {
        let Shape { ranks, ranks_here, .. } = shape;
        let &Arguments { collective: kinds, ref sweep, op, in_place, memory, .. } = arguments;
        let scalar = sweep.scalar;
        ensure!(memory != Memory::Cuda, "this build has no CUDA back end; use --memory host or shared");
        ensure!(
            op.applies_to(scalar) || !kinds.iter().any(|kind| kind.reduces()),
            "--op {op} is not defined on --type {scalar}"
        );
        let mut settings = unisono::settings_from_environment()?;
        settings.routes.extend(arguments.route.iter().map(|route| (None, route.clone())));

        let mut plan = Self { shape, workloads: Vec::new(), skipped: Vec::new() };
        for &kind in kinds {
            let workload = |size| Workload { kind, ranks, scalar, op, in_place, size };
            let workloads: Vec<_> = sweep.sizes(kind, ranks).into_iter().map(workload).collect();
            match find_routes(&settings, shape, &workloads) {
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

fn find_routes(settings: &Settings, shape: Shape, workloads: &[Workload]) -> unisono::Result<()> {
    let (nodes, network) = (shape.nodes, shape.network.unwrap_or_default().0);
    workloads.iter().try_for_each(|workload| {
        let question = question(workload.kind, workload.ranks, workload.scalar, workload.size);
        unisono::explain(settings, &Question { nodes, network, ..question }).chosen.map(drop)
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
