//! `unisono simulate`: how long each route would take on a cluster that is not at hand.

mod compare;
mod description;
mod measured;
mod plot;
mod report;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use unisono::{Kind, Op, Settings, text};
use unisono_simulate::{Call, Cluster, Key, Point, Survey};

use crate::memory::Memory;
use crate::output::{Format, counted, print};
use crate::sizes::{Size, Sweep};

const MOST_SIZES: usize = 64;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("task").required(true).multiple(true).args(["collective", "compare", "calibrate", "describe"]))]
pub struct Arguments {
    /// The collective, such as allreduce, bcast or reduce-scatter
    #[arg(requires = "ranks")]
    collective: Option<Kind>,
    /// Members of the team
    #[arg(short = 'n', long, allow_negative_numbers = true, requires = "collective", value_parser = count)]
    ranks: Option<u32>,
    /// The nodes that hold them, in runs that are as equal as can be [default: as many as they fill]
    #[arg(long, allow_negative_numbers = true, requires = "collective", conflicts_with = "ranks_per_node")]
    #[arg(value_parser = count)]
    nodes: Option<u32>,
    #[command(flatten)]
    sweep: Sweep,
    /// The operation of a reduction
    #[arg(long, default_value = "sum")]
    op: Op,
    /// Where the buffers are
    #[arg(long, value_enum, ignore_case = true, default_value = "host")]
    memory: Memory,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
    /// Draw time against size, and against scale up to --ranks
    #[arg(long, value_name = "FILE.svg", requires = "collective")]
    plot: Option<PathBuf>,
    /// The size at which time is drawn against scale [default: the middle one of --sizes]
    #[arg(long, value_name = "SIZE", requires = "plot", value_parser = text::bytes)]
    plot_size: Option<u64>,
    /// Print measured and modelled times for the results of `unisono perf`, as JSON or CSV
    #[arg(long, value_name = "FILE", conflicts_with = "collective")]
    compare: Vec<PathBuf>,
    /// Print the cluster's description, as --cluster reads it
    #[arg(long, conflicts_with_all = ["collective", "compare"])]
    describe: bool,
    #[command(flatten)]
    description: description::Arguments,
}

/// Takes `16k` too.
fn count(typed: &str) -> Result<u32> {
    let is_number = typed.trim().trim_end_matches(['k', 'K']).parse::<u32>().is_ok();
    let count = text::bytes(typed).ok().filter(|_| is_number).and_then(|count| count.try_into().ok());
    count.ok_or_else(|| anyhow::anyhow!("it is not a count such as 64 or 16k"))
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let compared = measured::read(&arguments.compare)?;
    let cluster = arguments.description.cluster(&compared)?;
    match arguments.collective.zip(arguments.ranks) {
        Some((kind, ranks)) => simulate(arguments, &cluster, kind, ranks),
        None if compared.is_empty() => Ok(print(cluster.to_toml())?),
        None => compare::print_errors(&cluster, &compared, arguments.format),
    }
}

/// One collective on one cluster, at any size and scale.
struct Study<'a> {
    arguments: &'a Arguments,
    settings: Settings,
    cluster: &'a Cluster,
    kind: Kind,
    ranks: u32,
    nodes: u32,
    memory: Memory,
}

fn simulate(arguments: &Arguments, cluster: &Cluster, kind: Kind, ranks: u32) -> Result<()> {
    if kind.reduces() {
        arguments.sweep.check_op(arguments.op)?;
    }
    let nodes = arguments.nodes.unwrap_or(cluster.nodes_for(ranks));
    let fullest = Cluster::place(ranks, nodes)?.largest();
    let cluster = &mut cluster.clone();
    if arguments.nodes.is_some() {
        cluster.set(Key::RanksPerNode, &fullest.to_string())?;
    }
    let sizes = arguments.sweep.sizes(kind, ranks);
    ensure!(sizes.len() <= MOST_SIZES, "at most {MOST_SIZES} sizes are simulated, not {}", sizes.len());
    // A collective without buffers is the same in any memory.
    let memory = if kind.moves_data() { arguments.memory } else { Memory::Host };
    let settings = unisono::settings_from_environment()?;
    let study = Study { arguments, settings, cluster, kind, ranks, nodes, memory };
    arguments.plot.as_deref().map(plot::check_path).transpose()?;

    let by_size: Vec<_> = sizes.iter().copied().zip(study.run(ranks, nodes, &sizes)?).collect();
    if let Some(path) = &arguments.plot {
        let bytes = arguments.plot_size.unwrap_or(sizes[sizes.len() / 2].bytes);
        plot::write(path, &study, &by_size, bytes, &study.by_scale(bytes)?)?;
    }
    report::print_times(&study, &by_size)
}

impl Study<'_> {
    fn run(&self, ranks: u32, nodes: u32, sizes: &[Size]) -> Result<Vec<Point>> {
        let (scalar, op) = (self.arguments.sweep.scalar, self.arguments.op);
        let call = Call { kind: self.kind, scalar, placement: Cluster::place(ranks, nodes)? };
        let blocks: Vec<_> = sizes.iter().map(|size| size.block * scalar.size() as u64).collect();
        let (settings, on_gpus) = (&self.settings, self.memory == Memory::Cuda);
        Ok(Survey { settings, cluster: self.cluster, call: &call, op, on_gpus }.run(&blocks)?)
    }

    /// Halves the nodes down to two, or the ranks of a single node. The fewest ranks come first.
    fn by_scale(&self, bytes: u64) -> Result<Vec<(u32, Point)>> {
        let units = if self.nodes > 1 { self.nodes } else { self.ranks };
        let point = |halvings: u32| {
            let halved = |count: u32| count.div_ceil(1 << halvings);
            let (ranks, nodes) = (halved(units) * self.ranks / units, halved(self.nodes));
            let size = self.arguments.sweep.round(self.kind, ranks, bytes);
            Ok((ranks, self.run(ranks, nodes, &[size])?.remove(0)))
        };
        (0..units.next_power_of_two().ilog2().max(1)).rev().map(point).collect()
    }

    fn title(&self) -> String {
        let data = if self.kind.moves_data() {
            format!(" of {}", self.arguments.sweep.scalar)
        } else {
            String::new()
        };
        let (ranks, nodes) = (counted(self.ranks, "rank"), counted(self.nodes, "node"));
        format!("Modelled {}{data} on {ranks} and {nodes}, in {} memory", self.kind, self.memory)
    }
}
