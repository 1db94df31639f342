//! `unisono compare`: whether results have become slower than earlier ones, beyond their noise.

mod summary;
mod verdict;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use serde::Serialize;

use crate::output::{self, FORMAT_VERSION, Format, plain};
use crate::results::noise::{median, usual_range};
use crate::results::series::{Cell, Series};
use crate::results::{self, Document, Row};
use verdict::{Change, Rule, Verdict};

/// The status that tells a regression from a failure to compare.
const REGRESSION: u8 = 3;
/// A factor.
const NOTABLE_DRIFT: f64 = 1.25;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier results of `unisono perf`, as JSON or CSV
    #[arg(value_hint = ValueHint::FilePath)]
    old: PathBuf,
    /// The later ones
    #[arg(value_hint = ValueHint::FilePath)]
    new: PathBuf,
    /// The least change that counts, however quiet the results are
    #[arg(long, value_name = "PERCENT", default_value = "10%", allow_negative_numbers = true)]
    #[arg(value_parser = parse_percent)]
    threshold: f64,
    /// Fail also if NEW lacks a cell that OLD has
    #[arg(long)]
    require_all: bool,
    /// How to print the comparison; the table lists only the cells that have changed
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
}

/// As a fraction.
fn parse_percent(typed: &str) -> Result<f64> {
    let number = typed.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = number.filter(|percent| percent.is_finite() && *percent >= 0.0);
    let percent = percent.context("it is not a percentage such as 5%")?;
    ensure!(
        typed.contains('%') || percent.fract() == 0.0 || percent > 1.0,
        "write {percent}% or {}%",
        percent * 100.0
    );
    Ok(percent / 100.0)
}

#[derive(Serialize)]
struct Comparison {
    format_version: u32,
    /// What else differs between the files, and whether one is incomplete.
    notes: Vec<String>,
    results: Vec<Finding>,
}

/// One case at one size.
#[derive(Serialize)]
struct Finding {
    case: String,
    bytes: u64,
    old_us: Option<f64>,
    new_us: Option<f64>,
    change_percent: Option<f64>,
    /// How much slower it might have been without being called so.
    margin_percent: Option<f64>,
    verdict: Verdict,
    old_route: Option<String>,
    new_route: Option<String>,
}

/// A cell as the old and the new file have it.
struct Pair<'a> {
    series: &'a Series<'a>,
    bytes: u64,
    cells: [Option<&'a Cell<'a>>; 2],
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let files = [results::read(&arguments.old)?, results::read(&arguments.new)?];
    let [old, new] = files.each_ref().map(|documents| Series::of(documents));
    let pairs = pair(&old, &new);
    let changes: Vec<Change> = pairs.iter().filter_map(Pair::change).collect();
    let first_case =
        |file: &[Series<'_>]| plain(&format!("{} on {}", file[0].label(), file[0].traits[0].words));
    ensure!(
        !changes.is_empty(),
        "the files have no case and size in common: the old one starts with {}, and the new one with {}",
        first_case(&old),
        first_case(&new)
    );
    let rule = Rule::new(&changes, arguments.threshold, wander(&files[0]).max(wander(&files[1])));
    let mut notes = notes([&arguments.old, &arguments.new], &files);
    notes.extend(note_drift(&changes));
    let comparison = Comparison {
        format_version: FORMAT_VERSION,
        notes,
        results: pairs.iter().map(|pair| pair.finding(&rule)).collect(),
    };
    // The status stands even if nobody reads to the end.
    comparison
        .print(arguments.format)
        .or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    let fails = |it: &Finding| {
        it.verdict == Verdict::Slower || arguments.require_all && it.verdict == Verdict::OnlyOld
    };
    Ok(if comparison.results.iter().any(fails) { REGRESSION.into() } else { ExitCode::SUCCESS })
}

