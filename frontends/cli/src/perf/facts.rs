//! Finds what the results say of their run: the job, its hardware and its settings.

use std::collections::BTreeSet;
use std::time::SystemTime;
use std::{env, iter};

use anyhow::Result;
use sysinfo::System;
use unisono::settings::TABLE;
use unisono::{Context, Network, PortReport};

use super::placement::Placement;
use super::plan::Plan;
use super::room;
use crate::exchange::gather_in;
use crate::machine::{Machine, value_given};
use crate::output::plain;
use crate::results::{Run, VERSION};

/// All ranks call this, and rank 0 gets the answer. No text in it has a line break.
pub fn of_run(context: &Context, plan: &Plan, placement: &Placement) -> Result<Option<Run>> {
    let Machine { version, host, cpu, cores, isa } = Machine::with_cores(placement.cores);
    let all = gather_in(&context.world(), &[cpu, isa, System::kernel_version().unwrap_or_default()])?;
    if context.world().rank() != 0 {
        return Ok(None);
    }
    let [cpu, isa, kernel] = [0, 1, 2].map(|fact| {
        let values = BTreeSet::from_iter(all.iter().map(|facts| plain(&facts[fact])));
        Some(Vec::from_iter(values).join(", "))
    });
    let settings =
        TABLE.iter().filter_map(|setting| Some(format!("{}={}", setting.name, value_given(setting)?)));
    let arguments = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    Ok(Some(Run {
        format_version: VERSION,
        started_unix: SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs()),
        complete: Some(false),
        planned: Some(plan.results),
        ranks: placement.ranks,
        hosts: Some(placement.hosts),
        nodes: plan.shape.nodes(),
        network: plan.shape.network.map(|(_, name)| name.to_owned()),
        launcher: Some(placement.launcher.to_string()),
        debug_build: Some(cfg!(debug_assertions)),
        settings: plain(&Vec::from_iter(settings).join(" ")),
        profile: Some(plain(&profile(context))),
        gpus: plan.gpus.count(),
        gpu: plan.gpus.models().as_deref().map(plain),
        version: Some(version.to_owned()),
        host: Some(plain(&host)),
        cpu,
        cores: Some(cores),
        isa,
        host_memory_bytes: Some(room::host_memory().total_memory()),
        kernel,
        ports: plan
            .shape
            .network
            .filter(|&(network, _)| network == Network::Rdma)
            .and_then(|_| ports(context)),
        command: Some(plain(&shell_words::join(iter::once("unisono".to_owned()).chain(arguments)))),
    }))
}

/// The digest tells a file from what it held before it was tuned again.
fn profile(context: &Context) -> String {
    match context.profile() {
        Some(profile) => format!("{} (digest {:08x})", profile.file().display(), profile.digest() as u32),
        None => "none".to_owned(),
    }
}

fn ports(context: &Context) -> Option<String> {
    let survey = unisono::survey(&context.settings()).ok()?;
    let describe = |PortReport { facts, .. }: &PortReport| {
        format!("{} ({}, {} Gbit/s)", facts.name(), facts.link_layer, facts.gigabits)
    };
    Some(Vec::from_iter(survey.ports.iter().filter(|port| port.rail.is_some()).map(describe)).join(", "))
}
