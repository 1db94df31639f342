//! The charts and tables of one collective.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use unisono::Kind;
use unisono::text::show_bytes;

use super::Fact;
use crate::chart::{self, COLOURS, Chart, Point, Unit};
use crate::results::Row;
use crate::results::series::{Cell, Series};

const CHART_SIZE: (u32, u32) = (540, 340);

/// A figure of a result, with its caption.
type Measure = (&'static str, Unit, fn(&Row) -> Option<f64>);

const MEASURES: [Measure; 3] = [
    ("Median latency", Unit::Nanoseconds, |row| Some(row.median_us * 1e3)),
    ("Bus bandwidth", Unit::BytesPerSecond, |row| Some(row.busbw_gb_s? * 1e9).filter(|&rate| rate > 0.0)),
    ("Overlap with computation", Unit::Percent, |row| row.overlap_percent),
];

/// A heading, and the cell's text under it. A column in which no cell has any is left out.
type Column = (&'static str, fn(&Cell<'_>) -> Option<String>);

const COLUMNS: [Column; 11] = [
    ("size", |cell| Some(show_bytes(cell.row().bytes))),
    ("min µs", |cell| Some(format!("{:.3}", cell.row().min_us?))),
    ("median µs", |cell| Some(format!("{:.3}", cell.row().median_us))),
    ("p99 µs", |cell| Some(format!("{:.3}", cell.row().p99_us?))),
    ("noise", |cell| (cell.noise() > 0.0).then(|| format!("{:.1}%", 100.0 * cell.noise()))),
    ("passes", |cell| (cell.passes() > 1).then(|| cell.passes().to_string())),
    ("algbw GB/s", |cell| Some(format!("{:.2}", cell.row().algbw_gb_s.filter(|&rate| rate > 0.0)?))),
    ("busbw GB/s", |cell| Some(format!("{:.2}", cell.row().busbw_gb_s.filter(|&rate| rate > 0.0)?))),
    ("overlap", |cell| Some(format!("{:.0}%", cell.row().overlap_percent?))),
    ("route", |cell| Some(cell.row().way())),
    ("checked", |cell| {
        cell.row().r#type.as_ref().map(|_| if cell.row().checked { "yes" } else { "no" }.into())
    }),
];

#[derive(Serialize)]
pub struct Section {
    name: String,
    /// What all its series share.
    common: String,
    figures: Vec<Figure>,
    /// In place of figures, where there is only one size.
    bars: Vec<Bar>,
    /// The series that is fastest in each range of sizes.
    fastest: Vec<Fact>,
    tables: Vec<Table>,
}

/// As many series as there are colours. All figures of a section have the same axes.
#[derive(Serialize)]
struct Figure {
    charts: Vec<Fact>,
    legend: Vec<String>,
}

#[derive(Serialize)]
struct Bar {
    name: String,
    /// Of the longest, in percent.
    width: f64,
    time: String,
}

#[derive(Serialize)]
struct Table {
    name: String,
    headings: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

/// A series under the name that tells it from the others of its section.
type Named<'a> = (String, &'a Series<'a>);

impl Section {
    pub fn new(kind: Kind, series: &[&Series<'_>]) -> Result<Self> {
        let first = &series[0].traits;
        let differs = |at: usize| series.iter().any(|other| other.traits[at].words != first[at].words);
        let (varied, shared): (Vec<_>, Vec<_>) = (0..first.len()).partition(|&at| differs(at));
        let name = |series: &Series<'_>| match &varied[..] {
            [] => kind.to_string(),
            _ => join(varied.iter().map(|&at| series.traits[at].words.as_str())),
        };
        let named: Vec<Named<'_>> = series.iter().map(|&series| (name(series), series)).collect();
        let sizes: BTreeSet<u64> = series.iter().flat_map(|series| series.cells.keys().copied()).collect();
        let only_size = sizes.first().filter(|_| sizes.len() == 1);
        let size = only_size.filter(|_| kind.moves_data()).map(|&bytes| show_bytes(bytes));
        let common =
            shared.iter().map(|&at| &first[at]).filter(|it| !it.is_usual).map(|it| it.words.as_str());
        Ok(Self {
            name: kind.to_string(),
            common: join(common.chain(size.as_deref())),
            figures: if only_size.is_none() { figures(&named)? } else { Vec::new() },
            bars: only_size.map(|bytes| bars(&named, bytes)).unwrap_or_default(),
            fastest: if only_size.is_none() && named.len() > 1 {
                fastest(&named, &sizes)
            } else {
                Vec::new()
            },
            tables: named.iter().map(table).collect(),
        })
    }
}

fn join<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.filter(|words| !words.is_empty()).collect::<Vec<_>>().join(", ")
}

