//! What each rank does: measures the workloads in turn, while rank 0 reports.

use anyhow::{Context as _, Result};
use unisono::text::show_bytes;
use unisono::{Collective, Context};

use super::Arguments;
use super::buffers::Buffers;
use super::check::Trial;
use super::placement::Placement;
use super::plan::Plan;
use super::report::{Report, Row};
use super::timing::{Latency, Timer};
use super::workload::Workload;
use crate::traffic::Interval;

pub fn run(context: &Context, arguments: &Arguments, plan: &Plan, placement: &Placement) -> Result<()> {
    let world = context.world();
    if let Some(route) = &arguments.route {
        world.force_route(Some(route.as_str()).filter(|&route| route != "auto"))?;
    }
    let mut report = (world.rank() == 0).then(|| Report::new(arguments, plan, placement));
    for &workload in &plan.workloads {
        let label = format!("{} of {}", workload.kind, show_bytes(workload.size.bytes));
        report.iter().for_each(|report| report.announce(&label));
        let row = measure(context, arguments, workload).context(label)?;
        let written = report.as_mut().map_or(Ok(()), |report| report.add(row));
        // If the output has closed, all ranks stop together, and none takes rank 0 for lost.
        let mut must_stop = [u8::from(written.is_err())];
        world.run(Collective::broadcast(&mut must_stop, 0).on_any_route())?;
        if must_stop == [1] {
            return written.context("cannot write the results");
        }
    }
    report.map_or(Ok(()), Report::finish).context("cannot write the results")
}

fn measure(context: &Context, arguments: &Arguments, workload: Workload) -> Result<Row> {
    let world = context.world();
    let mut buffers = Buffers::new(context, workload, arguments.memory)?;
    let is_checked = !arguments.no_check && workload.kind.moves_data();
    let check = |buffers: &mut Buffers, root, round| match is_checked {
        true => Trial { workload, root, round }.run(&world, buffers),
        false => Ok(()),
    };

    check(&mut buffers, 0, 0)?;
    // This touches every page. Zeros also stay zeros when they are reduced in place again and again.
    buffers.fill(0);
    let mut timer = Timer::warm_up(&world, workload.kind, arguments.time, buffers.caller(&world))?;
    let before = context.stats();
    let samples = timer.sample()?;
    let interval = Interval { before, after: context.stats() };
    let counts = (timer.samples, timer.batch);
    drop(timer);
    check(&mut buffers, world.size() - 1, 1)?;

    // No rank gets through these before all have passed their checks.
    let (latency, mechanism) = (Latency::of(&world, samples)?, interval.mechanism(&world)?);
    Ok(Row::new(&workload, &latency, counts, interval.route(workload.kind), mechanism, is_checked))
}
