//! Prints measured times beside modelled ones.

use anyhow::Result;
use serde::Serialize;
use unisono::text::show_bytes;
use unisono_simulate::{Cluster, predict};

use super::measured::Measured;
use super::report::{Document, describe};
use crate::output::{self, Format, align_right, plain, print, table};

#[derive(Serialize)]
struct Row<'a> {
    collective: &'a str,
    ranks: u32,
    nodes: u32,
    bytes: u64,
    route: &'a str,
    measured_us: f64,
    modelled_us: f64,
    error_percent: f64,
}

pub fn print_errors<'a>(cluster: &Cluster, results: &'a [Measured], format: Format) -> Result<()> {
    let row = |(Measured { run, row, .. }, nanoseconds): (&'a Measured, f64)| Row {
        collective: &row.collective,
        ranks: run.ranks,
        nodes: run.nodes,
        bytes: row.bytes,
        route: row.route.as_deref().unwrap_or_default(),
        measured_us: row.median_us,
        modelled_us: nanoseconds / 1e3,
        error_percent: 100.0 * (nanoseconds / 1e3 / row.median_us - 1.0),
    };
    let modelled = predict(cluster, results.iter().map(|it| &it.measurement));
    let rows: Vec<_> = results.iter().zip(modelled).map(row).collect();
    match format {
        Format::Table => print_table(cluster, &rows),
        Format::Csv => Ok(output::print_csv(Document::new(cluster, &rows).records(), true)?),
        Format::Json => Ok(output::print_json(&Document::new(cluster, &rows))?),
    }
}

fn print_table(cluster: &Cluster, rows: &[Row<'_>]) -> Result<()> {
    let mut errors = table(rows.iter().map(|row| {
        [
            plain(row.collective),
            plain(row.route),
            row.ranks.to_string(),
            row.nodes.to_string(),
            show_bytes(row.bytes),
            format!("{:.2}", row.measured_us),
            format!("{:.2}", row.modelled_us),
            format!("{:+.1}%", row.error_percent),
        ]
    }));
    errors.set_header([
        "collective",
        "route",
        "ranks",
        "nodes",
        "size",
        "measured us",
        "modelled us",
        "error",
    ]);
    align_right(&mut errors, 2..);
    let worst = rows.iter().map(|row| row.error_percent.abs()).fold(0.0, f64::max);
    Ok(print(format_args!(
        "{}\n\n{}\n\nThe largest error is {worst:.1}%.",
        describe(cluster),
        errors.trim_fmt()
    ))?)
}
