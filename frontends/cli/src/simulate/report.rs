//! Prints the modelled times.

use std::collections::BTreeMap;
use std::iter;

use anyhow::Result;
use serde::Serialize;
use unisono::text::show_bytes;
use unisono_simulate::{Cluster, Entry, Method, Point};

use super::Study;
use crate::memory::Memory;
use crate::output::{self, FORMAT_VERSION, Format, align_right, print, table};
use crate::sizes::Size;

/// Of more sizes than this, the table of all routes shows an even choice.
const MOST_COLUMNS: usize = 7;

const GPU_NOTE: &str = "\
Routes without staged/ have no schedule, so their times are the selector's own estimates, for NVLink and PCIe 4.
A staged route copies its source to the host before it starts, and its destination back when it has ended.";

#[derive(Serialize)]
pub struct Document<'a, R> {
    #[serde(flatten)]
    version: Version,
    cluster: BTreeMap<&'static str, String>,
    results: &'a [R],
}

#[derive(Serialize)]
struct Version {
    format_version: u32,
}

impl<'a, R: Serialize> Document<'a, R> {
    pub fn new(cluster: &Cluster, results: &'a [R]) -> Self {
        let cluster = cluster.values().map(|(key, value)| (key.into(), value)).collect();
        Self { version: Version { format_version: FORMAT_VERSION }, cluster, results }
    }

    /// Its lines as CSV.
    pub fn records(&self) -> impl Iterator<Item = impl Serialize> {
        self.results.iter().map(|row| (&self.version, row))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    collective: &'static str,
    r#type: Option<&'static str>,
    op: Option<&'static str>,
    memory: Memory,
    ranks: u32,
    nodes: u32,
    bytes: u64,
    route: &'a str,
    modelled_us: f64,
    method: &'static str,
    chosen: bool,
    fastest: bool,
}

pub fn print_times(study: &Study<'_>, points: &[(Size, Point)]) -> Result<()> {
    let &Study { arguments, cluster, kind, ranks, nodes, memory, .. } = study;
    let rows = points.iter().flat_map(|(size, point)| {
        point.entries.iter().map(move |Entry { route, timing, .. }| Row {
            collective: kind.into(),
            r#type: kind.moves_data().then(|| arguments.sweep.scalar.into()),
            op: kind.reduces().then(|| arguments.op.into()),
            memory,
            ranks,
            nodes,
            bytes: size.bytes,
            route,
            modelled_us: timing.nanoseconds / 1e3,
            method: timing.method.into(),
            chosen: *route == point.chosen().route,
            fastest: *route == point.fastest().route,
        })
    });
    let rows: Vec<_> = rows.collect();
    match arguments.format {
        Format::Csv => output::print_csv(Document::new(cluster, &rows).records(), true)?,
        Format::Json => output::print_json(&Document::new(cluster, &rows))?,
        Format::Table => {
            print(format_args!("{}\n{}", study.title(), describe(cluster)))?;
            print_choices(points)?;
            print_routes(points)?;
            if memory == Memory::Cuda {
                print(format_args!("\n{GPU_NOTE}"))?;
            }
        }
    }
    Ok(())
}

/// The cluster's keys, a few on each line.
pub fn describe(cluster: &Cluster) -> String {
    let keys: Vec<_> = cluster.values().map(|(key, value)| format!("{key}={value}")).collect();
    keys.chunks(7).map(|line| line.join(" ")).collect::<Vec<_>>().join("\n")
}

fn print_choices(points: &[(Size, Point)]) -> Result<()> {
    let mut choices = table(points.iter().map(|(size, point)| {
        let (chosen, fastest) = (point.chosen(), point.fastest());
        let ratio = if chosen.route == fastest.route {
            1.0
        } else {
            chosen.timing.nanoseconds / fastest.timing.nanoseconds
        };
        let routes = [chosen.route.clone(), fastest.route.clone()];
        let times = [microseconds(chosen), microseconds(fastest), format!("{ratio:.2}")];
        iter::once(show_bytes(size.bytes)).chain(routes).chain(times)
    }));
    choices.set_header(["size", "chosen", "fastest", "chosen us", "fastest us", "ratio"]);
    align_right(&mut choices, 3..);
    Ok(print(format_args!(
        "\nThe selector's choice and the fastest route, as modelled\n{}",
        choices.trim_fmt()
    ))?)
}

fn print_routes(points: &[(Size, Point)]) -> Result<()> {
    let columns = points.len().min(MOST_COLUMNS);
    let shown: Vec<_> =
        (0..columns).map(|at| &points[at * (points.len() - 1) / (columns - 1).max(1)]).collect();
    let cell = |point: &Point, route: &str| {
        let entry = point.entries.iter().find(|entry| entry.route == route)?;
        let marks = [
            (route == point.chosen().route, '*'),
            (route == point.fastest().route, '!'),
            (entry.timing.method != Method::Exact, '~'),
        ];
        let marks: String = marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).collect();
        Some(marks + &microseconds(entry))
    };
    let mut routes =
        table(routes(shown.iter().map(|(_, point)| point)).into_iter().map(|Entry { route, .. }| {
            iter::once(route.clone())
                .chain(shown.iter().map(|(_, point)| cell(point, route).unwrap_or("-".into())))
        }));
    routes.set_header(
        iter::once("route".to_owned()).chain(shown.iter().map(|(size, _)| show_bytes(size.bytes))),
    );
    align_right(&mut routes, 1..);
    let legend = "* is chosen, ! is the fastest, ~ took a short cut";
    Ok(print(format_args!("\nModelled time in us, not measured ({legend})\n{}", routes.trim_fmt()))?)
}

/// The first entry of each route.
pub fn routes<'a>(points: impl IntoIterator<Item = &'a Point>) -> Vec<&'a Entry> {
    let mut routes = Vec::<&Entry>::new();
    for entry in points.into_iter().flat_map(|point| &point.entries) {
        if routes.iter().all(|known| known.route != entry.route) {
            routes.push(entry);
        }
    }
    routes
}

fn microseconds(entry: &Entry) -> String {
    let time = entry.timing.nanoseconds / 1e3;
    format!("{time:.*}", if time < 1e3 { 2 } else { 0 })
}
