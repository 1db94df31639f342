//! `unisono explain`: which route a collective takes, and what the others would cost.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use anyhow::{Result, ensure};
use unisono::profile::{Profile, TeamShape};
use unisono::text::show_bytes;
use unisono::{Basis, Explanation, Kind, Network, Op, Query, Question, Scalar, Settings, cuda};

use crate::memory::Memory;
use crate::output::{align_right, counted, note, print, table};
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

const SYMMETRIC_NOTE: &str =
    "A long call on symmetric memory, as in OpenSHMEM, may take the route symmetric before any of these.";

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

/// The selector's answer for buffers in that memory, without a profile.
pub fn ask(settings: &Settings, memory: Memory, question: &cuda::Question) -> Explanation {
    ask_with(&Profile::default(), settings, memory, question)
}

fn ask_with(
    profile: &Profile,
    settings: &Settings,
    memory: Memory,
    question: &cuda::Question,
) -> Explanation {
    let on_host = profile.explain(settings, &question.call, question.reduction);
    match memory {
        Memory::Cuda => cuda::explain_beside(settings, on_host, question.reduction, question.gpus),
        Memory::Host | Memory::Shared => on_host,
    }
}

/// The one that a job on this machine would use.
fn profile_in_force(settings: &Settings) -> Result<Option<Profile>> {
    let is_usable = |profile: &Profile| {
        profile.check_hardware().inspect_err(|foreign| note(format_args!("{foreign}; it is ignored"))).is_ok()
    };
    Ok(Profile::find(&settings.profile)?.filter(is_usable))
}

/// What a column of routes is worked out with.
struct Variant {
    heading: String,
    settings: Settings,
    profile: Profile,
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
    let profile = profile_in_force(&settings)?;
    let variants = variants(&settings, profile.as_ref(), kind);
    let call =
        |size| Question { nodes, network, cores, ordered, ..question(kind, ranks, sweep.scalar, size) };
    let answer = |size: Size| {
        let question = cuda::Question { call: call(size), reduction, gpus };
        let ask = |variant: &Variant| ask_with(&variant.profile, &variant.settings, memory, &question);
        Answer {
            size: show_bytes(size.bytes),
            explanation: ask(&variants[0]),
            routes: variants.iter().map(ask).map(route_of).collect(),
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
    if let Some(profile) = &profile {
        print_profile(profile, call(Size { bytes: 0, block: 0 }).shape(), &answers)?;
    }
    print_notes(&answers[0].explanation.query, &settings, sweep.scalar)?;
    if memory == Memory::Cuda {
        print(GPU_NOTES)?;
    }
    // The call itself would fail, so this does too.
    Ok(answers.into_iter().try_for_each(|answer| answer.explanation.chosen.map(drop))?)
}

/// What is in force, and then each change to it that bears on the route.
fn variants(settings: &Settings, profile: Option<&Profile>, kind: Kind) -> Vec<Variant> {
    let variant = |heading: &str| Variant {
        heading: heading.to_owned(),
        settings: settings.clone(),
        profile: profile.cloned().unwrap_or_default(),
    };
    let mut variants = vec![variant("route")];
    if settings.route_for(kind).is_some() {
        let mut unforced = variant("without UNISONO_ROUTE");
        unforced.settings.routes.clear();
        variants.push(unforced);
    } else if profile.is_some() {
        variants.push(Variant { profile: Profile::default(), ..variant("without the profile") });
    }
    if kind.reduces() {
        let mut toggled = variant(&format!("with UNISONO_REPRODUCIBLE={}", u8::from(!settings.reproducible)));
        toggled.settings.reproducible ^= true;
        variants.push(toggled);
    }
    variants
}

/// With the line of the profile, if that decides.
fn route_of(Explanation { chosen, basis, rule, .. }: Explanation) -> String {
    let route = chosen.unwrap_or_else(|_| "none".into());
    match rule.filter(|_| basis == Basis::Profile) {
        Some(rule) => format!("{route} (line {})", rule.line),
        None => route,
    }
}

fn print_routes(answers: &[Answer], variants: &[Variant]) -> Result<()> {
    let headings =
        iter::once("size".to_owned()).chain(variants.iter().map(|variant| variant.heading.clone()));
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
        let taken = answer.explanation.chosen.as_deref().unwrap_or_default();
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

fn print_profile(profile: &Profile, shape: TeamShape, answers: &[Answer]) -> Result<()> {
    print(format_args!("\nProfile {}, for [{shape}]", profile.file().display()))?;
    let declined = |Answer { explanation: Explanation { rule, offers, .. }, .. }: &Answer| {
        let (line, route) = rule.map(|rule| (rule.line, rule.route.to_string()))?;
        let declines = offers.iter().any(|offer| offer.route == route && offer.cost.is_err());
        declines.then(|| format!("Line {line} names {route}, which declines, so the model chooses."))
    };
    let has_rules = answers.iter().any(|answer| answer.explanation.rule.is_some());
    let rules =
        if has_rules { "Its rules come before the model." } else { "It has no rule for these calls." };
    let remarks =
        iter::once(rules.to_owned()).chain(answers.iter().filter_map(declined).collect::<BTreeSet<_>>());
    let mut lines = remarks.chain(profile.parameters(shape).map(|parameter| parameter.to_string()));
    Ok(lines.try_for_each(|line| print(format_args!("  {line}")))?)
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
        None => {
            format!("Without a rule, the cheapest route is taken. UNISONO_ROUTE={kind}=NAME forces another.")
        }
    };
    let notes = [
        (model.is_some(), model.as_deref().unwrap_or_default()),
        (network.is_some(), OFFLOAD_NOTE),
        (true, forcing.as_str()),
        (kind.moves_data() && settings.route_for(kind).is_none(), SYMMETRIC_NOTE),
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
