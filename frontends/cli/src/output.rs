//! What the commands share in their output.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::RangeFrom;

use comfy_table::{CellAlignment, Row, Table, presets};
use serde::Serialize;

/// The version of the CSV and JSON formats, but for `perf`'s. A new field does not change it; a changed meaning does.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Writes a line to standard error, in one write so that the lines of several ranks do not mix.
pub fn note(message: impl Display) {
    io::stderr().write_all(format!("unisono: {message}\n").as_bytes()).ok();
}

/// Writes a line to standard output. Unlike `println!`, it does not panic on a closed pipe.
pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn print_json(document: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string_pretty(document)?)
}

pub fn print_csv(records: impl IntoIterator<Item = impl Serialize>, with_header: bool) -> io::Result<()> {
    // Through memory, because the csv crate hides the kind of an I/O error, such as a closed pipe.
    io::stdout().write_all(&csv(records, with_header)?)
}

pub fn csv(records: impl IntoIterator<Item = impl Serialize>, with_header: bool) -> io::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().has_headers(with_header).from_writer(Vec::new());
    records.into_iter().try_for_each(|record| writer.serialize(record))?;
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// Whether the reader of our output has seen enough, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Aligned columns without borders.
pub fn table(rows: impl IntoIterator<Item = impl Into<Row>>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
    table
}

pub fn align_right(table: &mut Table, columns: RangeFrom<usize>) {
    table
        .column_iter_mut()
        .skip(columns.start)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
}

/// Escapes whatever would steer a terminal or start a line, for text that another node may have sent.
pub fn plain(text: &str) -> String {
    let show = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(show).collect()
}

/// `1 rank`, `2 ranks`.
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
