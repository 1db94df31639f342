//! Reads a file of results, of any version, as JSON or CSV.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use unisono::Kind;

use super::{Document, Row, Run, Skipped, VERSION};
use crate::memory::Memory;

const EXPECTED: &str = "it is not what `unisono perf` writes as JSON or CSV";
/// The columns in which letter case is kept.
const FREE_TEXT: [&str; 9] =
    ["settings", "profile", "gpu", "version", "host", "cpu", "kernel", "ports", "command"];
/// The endings of the columns that hold fractions.
const UNITS: [&str; 3] = ["_us", "_gb_s", "_percent"];

/// It is read first and alone, since another version may have other fields.
#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

/// What a JSON object has beside its [`Run`].
#[derive(Deserialize)]
struct Body {
    results: Vec<Row>,
    #[serde(default)]
    skipped: Vec<Skipped>,
    /// These two stand here in version 1.
    memory: Option<Memory>,
    forced_route: Option<String>,
}

/// The file holds at least one result, and may hold several runs one after the other.
pub fn read(path: &Path) -> Result<Vec<Document>> {
    let read = || parse(&fs::read(path)?);
    read().with_context(|| format!("{path:?}"))
}

fn parse(bytes: &[u8]) -> Result<Vec<Document>> {
    // All but the free text is ASCII, so the code page does not matter.
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    ensure!(!text.contains('\0'), "it is UTF-16, or no text at all; save it as UTF-8");
    let documents = if text.trim_start().starts_with('{') { from_json(&text) } else { from_csv(&text) }?;
    ensure!(documents.iter().any(|document| !document.results.is_empty()), "it has no results");
    Ok(documents)
}

impl Version {
    fn check(&self) -> Result<()> {
        let found = self.format_version;
        ensure!(
            (1..=VERSION).contains(&found),
            "it has format_version {found}, and this Unisono reads 1 to {VERSION}"
        );
        Ok(())
    }
}

/// Refuses figures that cannot have been measured, and spells the rest as this version would.
fn settle(mut row: Row, run: &Run) -> Result<Row> {
    row.collective = row.collective.parse::<Kind>()?.to_string();
    row.forced_route.take_if(|route| route == "auto");
    if run.format_version == 1 {
        let setting = run.settings.split(' ').find_map(|it| it.strip_prefix("UNISONO_PROGRESS_THREAD="));
        row.progress_thread = setting.is_some_and(|value| unisono::text::switch(value) == Ok(true));
    }
    let time = row.median_us;
    ensure!(time.is_finite() && time > 0.0, "median_us is {time}, which is not a time");
    let others = [
        ("noise_percent", row.noise_percent),
        ("reference_us", row.reference_us),
        ("busbw_gb_s", row.busbw_gb_s),
        ("overlap_percent", row.overlap_percent),
    ];
    for (name, value) in others.map(|(name, value)| (name, value.unwrap_or_default())) {
        ensure!(value.is_finite() && value >= 0.0, "{name} is {value}, which cannot have been measured");
    }
    Ok(row)
}

/// Each part is read from the text itself, because a flattened one would lose the place of a mistake.
fn from_json(text: &str) -> Result<Vec<Document>> {
    fn parts<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
        serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().context(EXPECTED)
    }
    parts(text)?.iter().try_for_each(Version::check)?;
    let mut numbers = 1..;
    let document = |(run, body): (Run, Body)| {
        let row = |(mut row, number): (Row, usize)| {
            row.memory = body.memory.unwrap_or(row.memory);
            row.forced_route = row.forced_route.or(body.forced_route.clone());
            settle(row, &run).with_context(|| format!("result {number}"))
        };
        let results = body.results.into_iter().zip(&mut numbers).map(row).collect::<Result<_>>()?;
        Ok(Document { run, results, skipped: body.skipped })
    };
    parts(text)?.into_iter().zip(parts(text)?).map(document).collect()
}

/// A spreadsheet may have saved it: in other case, under a title, or with semicolons or tabs and decimal commas.
fn from_csv(text: &str) -> Result<Vec<Document>> {
    // The reader would not count blank lines, and no field has a line break.
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    let mut header: Option<Header> = None;
    let mut documents = Vec::<Document>::new();
    for (number, line) in lines {
        if let Some(next) = Header::parse(line)? {
            header = Some(next);
        } else if let Some(header) = &header
            && let Some((run, row)) = header.read(line).with_context(|| format!("line {number}"))?
        {
            // A line says how far the run had come, so its last one holds.
            let is_same =
                |last: &Run| *last == Run { complete: last.complete, planned: last.planned, ..run.clone() };
            match documents.last_mut().filter(|last| is_same(&last.run)) {
                Some(last) => {
                    last.run = run;
                    last.results.push(row);
                }
                None => documents.push(Document { run, results: vec![row], skipped: Vec::new() }),
            }
        }
    }
    header.context(EXPECTED).map(|_| documents)
}

struct Header {
    columns: StringRecord,
    delimiter: u8,
}

impl Header {
    /// `None` if the line is not a header.
    fn parse(line: &str) -> Result<Option<Self>> {
        let column = |name: &str| name.to_lowercase().replace(' ', "_");
        if !column(line).contains("format_version") {
            return Ok(None);
        }
        let Some(delimiter) = line.bytes().find(|byte| b",;\t".contains(byte)) else { return Ok(None) };
        let columns: StringRecord = split(line, delimiter)?.iter().map(column).collect();
        let is_header = columns.iter().any(|name| name == "format_version");
        Ok(is_header.then_some(Self { columns, delimiter }))
    }

    /// `None` if the line is empty.
    fn read(&self, line: &str) -> Result<Option<(Run, Row)>> {
        let record = split(line, self.delimiter)?;
        if record.as_slice().is_empty() {
            return Ok(None);
        }
        let (fields, names) = (record.len(), self.columns.len());
        ensure!(fields == names, "it has {fields} fields, and the header has {names}");
        let plain = |(name, field): (&str, &str)| match name {
            _ if FREE_TEXT.contains(&name) => field.to_owned(),
            // Between commas, a comma may as well mark thousands.
            _ if self.delimiter != b',' && UNITS.iter().any(|unit| name.ends_with(unit)) => {
                field.replace(',', ".")
            }
            _ => field.to_lowercase(),
        };
        let plain: StringRecord = self.columns.iter().zip(&record).map(plain).collect();
        let blame = |error| self.blame(error, &record);
        plain.deserialize::<Version>(Some(&self.columns)).map_err(blame)?.check()?;
        let run = plain.deserialize(Some(&self.columns)).map_err(blame)?;
        let row = settle(plain.deserialize(Some(&self.columns)).map_err(blame)?, &run)?;
        Ok(Some((run, row)))
    }

    fn blame(&self, error: csv::Error, record: &StringRecord) -> anyhow::Error {
        let csv::ErrorKind::Deserialize { err, .. } = error.kind() else { return error.into() };
        let Some(field) = err.field().map(|field| field as usize) else {
            return anyhow!("{err}; {EXPECTED}");
        };
        let advice = match err.kind() {
            csv::DeserializeErrorKind::ParseBool(_) => "write true or false",
            _ => "write all digits, with a decimal point and no mark for thousands",
        };
        anyhow!("{} is {:?}; {advice}", &self.columns[field], &record[field])
    }
}

fn split(line: &str, delimiter: u8) -> csv::Result<StringRecord> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).delimiter(delimiter).trim(csv::Trim::All);
    reader.from_reader(line.as_bytes()).into_records().next().transpose().map(Option::unwrap_or_default)
}
