//! Prints the findings for people.

use std::io;

use unisono::settings::TABLE;
use unisono::text::show_bytes;

use super::cluster::Cluster;
use super::compare::Difference;
use super::cuda::{Cuda, Statement};
use super::links::Speed;
use super::node::{Node, Outcome};
use super::port::{Gid, Limits, Port};
use super::verdict::{Link, Suspect};
use crate::machine::value_given;
use crate::output::{counted, plain, print, table};

/// With more links than this, only the bad ones are listed.
const MOST_LINKS: usize = 28;
const MOST_NAMES: usize = 8;

/// Any cell may hold text from another node.
fn section<const N: usize>(title: &str, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows = table(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    if rows.is_empty() { Ok(()) } else { print(format_args!("{title}\n{}", rows.trim_fmt())) }
}

fn row(label: &str, text: impl Into<String>) -> [String; 2] {
    [label.to_owned(), text.into()]
}

fn verdict(label: &str, outcome: &Outcome) -> [String; 2] {
    row(label, format!("{}: {}", outcome.state(), outcome.detail))
}

fn place(pci_address: Option<&String>, numa_node: Option<u32>) -> String {
    listed([
        pci_address.map(|address| format!("PCI {address}")),
        numa_node.map(|node| format!("NUMA node {node}")),
    ])
}

fn listed(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn print_node(node: &Node) -> io::Result<()> {
    let Node { machine, mechanisms, ports, cuda, registration_cache: cache, settings, .. } = node;
    let hardware = [
        row("processor", &machine.cpu),
        row("usable cores", machine.cores.to_string()),
        row("reduction kernels", &machine.isa),
        row("locked memory", node.locked_memory()),
        verdict("registration cache", cache),
        verdict("CUDA", &cuda.outcome),
    ];
    let hardware = hardware.into_iter().chain(cuda.nccl.iter().map(|nccl| verdict("NCCL", nccl)));
    section(&format!("Unisono {} on {}", machine.version, machine.host), hardware)?;

    let mechanisms = mechanisms
        .iter()
        .map(|found| [found.name(), found.outcome.state().to_owned(), found.outcome.detail.clone()]);
    section("\nTransports", mechanisms)?;
    ports.iter().try_for_each(print_port)?;
    print_gpus(cuda)?;

    let settings = TABLE.iter().map(|setting| {
        let origin = if value_given(setting).is_some() { "set" } else { "default" };
        [setting.name, &settings[setting.name], origin].map(str::to_owned)
    });
    section("\nSettings", settings)
}

fn print_gpus(cuda: &Cuda) -> io::Result<()> {
    let gpus = cuda
        .gpus
        .iter()
        .map(|gpu| [gpu.number.to_string(), gpu.model(), place(gpu.pci_address.as_ref(), gpu.numa_node)]);
    section("\nGPUs", gpus)?;
    let cells = |Statement { feature, subjects, state, detail }| {
        [feature, subjects.unwrap_or_else(|| "all".to_owned()), state.to_owned(), detail.to_owned()]
    };
    section("\nFeatures, by GPU", cuda.of_gpus().into_iter().map(cells))?;
    section("\nFeatures, by pair of GPUs", cuda.of_pairs().into_iter().map(cells))
}

fn print_port(port: &Port) -> io::Result<()> {
    let link = [
        Some(format!("{}, {}, {}, MTU {}", port.link, port.state, port.rate(), show_bytes(port.mtu.into()))),
        port.lid.map(|lid| format!("LID {lid}")),
        port.pkey.map(|key| format!("P_Key {key:#x}")),
    ];
    let mut rows = vec![
        row(port.outcome.state(), &port.outcome.detail),
        row("link", listed(link)),
        row("place", place(port.pci_address.as_ref(), port.numa_node)),
    ];
    rows.extend(port.gids.iter().map(|Gid { index, address, kind, interface, chosen }| {
        let parts = [Some(format!("{address}, {kind}")), interface.clone(), chosen.then(|| "chosen".into())];
        row(&format!("GID {index}"), listed(parts))
    }));
    rows.extend(port.limits.iter().map(|limits| row("limits", describe_limits(limits))));
    rows.push(row("features", port.features.join(", ")));
    rows.extend(port.loopback.iter().map(|(name, trial)| row(&format!("{name} loopback"), &trial.detail)));
    rows.extend(port.advice.iter().map(|advice| row("advice", advice)));
    section(&format!("\nPort {}", port.name), rows.into_iter().filter(|[_, text]| !text.is_empty()))
}

fn describe_limits(limits: &Limits) -> String {
    listed([
        Some(format!("{} queue pairs of depth {}", limits.queue_pairs, limits.queue_depth)),
        Some(format!("messages of {}", show_bytes(limits.message_bytes.into()))),
        limits.inline_bytes.map(|bytes| format!("{bytes} B inline")),
        Some(format!("{} in flight", counted(limits.reads_in_flight.into(), "read"))),
    ])
}

fn names(nodes: &[String]) -> String {
    let more = nodes.len().checked_sub(MOST_NAMES).filter(|&more| more > 0);
    let shown = nodes.iter().take(MOST_NAMES).cloned().map(Some);
    listed(shown.chain([more.map(|more| format!("and {more} more"))]))
}

pub fn print_cluster(cluster: &Cluster) -> io::Result<()> {
    let Cluster { ranks, nodes, network, error, groups, differences, links, suspects, offloads } = cluster;
    let joined = network.map(|network| format!(", joined by {network}")).unwrap_or_default();
    let kinds = if groups.len() == 1 { String::new() } else { format!(" of {} kinds", groups.len()) };
    let title = format!("\nJob of {} on {}{kinds}{joined}", counted(*ranks, "rank"), counted(*nodes, "node"));
    let group = |group: &Vec<String>| match group.len() {
        1 => row("1 node", names(group)),
        count => row(&format!("{count} alike"), names(group)),
    };
    section(&title, groups.iter().map(group))?;

    let difference = |Difference { nodes, fact, value, usual }: &Difference| {
        let usual = usual.as_ref().map(|usual| format!("; on most nodes it is {usual}"));
        row(&names(nodes), format!("{fact} is {value}{}", usual.unwrap_or_default()))
    };
    section("\nNodes that differ", differences.iter().map(difference))?;
    section("\nThe ranks could not connect, so no link was measured", error.clone().map(|error| [error]))?;
    print_links(links)?;
    let offload = |(name, found): (&&str, &Outcome)| [name, found.state(), &found.detail].map(str::to_owned);
    section("\nOffloads, between these nodes", offloads.iter().map(offload))?;

    let suspect = |Suspect { node, slow_links, failed_links }: &Suspect| {
        let counts = [(*failed_links, "failed link"), (*slow_links, "slow link")];
        let counts = listed(counts.map(|(count, noun)| (count > 0).then(|| counted(count, noun))));
        row(node, format!("{counts} and no good one; check its port, its cable and its load"))
    };
    section("\nNodes to look at", suspects.iter().map(suspect))
}

fn print_links(links: &[Link]) -> io::Result<()> {
    let is_shown = |link: &&Link| links.len() <= MOST_LINKS || link.is_bad();
    let ends = |link: &Link| link.nodes.join(" - ");
    let measured = links.iter().filter(is_shown).filter_map(|link| {
        let speed = link.speed.as_ref()?;
        Some([
            ends(link),
            format!("{:9.2} us", speed.latency_us),
            speed.latency_mechanism.clone(),
            format!("{:7.3} GB/s", speed.bandwidth_gb_s),
            speed.bandwidth_mechanism.clone(),
            if link.slow { "slow" } else { "" }.to_owned(),
        ])
    });
    section("\nLinks, with latency and bandwidth one way", measured)?;
    section("\nLinks that failed", links.iter().filter_map(|link| Some([ends(link), link.error.clone()?])))?;

    let unlisted = links.iter().filter(|link| !is_shown(link)).flat_map(|link| &link.speed);
    let range = |figure: fn(&Speed) -> f64| {
        [f64::min, f64::max].map(|pick| unlisted.clone().map(figure).reduce(pick).unwrap_or_default())
    };
    let ([quickest, latest], [least, most]) =
        (range(|speed| speed.latency_us), range(|speed| speed.bandwidth_gb_s));
    let summary = unlisted.clone().next().map(|_| {
        let count = counted(unlisted.clone().count() as u32, "link");
        [format!("{count}: {quickest:.2} to {latest:.2} us, {least:.3} to {most:.3} GB/s")]
    });
    section("\nGood links", summary)
}
