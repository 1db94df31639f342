//! `unisono perf`: measures collectives, and checks their results.

pub(crate) mod buffers;
mod check;
mod gpus;
mod job;
pub(crate) mod placement;
mod plan;
mod report;
pub(crate) mod timing;
mod values;
pub(crate) mod workload;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::builder::{StringValueParser, TypedValueParser};
use unisono::launch::{self, Launcher};
use unisono::{Context, Kind, Op, cuda, text};

use crate::exchange::report_once;
use crate::memory::Memory;
use crate::output::Format;
use crate::run::{self, Bind};
use crate::sizes::Sweep;
use gpus::Gpus;
use placement::Placement;
use plan::{Plan, Shape};

const DEFAULT_RANKS: u32 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collective, such as allreduce, bcast or reduce-scatter, or `all`
    #[arg(default_value = "allreduce", value_parser = parse_collectives)]
    collective: &'static [Kind],
    /// How many ranks to start [default: 2, or the job's under a launcher]
    #[arg(short = 'n', long, value_parser = run::parse_ranks, allow_negative_numbers = true)]
    ranks: Option<u32>,
    #[command(flatten)]
    sweep: Sweep,
    /// The operation of a reduction, such as sum, max, avg, bxor or minloc
    #[arg(long, default_value = "sum")]
    op: Op,
    /// Use one buffer as source and destination
    #[arg(long)]
    in_place: bool,
    /// Where the buffers are
    #[arg(long, value_enum, ignore_case = true, default_value = "host")]
    memory: Memory,
    /// Force a route; `unisono explain` lists them
    #[arg(long, value_name = "NAME", value_parser = StringValueParser::new().map(|name| name.to_lowercase()))]
    route: Option<String>,
    /// How long to measure each size, such as 20ms or 2s
    #[arg(long, default_value = "100ms", value_parser = text::duration)]
    time: Duration,
    /// Do not check the results
    #[arg(long)]
    no_check: bool,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
}

impl Arguments {
    /// The library's name for `--route`, which may also be typed as the results show it.
    fn forced_route(&self) -> Option<&str> {
        let typed = self.route.as_deref()?;
        let is_on_host = |name: &&str| *name != "auto" && cuda::route(name).is_none();
        Some(typed.strip_prefix(&cuda::staged("")).filter(is_on_host).unwrap_or(typed))
    }

    /// The route for GPU memory that `--route` names or starts with.
    fn gpu_route(&self) -> Option<&'static str> {
        cuda::route(self.route.as_deref()?.split('/').next()?)
    }
}

fn parse_collectives(name: &str) -> unisono::Result<&'static [Kind]> {
    if name.trim().eq_ignore_ascii_case("all") {
        return Ok(Kind::ALL);
    }
    let kind: Kind = name.parse()?;
    Ok(Kind::ALL.chunks(1).find(|only| *only == [kind]).expect("every collective is listed"))
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    match Launcher::detect()? {
        Some(launcher) => join_job(arguments, launcher),
        None => start_job(arguments),
    }
}

fn start_job(arguments: &Arguments) -> Result<ExitCode> {
    let ranks = arguments.ranks.unwrap_or(DEFAULT_RANKS);
    // A mistake is reported once, before any rank starts.
    let shape = Shape::of_local_ranks(ranks)?;
    let gpus = match arguments.memory {
        Memory::Cuda => Gpus::of_local_ranks(ranks, shape.nodes)?,
        Memory::Host | Memory::Shared => Gpus::default(),
    };
    Plan::new(arguments, shape, gpus)?;
    let program = env::current_exe().context("cannot find this program, to start it as the ranks")?;
    let command_line: Vec<OsString> = [program.into()].into_iter().chain(env::args_os().skip(1)).collect();
    run::launch(ranks, Bind::Auto, &command_line)
}

fn join_job(arguments: &Arguments, launcher: Launcher) -> Result<ExitCode> {
    let mut job = launch::join()?;
    let placement = Placement::exchange(launcher, job.as_mut())?;
    if report_once(job.as_mut(), check_start(arguments, placement.ranks))?.is_none() {
        return Ok(ExitCode::FAILURE);
    }
    // Only a context knows which ranks are a node, and the routes depend on that.
    let context = Context::builder().bootstrap(job.as_mut()).build()?;
    let gpus = match arguments.memory {
        Memory::Cuda => Gpus::open(job.as_mut(), &context)?,
        Memory::Host | Memory::Shared => Some(Gpus::default()),
    };
    let Some(gpus) = gpus else { return Ok(ExitCode::FAILURE) };
    let plan = Plan::new(arguments, Shape::of(&context, &placement), gpus);
    let Some(plan) = report_once(job.as_mut(), plan)? else { return Ok(ExitCode::FAILURE) };
    job::run(&context, arguments, &plan, &placement)
}

fn check_start(arguments: &Arguments, ranks: u32) -> Result<()> {
    let asked = arguments.ranks.unwrap_or(ranks);
    ensure!(asked == ranks, "-n asks for {asked} ranks, but this job has {ranks}");
    Ok(unisono::settings_from_environment().map(drop)?)
}
