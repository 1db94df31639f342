//! Reads the results of `unisono perf`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;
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
    // The fields that it reads are ASCII, so the code page does not matter.
    let text = String::from_utf8_lossy(&fs::read(path)?).replace('\u{feff}', "");
    ensure!(!text.contains('\0'), "it is UTF-16, or no text at all; save it as UTF-8");
    let results = if text.trim_start().starts_with('{') { from_json(&text) } else { from_csv(&text) }?;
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

/// A spreadsheet may have saved it: in other case, under a title, or with semicolons or tabs and decimal commas.
fn from_csv(text: &str) -> Result<Vec<Measured>> {
    let text = text.to_lowercase();
    // The reader would not count blank lines, and no field has a line break.
    let mut lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    let column = |name: &str| name.replace(' ', "_");
    let (_, header) = lines.find(|(_, line)| column(line).contains("format_version")).context(EXPECTED)?;
    let delimiter = header.bytes().find(|byte| b",;\t".contains(byte)).context(EXPECTED)?;
    let split = |line: &str| {
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).delimiter(delimiter).trim(csv::Trim::All);
        reader.from_reader(line.as_bytes()).into_records().next().transpose().map(Option::unwrap_or_default)
    };
    let header = split(header)?;
    let columns: StringRecord = header.iter().map(column).collect();
    let mut all = Vec::new();
    for (number, line) in lines {
        let record = split(line)?;
        if record != header && !record.as_slice().is_empty() {
            all.push(from_record(&record, &columns, delimiter).with_context(|| format!("line {number}"))?);
        }
    }
    Ok(all)
}

fn from_record(record: &StringRecord, columns: &StringRecord, delimiter: u8) -> Result<Measured> {
    let (fields, names) = (record.len(), columns.len());
    ensure!(fields == names, "it has {fields} fields, and the header has {names}");
    // Between commas, a comma may as well mark thousands.
    let with_point = |(name, field): (&str, &str)| match name {
        "median_us" if delimiter != b',' => field.replace(',', "."),
        _ => field.to_owned(),
    };
    let plain: StringRecord = columns.iter().zip(record).map(with_point).collect();
    let blame = |error: csv::Error| {
        let csv::ErrorKind::Deserialize { err, .. } = error.kind() else { return error.into() };
        match err.field().map(|field| field as usize) {
            Some(field) => anyhow!(
                "{} is {:?}; write all digits, with a decimal point and no mark for thousands",
                &columns[field],
                &record[field]
            ),
            None => anyhow!("{err}; {EXPECTED}"),
        }
    };
    let run = plain.deserialize(Some(columns)).map_err(blame)?;
    Measured::new(run, plain.deserialize(Some(columns)).map_err(blame)?)
}
