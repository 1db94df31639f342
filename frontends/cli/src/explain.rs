//! `unisono explain`: which route a collective takes, and what the others would cost.

use std::collections::BTreeMap;
use std::iter;

use anyhow::{Result, ensure};
use unisono::text::show_bytes;
use unisono::{Explanation, Kind, Network, Op, Query, Question, Scalar, Settings, cuda};

use crate::memory::Memory;
use crate::output::{align_right, counted, print, table};
use crate::run::usable_cores;
use crate::sizes::{Size, Sweep};

/// With more sizes than this, costs are shown only where the route changes, and at the ends.
const MOST_COLUMNS: usize = 8;
/// The selector is asked and no rank starts, so this may be far more than `run` allows.
const MOST_RANKS: i64 = 1 << 20;

const GPU_NOTES: &str = "\
GPUs are modelled, not measured, with figures typical of NVLink and PCIe 4. No GPU was asked.
A route that the hardware lacks, or that fails its self-test, gives way to the next cheapest.
If any rank passes host memory, all take the host's route, which `--memory host` explains.
staged/ROUTE copies through the host, and takes that route there.";

const OFFLOAD_NOTE: &str = "\
An offload that fails a team's test gives way to the next cheapest route, as does a slow aggregator.
`unisono probe` under a launcher runs those tests.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The collective, such as allreduce, bcast or reduce-scatter
    collective: Kind,
    /// Members of the team
    #[arg(short = 'n', long, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    ranks: u32,
    /// The nodes that hold them, in runs that are as equal as can be
    #[arg(long, default_value_t = 1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// The modelled link between nodes: tcp or rdma
    #[arg(long, default_value = "rdma", requires = "nodes")]
    network: Network,
    #[command(flatten)]
    sweep: Sweep,
    /// The cores of each node [default: this machine's on one node, and one for each rank on several]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    cores: Option<u32>,
    /// Reduce with an operation that does not commute
    #[arg(long)]
    non_commutative: bool,
    /// The operation of a reduction, which bears only on offloads and on the routes for GPU memory
    #[arg(long, default_value = "sum", conflicts_with = "non_commutative")]
    op: Op,
    /// Where the buffers are
    #[arg(long, value_enum, ignore_case = true, default_value = "host")]
    memory: Memory,
    /// With --memory cuda, the GPUs of each node [default: one for each rank]
    #[arg(long, allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..))]
    gpus: Option<u32>,
}

/// What the selector is asked about a call with a predefined operation, on this machine.
pub fn question(kind: Kind, ranks: u32, scalar: Scalar, size: Size) -> Question {
    let bytes = size.block * scalar.size() as u64;
    let (nodes, network) = (1, Network::default());
    Question {
        kind,
        ranks,
        nodes,
        network,
        cores: usable_cores(),
        bytes,
        ordered: false,
        rounds_once: scalar.is_half(),
    }
}

/// The selector's answer for buffers in that memory.
pub fn ask(settings: &Settings, memory: Memory, question: &cuda::Question) -> Explanation {
    match memory {
        Memory::Cuda => cuda::explain(settings, question),
        Memory::Host | Memory::Shared => {
            unisono::explain_reduction(settings, &question.call, question.reduction)
        }
    }
}

/// The selector's answers for one size.
struct Answer {
    size: String,
    explanation: Explanation,
    /// The route under each [variant](variants) of the settings.
    routes: Vec<String>,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let &Arguments { collective: kind, ranks, nodes, network, ref sweep, cores, .. } = arguments;
    let &Arguments { non_commutative: ordered, op, memory, gpus, .. } = arguments;
    ensure!(gpus.is_none() || memory == Memory::Cuda, "--gpus needs --memory cuda");
    // A collective without buffers is the same in any memory.
    let memory = if kind.moves_data() { memory } else { Memory::Host };
    let reduction = (kind.reduces() && !ordered).then_some((sweep.scalar, op));
    if memory == Memory::Cuda && reduction.is_some() {
        sweep.check_op(op)?;
    }
    ensure!(nodes <= ranks, "{} cannot fill {nodes} nodes; lower --nodes", counted(ranks, "rank"));
    let cores = cores.unwrap_or_else(|| if nodes == 1 { usable_cores() } else { ranks.div_ceil(nodes) });
    let settings = unisono::settings_from_environment()?;
    let variants = variants(&settings, kind);
    let answer = |size: Size| {
        let call = Question { nodes, network, cores, ordered, ..question(kind, ranks, sweep.scalar, size) };
        let ask = |settings| ask(settings, memory, &cuda::Question { call, reduction, gpus });
        let route = |settings| ask(settings).chosen.unwrap_or_else(|_| "none".into());
        Answer {
            size: show_bytes(size.bytes),
            explanation: ask(&settings),
            routes: variants.iter().map(|(_, settings)| route(settings)).collect(),
        }
    };
    let answers: Vec<Answer> = sweep.sizes(kind, ranks).into_iter().map(answer).collect();

    let data = if kind.moves_data() { format!(" of {}", sweep.scalar) } else { String::new() };
    let order = if ordered && kind.reduces() { ", with an operation that does not commute" } else { "" };
    let machine = match nodes {
        1 => counted(cores, "core"),
        _ => format!("{nodes} nodes of {}", counted(cores, "core")),
    };
    let place = match gpus {
        _ if memory != Memory::Cuda => String::new(),
        Some(gpus) => format!(", in cuda memory on {} a node", counted(gpus, "GPU")),
        None => ", in cuda memory on a GPU for each rank".to_owned(),
    };
    print(format_args!("{kind}{data} on {} and {machine}{place}{order}", counted(ranks, "rank")))?;
    print_routes(&answers, &variants)?;
    print_costs(&answers)?;
    print_refusals(&answers)?;
    print_notes(&answers[0].explanation.query, &settings, sweep.scalar)?;
    if memory == Memory::Cuda {
        print(GPU_NOTES)?;
    }
    // The call itself would fail, so this does too.
    Ok(answers.into_iter().try_for_each(|answer| answer.explanation.chosen.map(drop))?)
}

