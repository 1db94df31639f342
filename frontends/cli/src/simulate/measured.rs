//! Reads the results of `unisono perf`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use unisono::Scalar;
use unisono_simulate::Measurement;

use crate::output::FORMAT_VERSION;

const EXPECTED: &str = "it is not what `unisono perf` prints with --format json or csv";

/// What all results of one run share.
#[derive(Clone, Deserialize)]
pub struct Run {
    format_version: u32,
    pub ranks: u32,
    pub nodes: u32,
    pub network: Option<String>,
    memory: String,
}

#[derive(Deserialize)]
pub struct Row {
    pub collective: String,
    r#type: Option<String>,
    pub bytes: u64,
    pub median_us: f64,
    pub route: String,
}

#[derive(Deserialize)]
struct Document {
    #[serde(flatten)]
    run: Run,
    results: Vec<Row>,
}

pub struct Measured {
    pub run: Run,
    pub row: Row,
    pub measurement: Measurement,
}

impl Measured {
    fn new(run: Run, row: Row) -> Result<Self> {
        ensure!(run.format_version == FORMAT_VERSION, "this Unisono reads format_version {FORMAT_VERSION}");
        ensure!(run.memory != "cuda", "results in cuda memory cannot be used; measure host memory");
        let scalar = row.r#type.as_deref().map_or(Ok(Scalar::U8), str::parse)?;
        let call = (row.collective.parse()?, scalar, row.route.as_str());
        let measurement = Measurement::new(call, (run.ranks, run.nodes), row.bytes, row.median_us * 1e3)?;
        Ok(Self { run, row, measurement })
    }
}

/// Each file holds at least one result, and may hold several runs one after the other.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Measured>> {
    let mut all = Vec::new();
    for path in paths {
        all.extend(read_file(path).with_context(|| format!("{path:?}"))?);
    }
    Ok(all)
}

fn read_file(path: &Path) -> Result<Vec<Measured>> {
    let text = fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let results = if text.trim_start().starts_with('{') { from_json(text) } else { from_csv(text) }?;
    ensure!(!results.is_empty(), "it has no results; {EXPECTED}");
    Ok(results)
}

fn from_json(text: &str) -> Result<Vec<Measured>> {
    let mut all = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter() {
        let Document { run, results } = document.context(EXPECTED)?;
        for row in results {
            all.push(Measured::new(run.clone(), row).with_context(|| format!("result {}", all.len() + 1))?);
        }
    }
    Ok(all)
}

fn from_csv(text: &str) -> Result<Vec<Measured>> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
    let headers = reader.headers()?.clone();
    let mut all = Vec::new();
    for record in reader.records() {
        let record = record.context(EXPECTED)?;
        if record != headers && !record.as_slice().is_empty() {
            let run = record.deserialize(Some(&headers)).context(EXPECTED)?;
            let measured = Measured::new(run, record.deserialize(Some(&headers)).context(EXPECTED)?);
            all.push(
                measured
                    .with_context(|| format!("line {}", record.position().map_or(0, csv::Position::line)))?,
            );
        }
    }
    Ok(all)
}
