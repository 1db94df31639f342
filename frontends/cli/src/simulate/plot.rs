//! Draws time against size and against scale.
//!
//! Fifty lines are too many for one chart. So flat routes, leaders and rails each have a column of charts,
//! and an algorithm has the same stroke in all of them.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::{BLACK, Circle, Text, WHITE};
use unisono::text::show_bytes;
use unisono_algorithms::Algorithm;
use unisono_simulate::{Entry, Point};

use super::Study;
use super::report::{describe, routes};
use crate::chart::{self, Area, Chart, FONT, Unit, draw_line};
use crate::replace;
use crate::sizes::Size;

const CHART: (u32, u32) = (520, 400);
const HEADER_HEIGHT: u32 = 100;
const LEGEND_WIDTH: u32 = 190;
const LEVELS: [&str; 3] = ["flat", "leaders/", "rails/"];

/// A row of charts.
struct Series<'a> {
    caption: String,
    label: fn(u64) -> String,
    points: Vec<(u64, &'a Point)>,
}

/// Fails before the work is done.
pub fn check_path(path: &Path) -> Result<()> {
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "--plot writes SVG, so {path:?} should end in .svg");
    replace::check(path)
}

pub fn write(
    path: &Path,
    study: &Study<'_>,
    by_size: &[(Size, Point)],
    bytes: u64,
    by_scale: &[(u32, Point)],
) -> Result<()> {
    let by_size = Series {
        caption: format!("against size, on {} ranks", study.ranks),
        label: show_bytes,
        points: by_size.iter().map(|(size, point)| (size.bytes, point)).collect(),
    };
    let at = if study.kind.moves_data() { format!(", at {}", show_bytes(bytes)) } else { String::new() };
    let by_scale = Series {
        caption: format!("against ranks{at}"),
        label: |ranks| ranks.to_string(),
        points: by_scale.iter().map(|(ranks, point)| (u64::from(*ranks), point)).collect(),
    };
    let rows = [by_size, by_scale];
    let svg = draw(study, &rows[usize::from(!study.kind.moves_data())..])?;
    replace::write(path, svg.as_bytes())
}

fn draw(study: &Study<'_>, rows: &[Series<'_>]) -> Result<String> {
    let routes = routes(rows.iter().flat_map(|row| &row.points).map(|&(_, point)| point));
    let levels: Vec<_> =
        LEVELS.into_iter().filter(|&it| routes.iter().any(|route| level(route) == it)).collect();
    let mut names = Vec::new();
    for name in routes.iter().map(|route| name(route)) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let (width, height) = (CHART.0 * levels.len().max(2) as u32, (CHART.1 * rows.len() as u32).max(460));
    chart::render((width + LEGEND_WIDTH, height + HEADER_HEIGHT), |page| {
        page.fill(&WHITE)?;
        let (header, body) = page.split_vertically(HEADER_HEIGHT);
        header.draw(&Text::new(study.title(), (20, 12), (FONT, 24)))?;
        for (line, text) in (0..).zip(describe(study.cluster).lines()) {
            header.draw(&Text::new(text, (20, 44 + 17 * line), (FONT, 15)))?;
        }
        let (charts, legend) = body.split_horizontally(width);
        let cells = rows.iter().flat_map(|row| levels.iter().map(move |level| (row, level)));
        for (area, (row, level)) in charts.split_evenly((rows.len(), levels.len())).iter().zip(cells) {
            draw_chart(area, row, level, &names)?;
        }
        draw_legend(&legend, &names)
    })
}

/// All charts of a row have the same axes.
fn draw_chart(area: &Area<'_>, row: &Series<'_>, shown: &str, names: &[String]) -> Result<()> {
    let place = |x: u64, entry: &Entry| (x, entry.timing.nanoseconds);
    let all =
        row.points.iter().flat_map(|&(x, point)| point.entries.iter().map(move |entry| place(x, entry)));
    let line = |wanted: &String| {
        let is_wanted = |entry: &&Entry| level(entry) == shown && name(entry) == *wanted;
        row.points
            .iter()
            .filter_map(|&(x, point)| Some(place(x, point.entries.iter().find(is_wanted)?)))
            .collect()
    };
    let chart = Chart {
        caption: format!("{shown} {}", row.caption),
        x_label: row.label,
        y_title: "modelled time",
        unit: Unit::Nanoseconds,
        frame: &Vec::from_iter(all),
        lines: names.iter().map(line).enumerate().collect(),
        has_dots: false,
        rings: row.points.iter().map(|&(x, point)| place(x, point.chosen())).collect(),
    };
    chart.draw(area)
}

fn draw_legend(area: &Area<'_>, names: &[String]) -> Result<()> {
    let labels = names.iter().map(String::as_str).chain(["the selector's choice"]);
    for (index, label) in labels.enumerate() {
        let y = 40 + 20 * index as i32;
        match index < names.len() {
            true => draw_line(area, vec![(0, y), (36, y)], index)?,
            false => area.draw(&Circle::new((18, y), 4, BLACK))?,
        }
        area.draw(&Text::new(label, (44, y - 6), (FONT, 15)))?;
    }
    Ok(())
}

fn level(entry: &Entry) -> &'static str {
    match entry.algorithm {
        Some(Algorithm::Leaders(_)) => LEVELS[1],
        Some(Algorithm::Rails(_)) => LEVELS[2],
        _ => LEVELS[0],
    }
}

/// Without its level.
fn name(entry: &Entry) -> String {
    entry.route.replace(level(entry), "")
}
