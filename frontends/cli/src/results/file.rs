//! A file that results are written to, in the format that its name ends in.

use std::path::PathBuf;
use std::slice;

use anyhow::{Context, Result};

use super::{Document, html};
use crate::output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
    Html,
}

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    pub format: Format,
}

impl File {
    pub fn named(path: PathBuf) -> Result<Self> {
        let known =
            [("json", Format::Json), ("csv", Format::Csv), ("html", Format::Html), ("htm", Format::Html)];
        let ending = path.extension().unwrap_or_default();
        let found = known.into_iter().find(|(name, _)| ending.eq_ignore_ascii_case(name));
        let (_, format) = found.context("its name should end in .json, .csv or .html")?;
        Ok(Self { path, format })
    }

    pub fn save(&self, document: &Document) -> Result<()> {
        let bytes = match self.format {
            Format::Json => (serde_json::to_string_pretty(document)? + "\n").into(),
            Format::Csv => output::csv(document.results.iter().map(|row| (&document.run, row)), true)?,
            Format::Html => {
                html::page(&[html::Source { name: None, documents: slice::from_ref(document) }])?.into()
            }
        };
        crate::replace::write(&self.path, &bytes)
    }
}
