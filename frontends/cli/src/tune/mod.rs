//! `unisono tune`: measures routes and parameters, and writes a profile or checks the choices that jobs make.

mod bench;
mod contest;
mod job;
mod parameters;
mod report;
mod routes;
mod store;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use unisono::launch::{self, Launcher};
use unisono::profile::{Profile, default_file};
use unisono::settings::ProfileSource;
use unisono::{Kind, Op, Scalar, Settings, text};

use crate::exchange::report_once;
use crate::perf::placement::Placement;
use crate::perf::room;
use crate::perf::workload::Workload;
use crate::run::{self, Bind};
use crate::sizes::Size;
use bench::Habit;
use store::Store;

/// The default of `--largest`.
const LARGEST_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Measure only the routes of these collectives [default: all, and the parameters]
    #[arg(value_name = "COLLECTIVE")]
    collectives: Vec<Kind>,
    /// How many ranks to start [default: one for each core, or the job's under a launcher]
    #[arg(short = 'n', long, value_parser = run::parse_ranks, allow_negative_numbers = true)]
    ranks: Option<u32>,
    /// Write nothing, and show how near the routes that a job takes now come to the best
    #[arg(long)]
    check: bool,
    /// The longest that it may measure, such as 20s or 5min
    #[arg(long, default_value = "90s", value_parser = text::duration)]
    time: Duration,
    /// The longest that one route is timed at a stretch, unless a call takes longer
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = text::duration)]
    sample: Duration,
    /// The most bytes in a rank's largest buffer
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = text::bytes)]
    largest: u64,
    /// What programs do with their buffers between calls
    #[arg(long, value_enum, ignore_case = true, default_value = "both")]
    buffers: Habit,
    /// The profile to write [default: the file in UNISONO_PROFILE, or ~/.config/unisono/profile]
    #[arg(short, long, value_name = "FILE", conflicts_with = "check")]
    output: Option<PathBuf>,
}

/// Which calls are measured.
struct Scope {
    kinds: Vec<Kind>,
    largest: u64,
    habit: Habit,
}

impl Scope {
    /// The call that needs the most memory.
    fn heaviest(&self, ranks: u32) -> Option<Workload> {
        let largest =
            |&kind: &Kind| Some(workload(kind, ranks, routes::blocks(kind, ranks, self.largest).pop()?));
        self.kinds.iter().filter_map(largest).max_by_key(Workload::footprint)
    }
}

impl Arguments {
    fn scope(&self) -> Scope {
        let is_named = |kind: &Kind| self.collectives.is_empty() || self.collectives.contains(kind);
        Scope {
            kinds: Kind::ALL.iter().copied().filter(is_named).collect(),
            largest: self.largest,
            habit: self.buffers,
        }
    }

    fn store(&self, settings: &Settings) -> Result<Store> {
        let named = if let ProfileSource::File(file) = &settings.profile { Some(file) } else { None };
        let file = self.output.as_ref().or(named).cloned().or_else(default_file);
        Ok(Store { file: file.context("this user has no home; name a file with --output")? })
    }

    /// The environment's settings, unless so many ranks cannot be measured.
    fn check_start(&self, ranks: u32, ranks_here: u32) -> Result<Settings> {
        run::check_ranks(self.ranks, ranks)?;
        ensure!(ranks > 1, "one rank has no routes to choose from; start at least 2");
        self.scope().heaviest(ranks).iter().try_for_each(|it| room::on_host(it, ranks_here, "--largest"))?;
        Ok(unisono::settings_from_environment()?)
    }
}

/// A call with so many bytes in one rank's block. If it reduces, it sums 32-bit floats.
fn workload(kind: Kind, ranks: u32, block_bytes: u64) -> Workload {
    let scalar = Scalar::F32;
    let blocks = if kind.has_wide_source() || kind.has_wide_destination() { ranks } else { 1 };
    let size = Size { bytes: block_bytes * u64::from(blocks), block: block_bytes / scalar.size() as u64 };
    Workload { kind, ranks, scalar, op: Op::Sum, in_place: false, size }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let Some(launcher) = Launcher::detect()? else { return start_job(arguments) };
    let mut job = launch::join()?;
    let placement = Placement::exchange(launcher, job.as_mut())?;
    let settings = arguments.check_start(placement.ranks, placement.ranks_here);
    let Some(settings) = report_once(job.as_mut(), settings)? else { return Ok(ExitCode::FAILURE) };
    if arguments.check { job::check(job, arguments, settings) } else { job::tune(job, arguments, settings) }
}

fn start_job(arguments: &Arguments) -> Result<ExitCode> {
    let ranks = arguments.ranks.unwrap_or(run::usable_cores().max(2));
    // A mistake is reported once, before any rank starts.
    let settings = arguments.check_start(ranks, ranks)?;
    match arguments.check {
        true => Profile::find(&settings.profile).map(drop)?,
        false => arguments.store(&settings)?.open().map(drop)?,
    }
    run::launch_again(ranks, Bind::Auto)
}
