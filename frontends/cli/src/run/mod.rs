//! `unisono run`: starts local ranks.

mod cores;
mod supervisor;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{self, PTracer, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

pub use cores::{Bind, usable_cores};
use supervisor::Supervisor;

use crate::output;

const MOST_RANKS: u32 = 1024;
/// For the standard streams, signal handling and whatever we inherited.
const SPARE_DESCRIPTORS: u64 = 64;
/// The statuses with which a shell says that it could not start a program.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_parser = parse_ranks, allow_negative_numbers = true)]
    ranks: u32,
    /// Whether each rank is tied to a core
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    bind: Bind,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn parse_ranks(text: &str) -> Result<u32> {
    let ranks = text.trim().parse().ok().filter(|ranks| (1..=MOST_RANKS).contains(ranks));
    ranks.with_context(|| format!("a job has 1 to {MOST_RANKS} ranks"))
}

/// Under a launcher, `-n` can only repeat the job's size.
pub fn check_ranks(asked: Option<u32>, ranks: u32) -> Result<()> {
    let asked = asked.unwrap_or(ranks);
    ensure!(asked == ranks, "-n asks for {asked} ranks, but this job has {ranks}");
    Ok(())
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    launch(arguments.ranks, arguments.bind, &arguments.command)
}

/// Starts this program's own command line as each rank.
pub fn launch_again(ranks: u32, bind: Bind) -> Result<ExitCode> {
    let program = env::current_exe().context("cannot find this program, to start it as the ranks")?;
    let command_line: Vec<OsString> = [program.into()].into_iter().chain(env::args_os().skip(1)).collect();
    launch(ranks, bind, &command_line)
}

/// Runs a command line as each rank, and returns the job's status when all have ended.
pub fn launch(ranks: u32, bind: Bind, command_line: &[OsString]) -> Result<ExitCode> {
    let (program, arguments) = command_line.split_first().context("no program was named")?;
    reserve_descriptors(ranks)?;
    let masks = bind.masks(ranks).context("cannot read the affinity mask")?;
    let supervisor = Supervisor::new().context("cannot watch for signals")?;
    let launcher = process::getpid();
    let started = unisono::launch::spawn(ranks, |rank| {
        let mask = masks.as_ref().map(|masks| masks[rank as usize]);
        let mut command = Command::new(program);
        command.args(arguments).stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        // SAFETY: the hook only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || become_rank(launcher, mask.as_ref())) };
        command
    });
    match started {
        Ok(children) => supervisor.wait_for(children),
        Err(error) => Ok(report_not_started(program, &error)),
    }
}

/// Says why, and gives the status with which to end.
pub fn report_not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    output::note(format_args!("cannot start {}: {error}", program.display()));
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into()
}

fn become_rank(launcher: Pid, mask: Option<&CpuSet>) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // No signal comes from a launcher that died before the request.
    if process::getppid() != Some(launcher) {
        return Err(Errno::SRCH.into());
    }
    // Lets the launcher's descendants read this rank under Yama. Without Yama it fails, and is not needed.
    process::set_ptracer(PTracer::ProcessID(launcher)).ok();
    Ok(mask.map_or(Ok(()), |mask| sched_setaffinity(None, mask))?)
}

/// While they start, the launcher holds both ends of a socket pair for each rank.
fn reserve_descriptors(ranks: u32) -> Result<()> {
    let needed = 2 * u64::from(ranks) + SPARE_DESCRIPTORS;
    let limit = process::getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|soft| soft < needed) {
        ensure!(
            limit.maximum.is_none_or(|hard| hard >= needed),
            "{ranks} ranks need {needed} file descriptors, which is over the hard limit; raise `ulimit -Hn`"
        );
        process::setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit })
            .context("cannot raise the limit on file descriptors")?;
    }
    Ok(())
}
