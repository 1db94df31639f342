//! `unisono perf`: measures collectives, and checks their results.

mod buffers;
mod check;
mod job;
mod plan;
mod report;
mod timing;
mod traffic;
mod values;
mod workload;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::builder::{StringValueParser, TypedValueParser};
use unisono::launch::LocalBootstrap;
use unisono::{Bootstrap, Context, Kind, Op, text};

use crate::run::{self, Bind};
use crate::sizes::Sweep;
use buffers::Memory;
use plan::Plan;
use report::Format;

const DEFAULT_RANKS: u32 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collective, such as allreduce, bcast or reduce-scatter, or `all`
    #[arg(default_value = "allreduce", value_parser = parse_collectives)]
    collective: &'static [Kind],
    /// How many ranks to start [default: 2, or the job's under `unisono run`]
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

fn parse_collectives(name: &str) -> unisono::Result<&'static [Kind]> {
    if name.trim().eq_ignore_ascii_case("all") {
        return Ok(Kind::ALL);
    }
    let kind: Kind = name.parse()?;
    Ok(Kind::ALL.chunks(1).find(|only| *only == [kind]).expect("every collective is listed"))
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    if LocalBootstrap::is_launched() { join_job(arguments) } else { start_job(arguments) }
}

fn start_job(arguments: &Arguments) -> Result<ExitCode> {
    LocalBootstrap::refuse_other_launchers()?;
    let ranks = arguments.ranks.unwrap_or(DEFAULT_RANKS);
    // A mistake is reported once, before any rank starts.
    Plan::new(arguments, ranks)?;
    let program = env::current_exe().context("cannot find this program, to start it as the ranks")?;
    let command_line: Vec<OsString> = [program.into()].into_iter().chain(env::args_os().skip(1)).collect();
    run::launch(ranks, Bind::Auto, &command_line)
}

fn join_job(arguments: &Arguments) -> Result<ExitCode> {
    let mut bootstrap = LocalBootstrap::from_environment()?;
    let ranks = bootstrap.size();
    let asked = arguments.ranks.unwrap_or(ranks);
    ensure!(asked == ranks, "-n asks for {asked} ranks, but this job has {ranks}");
    let plan = Plan::new(arguments, ranks)?;
    let context = Context::builder().bootstrap(&mut bootstrap).build()?;
    job::run(&context, arguments, &plan)?;
    Ok(ExitCode::SUCCESS)
}
