//! Prints results for people. The widths are fixed, because each row is printed before the next is known.

use std::io;

use unisono::text::show_bytes;

use super::arguments::{Arguments, distinct};
use crate::output::{counted, print};
use crate::results::{Row, Run};

pub struct Table {
    /// The kinds that are swept.
    memory: String,
    route_width: usize,
    has_overlap: bool,
    passes: u32,
}

impl Table {
    pub fn new(arguments: &Arguments) -> Self {
        Self {
            memory: Vec::from_iter(distinct(&arguments.memory).iter().map(ToString::to_string)).join(" and "),
            route_width: if arguments.uses_gpus() { 34 } else { 25 },
            has_overlap: arguments.overlap,
            passes: arguments.repeat,
        }
    }

    /// Prints the last of the rows, under the headings that it is the first to need.
    pub fn print_last(&self, run: &Run, rows: &[Row]) -> io::Result<()> {
        let [earlier @ .., row] = rows else { return Ok(()) };
        if earlier.is_empty() {
            self.print_title(run)?;
        }
        let heading = self.heading(row);
        if earlier.last().is_none_or(|previous| self.heading(previous) != heading) {
            print(format_args!("\n{heading}"))?;
            let figures = ["min us", "median us", "p99 us", "algbw GB/s", "busbw GB/s"];
            self.print_line("size", figures, ["noise", "overlap"], ["route", "checked"])?;
        }
        let fixed = |figure: Option<f64>, digits: usize| format!("{:.digits$}", figure.unwrap_or_default());
        let figures = [
            (row.min_us, 3),
            (Some(row.median_us), 3),
            (row.p99_us, 3),
            (row.algbw_gb_s, 2),
            (row.busbw_gb_s, 2),
        ];
        let percents =
            [(row.noise_percent, 1), (row.overlap_percent, 0)].map(|(it, digits)| fixed(it, digits) + "%");
        let checked = match (row.checked, &row.r#type) {
            (true, _) => "yes",
            (false, Some(_)) => "no",
            (false, None) => "no data",
        };
        self.print_line(
            &show_bytes(row.bytes),
            figures.map(|(figure, digits)| fixed(figure, digits)).each_ref().map(String::as_str),
            percents.each_ref().map(String::as_str),
            [&row.way(), checked],
        )
    }

    fn heading(&self, row: &Row) -> String {
        let teams = row.teams.zip(row.team_ranks).filter(|_| row.team.as_deref() != Some("world"));
        let teams = teams
            .map(|(teams, ranks)| format!(" ({} of {})", counted(teams, "team"), counted(ranks, "rank")));
        let pass =
            row.pass.filter(|_| self.passes > 1).map(|pass| format!(", pass {pass} of {}", self.passes));
        row.label() + &teams.unwrap_or_default() + &pass.unwrap_or_default()
    }

    fn print_title(&self, run: &Run) -> io::Result<()> {
        let [version, cpu] = [&run.version, &run.cpu].map(|text| text.as_deref().unwrap_or_default());
        let (ranks, cores) = (counted(run.ranks, "rank"), counted(run.cores.unwrap_or_default(), "core"));
        let hosts = run.hosts.filter(|&hosts| hosts > 1).map(|hosts| format!(" in {hosts} hosts"));
        let nodes = run.network.as_ref().map(|network| format!(", {} nodes over {network}", run.nodes));
        let gpus = run.gpus.zip(run.gpu.as_deref());
        let gpus = gpus.map(|(count, models)| format!(" on {} ({models})", counted(count, "GPU")));
        let [hosts, nodes, gpus] = [hosts, nodes, gpus].map(Option::unwrap_or_default);
        let build = if run.debug_build == Some(true) { " (debug build, which is slow)" } else { "" };
        let (memory, settings) = (&self.memory, &run.settings);
        let title = format!(
            "Unisono {version}{build}: {ranks} on {cores} of {cpu}{hosts}{nodes}, {memory} memory{gpus}\n{settings}"
        );
        print(title.trim_end())
    }

    fn print_line(
        &self,
        size: &str,
        figures: [&str; 5],
        [noise, overlap]: [&str; 2],
        [route, checked]: [&str; 2],
    ) -> io::Result<()> {
        let figures = figures.map(|figure| format!(" {figure:>11}")).concat();
        let overlap = if self.has_overlap { format!(" {overlap:>8}") } else { String::new() };
        print(format_args!(
            "{size:>10}{figures} {noise:>7}{overlap}  {route:<0$} {checked}",
            self.route_width
        ))
    }
}
