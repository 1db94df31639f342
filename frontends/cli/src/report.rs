//! `unisono report`: the HTML report of results that were saved earlier.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueHint;

use crate::replace;
use crate::results::file::{File, Format};
use crate::results::{self, html};

#[derive(clap::Args)]
pub struct Arguments {
    /// Results of `unisono perf`, as JSON or CSV; those of each file are series of their own
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// The page to write
    #[arg(short, long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    output: PathBuf,
}

pub fn main(Arguments { files, output }: &Arguments) -> Result<()> {
    let is_html = File::named(output.clone()).is_ok_and(|file| file.format == Format::Html);
    ensure!(is_html, "the report is HTML, so {output:?} should end in .html");
    let contents = files.iter().map(|path| results::read(path)).collect::<Result<Vec<_>>>()?;
    let name = |path: &PathBuf| {
        let has_namesake = files.iter().filter(|other| other.file_name() == path.file_name()).count() > 1;
        let name = path.file_name().filter(|_| !has_namesake).unwrap_or(path.as_os_str());
        (files.len() > 1).then(|| name.display().to_string())
    };
    let sources =
        files.iter().zip(&contents).map(|(path, documents)| html::Source { name: name(path), documents });
    replace::write(output, html::page(&Vec::from_iter(sources))?.as_bytes())
}