/// The settings in force, and then each change to them that bears on the route, with their headings.
fn variants(settings: &Settings, kind: Kind) -> Vec<(String, Settings)> {
    let mut variants = vec![("route".to_owned(), settings.clone())];
    if settings.route_for(kind).is_some() {
        let mut unforced = settings.clone();
        unforced.routes.clear();
        variants.push(("without UNISONO_ROUTE".to_owned(), unforced));
    }
    if kind.reduces() {
        let mut toggled = settings.clone();
        toggled.reproducible ^= true;
        variants.push((format!("with UNISONO_REPRODUCIBLE={}", u8::from(toggled.reproducible)), toggled));
    }
    variants
}

fn print_routes(answers: &[Answer], variants: &[(String, Settings)]) -> Result<()> {
    let headings = iter::once("size".to_owned()).chain(variants.iter().map(|(heading, _)| heading.clone()));
    let ranges = answers.chunk_by(|one, next| one.routes == next.routes).map(|range| {
        let sizes = match range {
            [first, .., last] => format!("{} to {}", first.size, last.size),
            _ => range[0].size.clone(),
        };
        iter::once(sizes).chain(range[0].routes.iter().cloned())
    });
    Ok(print(format_args!("\nRoutes taken\n{}", table(ranges).set_header(headings).trim_fmt()))?)
}

fn print_costs(answers: &[Answer]) -> Result<()> {
    let is_shown = |&at: &usize| {
        answers.len() <= MOST_COLUMNS
            || [0, answers.len() - 1].contains(&at)
            || answers[at].routes[0] != answers[at - 1].routes[0]
    };
    let shown: Vec<&Answer> = (0..answers.len()).filter(is_shown).map(|at| &answers[at]).collect();
    let cell = |answer: &Answer, route: &str| {
        let offer = answer.explanation.offers.iter().find(|offer| offer.route == route)?;
        let taken = &answer.routes[0];
        let is_taken = taken == route || route == cuda::STAGED && taken.starts_with(cuda::STAGED);
        let mark = if is_taken { "*" } else { "" };
        offer.cost.as_ref().ok().map(|nanoseconds| format!("{mark}{:.2}", nanoseconds / 1e3))
    };
    let rows = answers[0].explanation.offers.iter().filter_map(|offer| {
        let cells: Vec<_> = shown.iter().map(|answer| cell(answer, &offer.route)).collect();
        let serves = cells.iter().any(Option::is_some);
        let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        serves.then(|| iter::once(offer.route.clone()).chain(cells))
    });
    let mut costs = table(rows);
    costs.set_header(iter::once("route").chain(shown.iter().map(|answer| answer.size.as_str())));
    align_right(&mut costs, 1..);
    Ok(print(format_args!("\nModelled time in us, not measured (* is taken)\n{}", costs.trim_fmt()))?)
}

fn print_refusals(answers: &[Answer]) -> Result<()> {
    let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
    for offer in answers.iter().flat_map(|answer| &answer.explanation.offers) {
        let Err(reason) = &offer.cost else { continue };
        let routes = by_reason.entry(reason).or_default();
        if !routes.contains(&offer.route.as_str()) {
            routes.push(&offer.route);
        }
    }
    for (reason, routes) in by_reason {
        print(format_args!("\nDeclined, because {reason}\n  {}", routes.join(", ")))?;
    }
    Ok(())
}

fn print_notes(query: &Query, settings: &Settings, scalar: Scalar) -> Result<()> {
    let (kind, network) = (query.kind, query.spread.map(|spread| spread.network));
    let model = network.map(|link| {
        format!(
            "The network is modelled, not measured: {} us latency, {} us of CPU a message, {} GB/s a node.",
            link.latency_ns / 1e3,
            link.overhead_ns / 1e3,
            link.bytes_per_ns
        )
    });
    let halves = match network {
        None => "On one node 16-bit floats always need such a route, to be rounded once.",
        Some(_) => "Without it, 16-bit floats that span nodes are rounded at each stage.",
    };
    let forcing = match settings.route_for(kind) {
        Some(route) => format!("UNISONO_ROUTE forces {route}, whatever it costs."),
        None => format!("The cheapest route is taken. UNISONO_ROUTE={kind}=NAME forces another."),
    };
    let notes = [
        (model.is_some(), model.as_deref().unwrap_or_default()),
        (network.is_some(), OFFLOAD_NOTE),
        (true, forcing.as_str()),
        (kind.reduces(), "UNISONO_REPRODUCIBLE=1 allows only routes that combine all ranks in one pass."),
        (kind.reduces() && scalar.is_half(), halves),
        (
            kind.has_private_counts(),
            "No rank knows all the counts, so one guessed size stands for every size.",
        ),
        (
            kind.moves_data() && !kind.has_private_counts(),
            "A rank's block is modelled as the power of two at or below its size.",
        ),
    ];
    let notes: Vec<&str> = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
    Ok(print(format_args!("\n{}", notes.join("\n")))?)
}
