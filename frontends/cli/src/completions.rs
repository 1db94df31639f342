//! `unisono completions`: the script with which a shell completes our command lines.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use clap_complete::Shell;
use unisono::{Kind, Op, Scalar, cuda};
use unisono_algorithms::Algorithm;

use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that will read it
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn main(arguments: &Arguments, definition: Command) -> Result<()> {
    let (name, mut script) = (definition.get_name().to_owned(), Vec::new());
    clap_complete::generate(arguments.shell, &mut with_names(definition), name, &mut script);
    Ok(output::print(String::from_utf8(script)?.trim_end())?)
}

/// The real parsers take many spellings of these names, so clap has no list of them.
fn with_names(command: Command) -> Command {
    command.mut_subcommands(with_names).mut_args(|argument| match names_for(&argument) {
        Some(names) => argument.value_parser(PossibleValuesParser::new(names)).default_value(None),
        None => argument,
    })
}

fn names_for(argument: &Arg) -> Option<Vec<String>> {
    fn spelt(names: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        names.into_iter().map(|name| name.to_string()).collect()
    }
    Some(match argument.get_long().unwrap_or(argument.get_id().as_str()) {
        "collective" | "collectives" => spelt(Kind::ALL),
        "route" => spelt(Algorithm::names().iter().chain(cuda::ROUTES.iter())),
        "type" => spelt(Scalar::ALL),
        "op" => spelt(Op::ALL),
        _ => return None,
    })
}
