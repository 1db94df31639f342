//! The report: one page that needs no other file, no network and no script.
//!
//! The template escapes all that it is given, but for the charts and the style, which hold no text of a user's.

mod section;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;
use tinytemplate::TinyTemplate;
use unisono::Kind;

use super::series::Series;
use super::{Document, Trait};
use crate::chart::COLOURS;
use section::Section;

/// The last second that has a date with four digits in its year.
const LATEST: u64 = 253_402_300_799;

/// The runs of one file, whose results are merged.
pub struct Source<'a> {
    /// Tells it from other sources.
    pub name: Option<String>,
    pub documents: &'a [Document],
}

#[derive(Serialize)]
struct Page {
    title: String,
    style: String,
    /// Then its table is shown at once.
    has_one_series: bool,
    runs: Vec<Card>,
    sections: Vec<Section>,
    skipped: Vec<Fact>,
}

/// What is known of a run.
#[derive(Serialize)]
struct Card {
    heading: String,
    shortfall: Option<String>,
    command: Option<String>,
    facts: Vec<Fact>,
}

#[derive(Serialize, PartialEq)]
struct Fact {
    name: String,
    value: String,
}

impl Fact {
    fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

pub fn page(sources: &[Source<'_>]) -> Result<String> {
    let (mut series, mut runs, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for Source { name, documents } in sources {
        for mut each in Series::of(documents) {
            each.traits.insert(0, Trait::new(name.clone().unwrap_or_default(), true));
            series.push(each);
        }
        runs.extend(documents.iter().map(|document| Card::new(name.as_deref(), document)));
        let cases = documents.iter().flat_map(|document| &document.skipped);
        skipped.extend(cases.map(|case| Fact::new(case.label(), &case.reason)));
    }
    let section = |kind: &Kind| {
        let own: Vec<_> = series.iter().filter(|series| series.collective == kind.to_string()).collect();
        (!own.is_empty()).then(|| Section::new(*kind, &own))
    };
    let title = match &runs[..] {
        [only] => format!("Unisono: {}", only.heading),
        _ => format!("Unisono: {} runs", runs.len()),
    };
    let sections = Kind::ALL.iter().filter_map(section).collect::<Result<_>>()?;
    let mut templates = TinyTemplate::new();
    templates.add_template("page", include_str!("page.html"))?;
    Ok(templates.render(
        "page",
        &Page { title, style: style(), has_one_series: series.len() == 1, runs, sections, skipped },
    )?)
}

impl Card {
    fn new(source: Option<&str>, document: &Document) -> Self {
        let run = &document.run;
        let host = run.host.as_ref().map(|host| format!(" at {host}")).unwrap_or_default();
        let started = run.started_unix.filter(|&seconds| seconds <= LATEST).map(|seconds| {
            let stamp = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
            stamp.to_string().replace('T', " ").replace('Z', " UTC")
        });
        let start = [("launcher", run.launcher.clone()), ("started", started)];
        let start = start.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let facts = run.circumstances().into_iter().chain(start);
        Self {
            heading: source.map(|name| format!("{name}: ")).unwrap_or_default() + &run.job() + &host,
            shortfall: document.shortfall(),
            command: run.command.clone(),
            facts: facts.map(|(name, value)| Fact::new(name, value)).collect(),
        }
    }
}

/// The style sheet, with rules that give each stroke its colour in the dark, and single it out when the pointer
/// is on its name.
fn style() -> String {
    let rules = COLOURS.iter().enumerate().map(|(stroke, [light, dark])| {
        let [line, dot] = ["stroke", "fill"].map(|part| format!("[{part}=\"#{light:06X}\"]"));
        format!(
            ".s{stroke} {{ --stroke: #{light:06X} }}\n\
             @media screen and (prefers-color-scheme: dark) {{ .s{stroke} {{ --stroke: #{dark:06X} }} \
             {line} {{ stroke: #{dark:06X} }} {dot} {{ fill: #{dark:06X} }} }}\n\
             figure:has(.s{stroke}:hover) :is([stroke-width=\"2\"], circle):not({line}, {dot}) {{ opacity: 0.15 }}\n"
        )
    });
    include_str!("page.css").to_owned() + &String::from_iter(rules)
}
