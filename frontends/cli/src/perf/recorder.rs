//! Prints and saves a sweep's results as they come, and shows its progress.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Arguments;
use super::plan::Plan;
use super::table::Table;
use crate::output::{self, Format};
use crate::results::file::File;
use crate::results::{Document, Row, Run, Skipped};

/// The files are written whole each time, so a long sweep measures this many times as long before it does so again.
const REST_AFTER_SAVING: u32 = 10;
/// Skipped cases beyond so many are only counted on standard error.
const MOST_NOTES: usize = 20;

pub struct Recorder {
    document: Document,
    format: Format,
    table: Table,
    files: Vec<File>,
    next_save: Instant,
    /// It has no thread to disturb the timing, and is hidden unless standard error is a terminal.
    progress: ProgressBar,
}

impl Recorder {
    pub fn new(arguments: &Arguments, run: Run, plan: &Plan) -> Self {
        plan.skipped.iter().take(MOST_NOTES).for_each(note_skipped);
        if plan.skipped.len() > MOST_NOTES {
            let more = plan.skipped.len() - MOST_NOTES;
            output::note(format_args!("skipping {more} more, which --dry-run lists"));
        }
        let style =
            ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left").expect("the template is valid");
        Self {
            document: Document { run, results: Vec::new(), skipped: plan.skipped.clone() },
            format: arguments.format,
            table: Table::new(arguments),
            files: arguments.output.clone(),
            next_save: Instant::now(),
            progress: ProgressBar::new(plan.results as u64)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
        }
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        self.document.results.push(row);
        self.advance();
        let start = Instant::now();
        let saved = (start >= self.next_save).then(|| {
            self.save().inspect(|()| self.next_save = start + start.elapsed() * (REST_AFTER_SAVING + 1))
        });
        let Document { run, results, .. } = &self.document;
        let printed = self.progress.suspend(|| match self.format {
            Format::Table => self.table.print_last(run, results),
            Format::Csv => output::print_csv(results.last().map(|row| (run, row)), results.len() == 1),
            Format::Json => Ok(()),
        });
        saved.transpose().and(printed.context("cannot write the results"))
    }

    /// Gives up one of the planned results.
    pub fn skip(&mut self, skipped: Skipped) {
        self.document.run.planned = self.document.run.planned.map(|planned| planned - 1);
        self.advance();
        if !self.document.skipped.contains(&skipped) {
            self.progress.suspend(|| note_skipped(&skipped));
            self.document.skipped.push(skipped);
        }
    }

    fn advance(&mut self) {
        self.progress.inc(1);
        self.document.run.complete = Some(self.document.run.planned == Some(self.document.results.len()));
    }

    /// A run that has measured nothing leaves the files as they were. One that fails does not keep the others back.
    fn save(&self) -> Result<()> {
        let files = self.files.iter().filter(|_| !self.document.results.is_empty());
        files.map(|file| file.save(&self.document)).fold(Ok(()), Result::and)
    }

    /// Ends the output, however far the sweep has come.
    pub fn finish(self) -> Result<()> {
        self.progress.finish_and_clear();
        let saved = self.save();
        if let Some(shortfall) = self.document.shortfall().filter(|_| saved.is_ok()) {
            for file in self.files.iter().filter(|_| !self.document.results.is_empty()) {
                output::note(format_args!("{:?} is {shortfall}", file.path));
            }
        }
        let printed = match self.format {
            Format::Json => output::print_json(&self.document),
            Format::Table | Format::Csv => Ok(()),
        };
        saved.and(printed.context("cannot write the results"))?;
        if self.document.run.planned == Some(0) {
            bail!("every case was skipped");
        }
        Ok(())
    }
}

fn note_skipped(skipped: &Skipped) {
    output::note(format_args!("skipping {}: {}", skipped.label(), skipped.reason));
}
