//! Draws time against size and against scale.
//!
//! Fifty lines are too many for one chart. So flat routes, leaders and rails each have a column of charts,
//! and an algorithm has the same stroke in all of them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use unisono::text::show_bytes;
use unisono_algorithms::Algorithm;
use unisono_simulate::{Entry, Point};

use super::Study;
use super::report::{describe, routes};
use crate::sizes::Size;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";
const CHART: (u32, u32) = (520, 400);
const HEADER_HEIGHT: u32 = 100;
const LEGEND_WIDTH: u32 = 190;
const LEVELS: [&str; 3] = ["flat", "leaders/", "rails/"];
/// Paul Tol's muted scheme, which readers who are colour-blind can tell apart.
const COLOURS: [u32; 8] = [0x332288, 0xcc6677, 0x117733, 0x88ccee, 0x882255, 0xddcc77, 0x44aa99, 0xaa4499];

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
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "cannot write {path:?}: its folder does not exist");
    Ok(())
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
    fs::write(path, svg).with_context(|| format!("cannot write {path:?}"))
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
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (width + LEGEND_WIDTH, height + HEADER_HEIGHT))
            .into_drawing_area();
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
        draw_legend(&legend, &names)?;
        page.present()?;
    }
    Ok(svg)
}

/// Both axes are logarithms, and all charts of a row have the same.
fn draw_chart(area: &Area<'_>, row: &Series<'_>, shown: &str, names: &[String]) -> Result<()> {
    let place = |x: u64, entry: &Entry| ((x.max(1) as f64).log2(), entry.timing.nanoseconds.max(1.0).log10());
    let all =
        row.points.iter().flat_map(|&(x, point)| point.entries.iter().map(move |entry| place(x, entry)));
    let (xs, ys): (Vec<_>, Vec<_>) = all.unzip();
    let [xs, ys] = [xs, ys].map(|values| {
        let [least, most] =
            [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or(0.0));
        (least.floor(), most.ceil().max(least.floor() + 1.0))
    });
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{shown} {}", row.caption), (FONT, 18))
        .margin(10)
        .margin_right(28)
        .x_label_area_size(25)
        .y_label_area_size(70)
        .build_cartesian_2d(xs.0..xs.1, ys.0..ys.1)?;
    let whole = |power: f64, show: &dyn Fn(u32) -> String| {
        if power.fract() == 0.0 { show(power as u32) } else { String::new() }
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style((FONT, 14))
        .x_label_formatter(&|&power| whole(power, &|power| (row.label)(1 << power)))
        .y_label_formatter(&|&power| whole(power, &show_power_of_ten))
        .y_desc("modelled time")
        .draw()?;
    for (index, wanted) in names.iter().enumerate() {
        let is_wanted = |entry: &&Entry| level(entry) == shown && name(entry) == *wanted;
        let line =
            row.points.iter().filter_map(|&(x, point)| Some(place(x, point.entries.iter().find(is_wanted)?)));
        draw_line(chart.plotting_area(), line.collect(), index)?;
    }
    chart
        .draw_series(row.points.iter().map(|&(x, point)| Circle::new(place(x, point.chosen()), 4, BLACK)))?;
    Ok(())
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

/// Once the colours are used up, they come again with dashes, and then with dots.
fn draw_line<C: CoordTranslate>(
    area: &DrawingArea<SVGBackend<'_>, C>,
    line: Vec<C::From>,
    index: usize,
) -> Result<()>
where
    C::From: Clone,
{
    let [_, red, green, blue] = COLOURS[index % COLOURS.len()].to_be_bytes();
    let style = RGBColor(red, green, blue).stroke_width(2);
    match (&line[..], index / COLOURS.len()) {
        ([only], _) => area.draw(&Circle::new(only.clone(), 2, style)),
        (_, 0) => area.draw(&PathElement::new(line, style)),
        (_, round) => area.draw(&DashedPathElement::new(line, if round == 1 { 8 } else { 2 }, 4, style)),
    }?;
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

/// Of so many nanoseconds.
fn show_power_of_ten(power: u32) -> String {
    let unit = (power / 3).min(3);
    format!("{} {}", 10_u64.pow(power - 3 * unit), ["ns", "us", "ms", "s"][unit as usize])
}