/// Every cell of either file, in the order of the old one's cases and then of size.
fn pair<'a>(old: &'a [Series<'a>], new: &'a [Series<'a>]) -> Vec<Pair<'a>> {
    let files = [old, new].map(|file| HashMap::<_, _>::from_iter(file.iter().map(|it| (it.identity(), it))));
    let (mut pairs, mut seen) = (Vec::new(), HashSet::new());
    for series in old.iter().chain(new).filter(|series| seen.insert(series.identity())) {
        let sides = files.each_ref().map(|file| file.get(&series.identity()).copied());
        let sizes: BTreeSet<u64> =
            sides.iter().flatten().flat_map(|side| side.cells.keys().copied()).collect();
        let pair = |bytes| Pair { series, bytes, cells: sides.map(|side| side?.cells.get(&bytes)) };
        pairs.extend(sizes.into_iter().map(pair));
    }
    pairs
}

impl Pair<'_> {
    fn change(&self) -> Option<Change> {
        let [old, new] = [self.cells[0]?, self.cells[1]?];
        let size = new.row().median_us.ln() - old.row().median_us.ln();
        let drift =
            reference(old.row()).zip(reference(new.row())).map_or(0.0, |(old, new)| (new - old).abs());
        Some(Change { size, noise: old.noise().hypot(new.noise()), drift })
    }

    fn finding(&self, rule: &Rule) -> Finding {
        let (change, [old, new]) = (self.change(), self.cells.map(|cell| cell.map(Cell::row)));
        let percent = |logarithm: f64| 100.0 * logarithm.exp_m1();
        let lone = if old.is_some() { Verdict::OnlyOld } else { Verdict::OnlyNew };
        Finding {
            case: self.series.label(),
            bytes: self.bytes,
            old_us: old.map(|row| row.median_us),
            new_us: new.map(|row| row.median_us),
            change_percent: change.map(|change| percent(change.size)),
            margin_percent: change.map(|change| percent(rule.margin(change))),
            verdict: change.map_or(lone, |change| rule.judge(change)),
            old_route: old.map(|row| row.way()),
            new_route: new.map(|row| row.way()),
        }
    }
}

/// The logarithm of its time.
fn reference(row: &Row) -> Option<f64> {
    row.reference_us.filter(|&time| time > 0.0).map(f64::ln)
}

/// The widest usual range of the references of a file, among those that were the same call.
fn wander(documents: &[Document]) -> f64 {
    let mut calls = HashMap::<_, Vec<f64>>::new();
    for Document { run, results, .. } in documents {
        for row in results {
            calls.entry((run.job(), &row.team, row.progress_thread)).or_default().extend(reference(row));
        }
    }
    calls.into_values().map(usual_range).fold(0.0, f64::max)
}

/// Whether the barrier or the machine has changed, the reader should know.
fn note_drift(changes: &[Change]) -> Option<String> {
    let factor = median(changes.iter().map(|change| change.drift))?.exp();
    (factor > NOTABLE_DRIFT)
        .then(|| format!("reference: a barrier's time differs by a factor of {factor:.1}"))
}

fn notes(paths: [&Path; 2], files: &[Vec<Document>; 2]) -> Vec<String> {
    let shortfalls = paths.iter().zip(files).flat_map(|(path, documents)| {
        documents.iter().filter_map(move |document| Some(format!("{path:?} is {}", document.shortfall()?)))
    });
    let [old, new] = files.each_ref().map(|documents| documents.iter().flat_map(|it| it.run.circumstances()));
    let new: Vec<_> = new.collect();
    let mut notes: Vec<String> = shortfalls.collect();
    for (name, was) in old {
        for (_, is) in new.iter().filter(|(other, is)| *other == name && *is != was) {
            let note = format!("{name}: was {was}, is now {is}");
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}

impl Comparison {
    fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Table => summary::print(self)?,
            Format::Json => output::print_json(self)?,
            Format::Csv => {
                self.notes.iter().for_each(|note| output::note(plain(note)));
                output::print_csv(&self.results, true)?;
            }
        }
        Ok(())
    }
}