fn figures(all: &[Named<'_>]) -> Result<Vec<Figure>> {
    let figure = |group: &[Named<'_>]| {
        let charts = MEASURES.into_iter().filter_map(|measure| draw(measure, group, all).transpose());
        let legend = group.iter().map(|(name, _)| name.clone()).collect();
        Ok(Figure { charts: charts.collect::<Result<_>>()?, legend })
    };
    all.chunks(all.len().div_ceil(all.len().div_ceil(COLOURS.len()))).map(figure).collect()
}

/// The caption and the SVG, unless no series of the group has that measure.
fn draw((caption, unit, value): Measure, group: &[Named<'_>], all: &[Named<'_>]) -> Result<Option<Fact>> {
    // A logarithmic axis has no place for an empty message.
    let line = |(_, series): &Named<'_>| -> Vec<Point> {
        series.cells.range(1..).filter_map(|(&bytes, cell)| Some((bytes, value(cell.row())?))).collect()
    };
    let lines: Vec<_> = group.iter().map(line).enumerate().filter(|(_, line)| !line.is_empty()).collect();
    if lines.is_empty() {
        return Ok(None);
    }
    let chart = Chart {
        caption: caption.to_owned(),
        x_label: show_bytes,
        y_title: "",
        unit,
        frame: &all.iter().flat_map(line).collect::<Vec<_>>(),
        lines,
        has_dots: true,
        rings: Vec::new(),
    };
    Ok(Some(Fact::new(caption, chart::render(CHART_SIZE, |area| chart.draw(area))?)))
}

fn bars(all: &[Named<'_>], bytes: &u64) -> Vec<Bar> {
    let longest = all.iter().map(|(_, series)| series.cells[bytes].row().median_us).fold(0.0, f64::max);
    let bar = |(name, series): &Named<'_>| {
        let &Row { median_us, overlap_percent, .. } = series.cells[bytes].row();
        let overlap = overlap_percent.map(|percent| format!(", {percent:.0}% overlap")).unwrap_or_default();
        let time = format!("{median_us:.3} µs{overlap}");
        Bar { name: name.clone(), width: (100.0 * median_us / longest).round(), time }
    };
    all.iter().map(bar).collect()
}

fn fastest(all: &[Named<'_>], sizes: &BTreeSet<u64>) -> Vec<Fact> {
    let winner = |bytes: &u64| {
        let times =
            all.iter().filter_map(|(name, series)| Some((series.cells.get(bytes)?.row().median_us, name)));
        times.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| (show_bytes(*bytes), name))
    };
    let winners: Vec<_> = sizes.iter().filter_map(winner).collect();
    let ranges = winners.chunk_by(|one, next| one.1 == next.1).map(|range| match range {
        [(first, name), .., (last, _)] => Fact::new(format!("{first} to {last}"), *name),
        _ => Fact::new(&range[0].0, range[0].1),
    });
    ranges.collect()
}

fn table((name, series): &Named<'_>) -> Table {
    let is_filled = |(_, text): &Column| series.cells.values().any(|cell| text(cell).is_some());
    let columns: Vec<Column> = COLUMNS.into_iter().filter(is_filled).collect();
    let row = |cell| columns.iter().map(|(_, text)| text(cell).unwrap_or_default()).collect();
    Table {
        name: name.clone(),
        headings: columns.iter().map(|&(heading, _)| heading).collect(),
        rows: series.cells.values().map(row).collect(),
    }
}
