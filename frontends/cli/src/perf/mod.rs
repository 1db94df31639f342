//! `unisono perf`: measures collectives, and checks their results.

mod arguments;
pub(crate) mod buffers;
mod case;
mod check;
mod facts;
mod gpus;
mod interrupt;
mod job;
pub(crate) mod manner;
mod measure;
pub(crate) mod overlap;
pub(crate) mod placement;
mod plan;
mod recorder;
pub(crate) mod requests;
pub(crate) mod room;
mod table;
mod teams;
pub(crate) mod timing;
mod values;
pub(crate) mod workload;

use std::process::ExitCode;

use anyhow::Result;
use unisono::launch::{self, Launcher};
use unisono::{Context, Settings};

use crate::exchange::report_once;
use crate::replace;
use crate::run::{self, Bind};
pub use arguments::Arguments;
use gpus::Gpus;
use placement::Placement;
use plan::{Plan, Shape};

const DEFAULT_RANKS: u32 = 2;

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    match Launcher::detect()? {
        Some(launcher) => join_job(arguments, launcher),
        None => start_job(arguments),
    }
}

fn start_job(arguments: &Arguments) -> Result<ExitCode> {
    let ranks = arguments.ranks.unwrap_or(DEFAULT_RANKS);
    // A mistake is reported once, before any rank starts.
    let settings = check_start(arguments, 0, ranks)?;
    let shape = Shape::of_local_ranks(&settings, ranks);
    let gpus =
        if arguments.uses_gpus() { Gpus::of_local_ranks(ranks, shape.nodes())? } else { Gpus::default() };
    let plan = Plan::new(arguments, &settings, shape, gpus)?;
    if arguments.dry_run {
        return plan.print(arguments).map(|()| ExitCode::SUCCESS);
    }
    // A bound rank's progress thread could only take turns with it.
    let has_threads = arguments.progress_threads(&settings).contains(&true);
    let bind = if has_threads && run::usable_cores() >= 2 * ranks { Bind::None } else { Bind::Auto };
    run::launch_again(ranks, bind)
}

fn join_job(arguments: &Arguments, launcher: Launcher) -> Result<ExitCode> {
    let mut job = launch::join()?;
    let (rank, placement) = (job.rank().0, Placement::exchange(launcher, job.as_mut())?);
    let Some(settings) = report_once(job.as_mut(), check_start(arguments, rank, placement.ranks))? else {
        return Ok(ExitCode::FAILURE);
    };
    // A context has a progress thread or not for all its life.
    let connect = |progress_thread| {
        let mut settings = settings.clone();
        settings.progress_thread = progress_thread;
        Ok(Context::builder().settings(settings).bootstrap(job.as_mut()).build()?)
    };
    let contexts =
        arguments.progress_threads(&settings).into_iter().map(connect).collect::<Result<Vec<_>>>()?;
    // Only a context knows which ranks are a node, and the routes depend on that.
    let context = &contexts[0];
    let gpus = if arguments.uses_gpus() { Gpus::open(job.as_mut(), context)? } else { Some(Gpus::default()) };
    let Some(gpus) = gpus else { return Ok(ExitCode::FAILURE) };
    let plan = Plan::new(arguments, &settings, Shape::of(context, &placement), gpus);
    match report_once(job.as_mut(), plan)? {
        None => Ok(ExitCode::FAILURE),
        Some(plan) if !arguments.dry_run => job::run(&contexts, arguments, &plan, &placement),
        Some(plan) if rank == 0 => plan.print(arguments).map(|()| ExitCode::SUCCESS),
        Some(_) => Ok(ExitCode::SUCCESS),
    }
}

fn check_start(arguments: &Arguments, rank: u32, ranks: u32) -> Result<Settings> {
    run::check_ranks(arguments.ranks, ranks)?;
    arguments.output.iter().filter(|_| rank == 0).try_for_each(|file| replace::check(&file.path))?;
    Ok(unisono::settings_from_environment()?)
}
