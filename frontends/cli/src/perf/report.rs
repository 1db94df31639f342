//! Prints a sweep's results and its progress.

use std::io;
use std::time::SystemTime;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use unisono::settings::TABLE;
use unisono::text::show_bytes;

use super::Arguments;
use super::placement::Placement;
use super::plan::{Plan, Skipped};
use super::timing::Latency;
use super::workload::Workload;
use crate::machine::{Machine, value_given};
use crate::memory::Memory;
use crate::output::{self, FORMAT_VERSION, Format, counted, plain, print};

/// What all rows of a sweep share.
#[derive(Serialize)]
struct Run {
    format_version: u32,
    started_unix: u64,
    ranks: u32,
    hosts: u32,
    nodes: u32,
    network: Option<&'static str>,
    launcher: String,
    memory: Memory,
    forced_route: Option<String>,
    debug_build: bool,
    /// Those that the environment sets, as `NAME=VALUE` with spaces between them.
    settings: String,
    /// How many the ranks use between them.
    gpus: Option<u32>,
    /// Their models.
    gpu: Option<String>,
}

/// The result of one workload.
#[derive(Serialize)]
pub struct Row {
    collective: &'static str,
    r#type: Option<&'static str>,
    op: Option<&'static str>,
    in_place: bool,
    bytes: u64,
    samples: usize,
    calls_per_sample: u32,
    min_us: f64,
    median_us: f64,
    p99_us: f64,
    mean_us: f64,
    algbw_gb_s: f64,
    busbw_gb_s: f64,
    route: Option<String>,
    mechanism: Option<String>,
    checked: bool,
}

impl Row {
    pub fn new(
        workload: &Workload,
        latency: &Latency,
        (samples, calls_per_sample): (usize, u32),
        route: Option<String>,
        mechanism: Option<String>,
        checked: bool,
    ) -> Self {
        let &Workload { kind, scalar, op, in_place, size, .. } = workload;
        let algbw_gb_s = size.bytes as f64 / latency.median / 1e9;
        Self {
            collective: kind.into(),
            r#type: kind.moves_data().then(|| scalar.into()),
            op: kind.reduces().then(|| op.into()),
            in_place: in_place && kind.moves_data(),
            bytes: size.bytes,
            samples,
            calls_per_sample,
            min_us: latency.min * 1e6,
            median_us: latency.median * 1e6,
            p99_us: latency.p99 * 1e6,
            mean_us: latency.mean * 1e6,
            algbw_gb_s,
            busbw_gb_s: algbw_gb_s * workload.bus_factor(),
            route,
            mechanism,
            checked,
        }
    }
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    run: Run,
    #[serde(flatten)]
    machine: Machine,
    results: Vec<Row>,
    skipped: &'a [Skipped],
}

pub struct Report<'a> {
    format: Format,
    document: Document<'a>,
    /// It has no thread to disturb the timing, and is hidden unless standard error is a terminal.
    progress: ProgressBar,
}

impl<'a> Report<'a> {
    pub fn new(arguments: &Arguments, plan: &'a Plan, placement: &Placement) -> Self {
        for Skipped { collective, reason } in &plan.skipped {
            output::note(format_args!("skipping {collective}: {reason}"));
        }
        let settings: Vec<String> = TABLE
            .iter()
            .filter_map(|setting| Some(format!("{}={}", setting.name, value_given(setting)?)))
            .collect();
        let run = Run {
            format_version: FORMAT_VERSION,
            started_unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            ranks: placement.ranks,
            hosts: placement.hosts,
            nodes: plan.shape.nodes,
            network: plan.shape.network.map(|(_, name)| name),
            launcher: placement.launcher.to_string(),
            memory: arguments.memory,
            forced_route: arguments.route.clone(),
            debug_build: cfg!(debug_assertions),
            settings: settings.join(" "),
            gpus: plan.gpus.count(),
            gpu: plan.gpus.models(),
        };
        let style =
            ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("the template is valid");
        let progress = ProgressBar::new(plan.workloads.len() as u64).with_style(style);
        Self {
            format: arguments.format,
            document: Document {
                run,
                machine: Machine::with_cores(placement.cores),
                results: Vec::new(),
                skipped: &plan.skipped,
            },
            progress: progress.with_finish(ProgressFinish::AndClear),
        }
    }

