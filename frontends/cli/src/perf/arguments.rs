//! The command line. An option that says what is measured takes a list, and the sweep has every combination.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueHint;
use clap::builder::{PathBufValueParser, TypedValueParser};
use unisono::{Kind, Op, Scalar, Settings, text};

use super::buffers::ALIGNMENT;
use super::manner::{Data, Mode};
use super::teams::Grouping;
use crate::memory::Memory;
use crate::output::Format;
use crate::results::file::File;
use crate::run;
use crate::sizes::Sizes;

const SWEPT: &str = "What is measured (commas make a list, and every combination is measured)";

#[derive(clap::Args)]
pub struct Arguments {
    /// Collectives with commas between them, such as allreduce, bcast or reduce-scatter, or `all`
    #[arg(default_value = "allreduce", num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = |name: &str| one_or_all(name, Kind::ALL))]
    collective: Vec<&'static [Kind]>,
    /// How many ranks to start [default: 2, or the job's under a launcher]
    #[arg(short = 'n', long, value_parser = run::parse_ranks, allow_negative_numbers = true)]
    pub(super) ranks: Option<u32>,
    /// How long to measure each size, such as 20ms or 2s
    #[arg(long, default_value = "100ms", value_parser = text::duration)]
    pub(super) time: Duration,
    /// How often to go through the whole sweep; several passes show how times wander
    #[arg(long, value_name = "PASSES", default_value_t = 1, allow_negative_numbers = true)]
    #[arg(value_parser = |typed: &str| text::integer(typed, 1..=1000_u32))]
    pub(super) repeat: u32,
    /// Also measure how much of a call is hidden behind computation
    #[arg(long)]
    pub(super) overlap: bool,
    /// Do not check the results
    #[arg(long)]
    pub(super) no_check: bool,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub(super) format: Format,
    /// Also keep the results, as they come, in a .json, .csv or .html file; give it again for another
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(File::named))]
    pub(super) output: Vec<File>,
    /// List what would be measured, and stop
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Bytes in a rank's largest buffer: FIRST:LAST (doubling), FIRST:LAST:FACTOR, or a list with commas
    #[arg(long, default_value = "8:16M", help_heading = SWEPT)]
    pub(super) sizes: Sizes,
    /// The type of the elements, such as i32, u8, bf16, f64, complex_f32 or located_f64, or `all`
    #[arg(long = "type", value_name = "TYPE", default_value = "f32", value_delimiter = ',', help_heading = SWEPT)]
    #[arg(value_parser = |name: &str| one_or_all(name, Scalar::ALL))]
    scalar: Vec<&'static [Scalar]>,
    /// The operation of a reduction, such as sum, max, avg, bxor or minloc, or `all`
    #[arg(long, default_value = "sum", value_delimiter = ',', help_heading = SWEPT)]
    #[arg(value_parser = |name: &str| one_or_all(name, Op::ALL))]
    op: Vec<&'static [Op]>,
    /// A route to force, `auto` for the selector's choice, or `all` for that and every route that serves
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = SWEPT)]
    #[arg(value_parser = |name: &str| anyhow::Ok(name.trim().to_lowercase()))]
    pub(super) route: Vec<String>,
    /// The teams, which all run at once: world, reversed, first:N, blocks:N, stride:N, nodes, leaders or rails
    #[arg(long, value_name = "SHAPE", default_value = "world", value_delimiter = ',', help_heading = SWEPT)]
    pub(super) team: Vec<Grouping>,
    /// Where the buffers are
    #[arg(long, value_enum, ignore_case = true, default_value = "host", value_delimiter = ',', help_heading = SWEPT)]
    pub(super) memory: Vec<Memory>,
    /// Use one buffer as source and destination; `--in-place=no,yes` measures both
    #[arg(long, value_name = "SWITCH", num_args = 0..=1, require_equals = true, help_heading = SWEPT)]
    #[arg(default_value = "no", default_missing_value = "yes", value_delimiter = ',', value_parser = text::switch)]
    pub(super) in_place: Vec<bool>,
    /// How a call is made [default: blocking, or non-blocking with --overlap]
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', help_heading = SWEPT)]
    mode: Vec<Mode>,
    /// Whether the source is written before each call
    #[arg(long, value_enum, ignore_case = true, default_value = "reused", value_delimiter = ',', help_heading = SWEPT)]
    pub(super) data: Vec<Data>,
    /// How far beyond the start of a page the buffers begin
    #[arg(long, value_name = "BYTES", default_value = "0", value_delimiter = ',', help_heading = SWEPT)]
    #[arg(allow_negative_numbers = true, value_parser = parse_offset)]
    pub(super) offset: Vec<u64>,
    /// off or on, in place of UNISONO_PROGRESS_THREAD [default: the setting, or both with --overlap]
    #[arg(long, value_name = "SWITCH", value_delimiter = ',', value_parser = text::switch, help_heading = SWEPT)]
    progress_thread: Vec<bool>,
}

impl Arguments {
    pub(super) fn collectives(&self) -> Vec<Kind> {
        distinct(&self.collective.concat())
    }

    pub(super) fn scalars(&self) -> Vec<Scalar> {
        self.scalar.concat()
    }

    pub(super) fn ops(&self) -> Vec<Op> {
        self.op.concat()
    }

    pub(super) fn modes(&self) -> Vec<Mode> {
        match self.mode[..] {
            [] if self.overlap => vec![Mode::NonBlocking],
            [] => vec![Mode::Blocking],
            _ => self.mode.clone(),
        }
    }

    pub(super) fn progress_threads(&self, settings: &Settings) -> Vec<bool> {
        match self.progress_thread[..] {
            [] if self.overlap => vec![false, true],
            [] => vec![settings.progress_thread],
            _ => distinct(&self.progress_thread),
        }
    }

    pub(super) fn uses_gpus(&self) -> bool {
        self.memory.contains(&Memory::Cuda)
    }
}

/// Each value once, in the order in which they were typed.
pub fn distinct<T: Clone + PartialEq>(values: &[T]) -> Vec<T> {
    let firsts = values.iter().enumerate().filter(|&(at, value)| !values[..at].contains(value));
    firsts.map(|(_, value)| value.clone()).collect()
}

fn one_or_all<T: FromStr + PartialEq>(name: &str, all: &'static [T]) -> Result<&'static [T], T::Err> {
    if name.trim().eq_ignore_ascii_case("all") {
        return Ok(all);
    }
    let one: T = name.parse()?;
    Ok(all.chunks(1).find(|only| only[0] == one).expect("every value is listed"))
}

fn parse_offset(typed: &str) -> Result<u64> {
    let bytes = text::bytes(typed)?;
    ensure!(bytes < ALIGNMENT as u64, "an offset is less than {ALIGNMENT} bytes");
    Ok(bytes)
}
