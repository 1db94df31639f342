//! The `unisono` command.

mod aggregate;
mod chart;
mod compare;
mod completions;
mod exchange;
mod exec;
mod explain;
mod machine;
mod manual;
mod memory;
mod output;
mod perf;
mod probe;
mod replace;
mod report;
mod results;
mod run;
mod simulate;
mod sizes;
mod traffic;
mod tune;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

/// The status of a command line that cannot be read.
const BAD_USAGE: u8 = 2;

/// Starts, measures and explains collectives.
#[derive(Parser)]
#[command(name = "unisono", version)]
enum Command {
    /// Start the ranks of a program on this node
    Run(run::Arguments),
    /// Run an unchanged MPI program with its collectives on Unisono
    Exec(exec::Arguments),
    /// Measure collectives over sizes, types, routes, teams and kinds of memory, and check their results
    Perf(Box<perf::Arguments>),
    /// Make the HTML report of results that `perf` has saved
    Report(report::Arguments),
    /// Compare two files of results, and fail if the later is slower beyond the noise
    Compare(compare::Arguments),
    /// Measure the routes and their parameters on this machine, and write a profile that later jobs load
    Tune(tune::Arguments),
    /// Show what this machine offers, and why not the rest; under a launcher, compare and test the nodes
    Probe(probe::Arguments),
    /// Show which route a collective takes, and why
    Explain(explain::Arguments),
    /// Combine the allreduces, reduces and barriers of jobs, on a DPU or a spare host
    Aggregate(aggregate::Arguments),
    /// Model how long each route takes on a described cluster
    Simulate(Box<simulate::Arguments>),
    /// Print the script with which a shell completes these commands
    Completions(completions::Arguments),
    /// Write the man pages into a folder
    Manual(manual::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Run(arguments)) => run::main(&arguments),
        Ok(Command::Exec(arguments)) => exec::main(&arguments),
        Ok(Command::Perf(arguments)) => perf::main(&arguments),
        Ok(Command::Report(arguments)) => report::main(&arguments).map(|()| ExitCode::SUCCESS),
        Ok(Command::Compare(arguments)) => compare::main(&arguments),
        Ok(Command::Tune(arguments)) => tune::main(&arguments),
        Ok(Command::Probe(arguments)) => probe::main(&arguments),
        Ok(Command::Explain(arguments)) => explain::main(&arguments).map(|()| ExitCode::SUCCESS),
        Ok(Command::Aggregate(arguments)) => aggregate::main(arguments).map(|()| ExitCode::SUCCESS),
        Ok(Command::Simulate(arguments)) => simulate::main(&arguments).map(|()| ExitCode::SUCCESS),
        Ok(Command::Completions(arguments)) => {
            completions::main(&arguments, Command::command()).map(|()| ExitCode::SUCCESS)
        }
        Ok(Command::Manual(arguments)) => {
            manual::main(&arguments, Command::command()).map(|()| ExitCode::SUCCESS)
        }
        Err(error) => return report_usage(&error),
    };
    outcome.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Puts clap's complaint and its tips on one line, without the usage text that follows them.
fn report_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let complaint: Vec<String> = paragraphs
        .take_while(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    output::note(complaint.join("; "));
    ExitCode::from(BAD_USAGE)
}
