//! Checks and times one case at one size.

use std::time::Duration;

use anyhow::Result;
use unisono::{Collective, Context, Kind, Team, cuda};

use super::Arguments;
use super::buffers::Buffers;
use super::case::Case;
use super::check::Trial;
use super::manner::Data;
use super::overlap::{self, Work};
use super::requests::Requests;
use super::timing::{Latency, Rhythm, Timer};
use super::workload::Workload;
use crate::memory::Memory;
use crate::results::Row;
use crate::traffic::Interval;

/// The reference is timed for this share of a cell's time.
const REFERENCE_SHARE: f64 = 0.02;

/// A rank's place among teams that run at once.
#[derive(Clone)]
pub struct Seat {
    pub team: Team,
    /// The members of all those teams. They keep in step, and a sample is that of the slowest.
    pub crowd: Team,
}

pub fn measure(
    context: &Context,
    arguments: &Arguments,
    Seat { team, crowd }: &Seat,
    (case, workload): (&Case, Workload),
    mut buffers: Buffers,
) -> Result<Row> {
    let (kind, mode) = (workload.kind, case.manner.mode);
    let checked = !arguments.no_check && kind.moves_data();
    let check = |buffers: &mut Buffers, root, round| match checked {
        true => Trial { workload, root, round }.run(team, buffers, mode),
        false => Ok(()),
    };

    check(&mut buffers, 0, 0)?;
    // This touches every page. Zeros also stay zeros when they are reduced in place again and again.
    buffers.fill(0);
    buffers.upload()?;
    let requests = Requests::new(team, &mut buffers, mode);
    let rewrite = || requests.rewrite();
    let rhythm = Rhythm::new(kind, team.size(), (case.manner.data == Data::Fresh).then_some(&rewrite));
    let mut timer = Timer::warm_up_in(rhythm, crowd, arguments.time, |root| requests.run(root, Work::NONE))?;
    let before = context.stats();
    let samples = timer.sample()?;
    let mut interval = Interval { before, after: context.stats() };
    let (counts, latency) = ((timer.samples, timer.batch), Latency::of(crowd, samples)?);
    let reference = time_barrier(crowd, arguments.time.mul_f64(REFERENCE_SHARE))?;
    if crowd.size() > team.size() {
        // The barriers between the teams may have used a network that no team needs.
        let before = context.stats();
        (0..team.size()).try_for_each(|root| requests.run(root, Work::NONE))?;
        interval = Interval { before, after: context.stats() };
    }

    let median_of = |call: &dyn Fn(u32) -> unisono::Result<()>| {
        let samples = Timer::warm_up_in(rhythm, crowd, arguments.time, call)?.sample()?;
        Latency::of(crowd, samples).map(|latency| latency.median)
    };
    let with_work = |work: Work| {
        let alone = |_| {
            work.run();
            Ok(())
        };
        anyhow::Ok((median_of(&alone)?, median_of(&|root| requests.run(root, work))?))
    };
    let overlap = arguments.overlap.then(|| with_work(Work::lasting(latency.median))).transpose()?;
    drop(requests);
    check(&mut buffers, team.size() - 1, 1)?;

    // No rank gets through this before all have passed their checks.
    let mechanism = interval.mechanism(crowd)?;
    let algorithm_bandwidth = workload.size.bytes as f64 / latency.median / 1e9;
    Ok(Row {
        teams: Some(crowd.size() / team.size()),
        team_ranks: Some(team.size()),
        bytes: workload.size.bytes,
        samples: Some(counts.0),
        calls_per_sample: Some(counts.1),
        min_us: Some(latency.min * 1e6),
        median_us: latency.median * 1e6,
        p99_us: Some(latency.p99 * 1e6),
        mean_us: Some(latency.mean * 1e6),
        noise_percent: Some(latency.noise * 100.0),
        reference_us: Some(reference * 1e6),
        algbw_gb_s: Some(algorithm_bandwidth),
        busbw_gb_s: Some(algorithm_bandwidth * workload.bus_factor()),
        compute_us: overlap.map(|(alone, _)| alone * 1e6),
        overlapped_us: overlap.map(|(_, both)| both * 1e6),
        overlap_percent: overlap.map(|(alone, both)| overlap::percent(latency.median, alone, both)),
        route: interval.route(kind).map(|route| full_name(route, kind, case.subject.memory)),
        mechanism,
        checked,
        ..case.row()
    })
}

/// It is the same call beside every cell, so where its time changes within a run, the machine has changed.
fn time_barrier(team: &Team, time: Duration) -> unisono::Result<f64> {
    let barrier = |_| team.run(Collective::barrier().on_any_route());
    let samples = Timer::warm_up(team, Kind::Barrier, time, barrier)?.sample()?;
    Latency::of(team, samples).map(|latency| latency.median)
}

/// The statistics count a staged call under its host route.
fn full_name(route: String, kind: Kind, memory: Memory) -> String {
    let is_staged = memory == Memory::Cuda && kind.moves_data() && cuda::route(&route).is_none();
    if is_staged { cuda::staged(&route) } else { route }
}
