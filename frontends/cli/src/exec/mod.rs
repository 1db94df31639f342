//! `unisono exec`: becomes an MPI program, with our library preloaded.

mod binary;
mod preload;
mod sigpipe;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::ValueHint;

use crate::{output, run};

#[derive(clap::Args)]
pub struct Arguments {
    /// The library to preload, in place of the libunisono_mpi.so that came with this command
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns only if the program could not be started.
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (program, its_arguments) = arguments.command.split_first().context("no program was named")?;
    let library = arguments.library.clone().map_or_else(preload::installed_library, Ok)?;
    let list = preload::list_with(&env::var_os(preload::VARIABLE).unwrap_or_default(), &library)?;
    if let Some(reason) = binary::why_it_ignores_preloads(program) {
        output::note(format_args!("{} {reason}, so its MPI calls will not reach Unisono", program.display()));
    }
    let mut command = Command::new(program);
    command.args(its_arguments).env(preload::VARIABLE, list);
    sigpipe::pass_on(&mut command);
    Ok(run::report_not_started(program, &command.exec()))
}