    /// Shows what is being measured now.
    pub fn announce(&self, label: &str) {
        self.progress.set_message(label.to_owned());
    }

    pub fn add(&mut self, row: Row) -> io::Result<()> {
        self.progress.inc(1);
        self.progress.suspend(|| match self.format {
            Format::Table => self.print_table_row(&row),
            Format::Csv => self.print_csv_row(&row),
            Format::Json => Ok(()),
        })?;
        self.document.results.push(row);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.progress.finish_and_clear();
        match self.format {
            Format::Json => output::print_json(&self.document),
            Format::Table | Format::Csv => Ok(()),
        }
    }

    fn print_csv_row(&self, row: &Row) -> io::Result<()> {
        let Document { run, machine, results, .. } = &self.document;
        output::print_csv([(run, machine, row)], results.is_empty())
    }

    fn print_table_row(&self, row: &Row) -> io::Result<()> {
        let previous = self.document.results.last();
        if previous.is_none() {
            self.print_title()?;
        }
        if previous.is_none_or(|previous| previous.collective != row.collective) {
            let words = [Some(row.collective), row.r#type, row.op, row.in_place.then_some("in place")];
            print(format_args!("\n{}", words.into_iter().flatten().collect::<Vec<_>>().join(", ")))?;
            self.print_cells([
                "size",
                "min us",
                "median us",
                "p99 us",
                "algbw GB/s",
                "busbw GB/s",
                "route",
                "checked",
            ])?;
        }
        let [min, median, p99] = [row.min_us, row.median_us, row.p99_us].map(|time| format!("{time:.3}"));
        let [algorithm, bus] = [row.algbw_gb_s, row.busbw_gb_s].map(|rate| format!("{rate:.2}"));
        let route = [&row.route, &row.mechanism].map(|name| name.as_deref().unwrap_or_default()).join(" ");
        let checked = match (row.checked, row.r#type) {
            (true, _) => "yes",
            (false, Some(_)) => "no",
            (false, None) => "no data",
        };
        self.print_cells([&show_bytes(row.bytes), &min, &median, &p99, &algorithm, &bus, &route, checked])
    }

    fn print_title(&self) -> io::Result<()> {
        let Document { run, machine: Machine { version, cpu, cores, .. }, .. } = &self.document;
        let (ranks, cores) = (counted(run.ranks, "rank"), counted(*cores, "core"));
        let hosts = if run.hosts > 1 { format!(" in {} hosts", run.hosts) } else { String::new() };
        let nodes = run.network.map(|network| format!(", {} nodes over {network}", run.nodes));
        let nodes = nodes.unwrap_or_default();
        let gpus = run.gpus.zip(run.gpu.as_deref());
        let gpus = gpus.map(|(count, models)| format!(" on {} ({})", counted(count, "GPU"), plain(models)));
        let memory = format!("{} memory{}", run.memory, gpus.unwrap_or_default());
        let build = if run.debug_build { " (debug build, which is slow)" } else { "" };
        let title =
            format!("Unisono {version}{build}: {ranks} on {cores} of {cpu}{hosts}{nodes}, {memory}\n");
        print((title + &run.settings).trim_end())
    }

    /// The widths are fixed, because each row is printed before the next is known.
    fn print_cells(
        &self,
        [size, min, median, p99, algorithm, bus, route, checked]: [&str; 8],
    ) -> io::Result<()> {
        let width = if self.document.run.memory == Memory::Cuda { 34 } else { 25 };
        print(format_args!(
            "{size:>10} {min:>11} {median:>11} {p99:>11} {algorithm:>11} {bus:>11}  {route:<width$} {checked}"
        ))
    }
}
