//! Reads a profile's text.

use std::path::PathBuf;

use unisono_core::{Error, Result, text};

use super::{Entry, FORMAT, MARK, Parameter, Profile, Section, Statement};

#[derive(Clone, Copy)]
enum Key {
    Format,
    Processor,
    Cpus,
    Parameter(fn(&str) -> Result<Parameter>),
}

impl Profile {
    /// Reads the text of a file. An error names the file and the line.
    pub fn parse(file: impl Into<PathBuf>, text: &str) -> Result<Self> {
        let (file, text) = (file.into(), text.trim_start_matches('\u{feff}'));
        let place = |line| format!("profile {}, line {line}", file.display());
        let mut lines = (1..).zip(statements(text)).filter(|(_, (statement, _))| !statement.is_empty());
        let (line, (first, _)) = lines.next().unwrap_or((1, ("", false)));
        check_format(first).map_err(|error| error.within(place(line)))?;
        let mut profile =
            Self { text: text.to_owned(), sections: vec![Section::default()], ..Self::default() };
        for (line, (statement, is_measured)) in lines {
            profile.take(line, statement, is_measured).map_err(|error| error.within(place(line)))?;
        }
        Ok(Self { file, ..profile })
    }

    fn take(&mut self, line: usize, statement: &str, is_measured: bool) -> Result<()> {
        if let Some(rest) = statement.strip_prefix('[') {
            let heading = rest.strip_suffix(']').ok_or_else(|| Error::invalid("a heading ends with ]"))?;
            self.sections.push(Section { line, teams: Some(heading.parse()?), entries: Vec::new() });
            return Ok(());
        }
        let entry = match assignment(statement).transpose()? {
            None => Entry::route(statement)?,
            Some((Key::Parameter(read), value)) => Entry::Parameter(read(value)?),
            Some((key, value)) => return self.take_hardware(key, value),
        };
        let section = self.sections.last_mut().expect("one comes before any heading");
        section.entries.push(Statement { line, entry, is_measured });
        Ok(())
    }

    fn take_hardware(&mut self, key: Key, value: &str) -> Result<()> {
        match key {
            _ if self.sections.len() > 1 => {
                return Err(Error::invalid("this belongs before the first heading"));
            }
            Key::Processor if self.processor.is_none() => self.processor = Some(value.to_owned()),
            Key::Cpus if self.cpus.is_none() => self.cpus = Some(text::integer(value, 1..=u32::MAX)?),
            _ => return Err(Error::invalid("this is given twice")),
        }
        Ok(())
    }
}

/// Each line without its comment and margins, and whether it is a statement that is marked as measured.
pub fn statements(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.lines().map(|line| {
        let (statement, comment) = split_comment(line);
        (statement, !statement.is_empty() && comment.starts_with(MARK))
    })
}

/// The comment keeps its `#`.
pub fn split_comment(line: &str) -> (&str, &str) {
    let (statement, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
    (statement.trim(), comment)
}

fn assignment(statement: &str) -> Option<Result<(Key, &str)>> {
    let (key, value) = statement.split_once('=')?;
    let parameters = Parameter::KEYS.map(|(name, read)| (name, Key::Parameter(read)));
    let known = [("format", Key::Format), ("processor", Key::Processor), ("cpus", Key::Cpus)];
    let key = text::choose("key", key.trim(), known.into_iter().chain(parameters));
    Some(key.map(|key| (key, value.trim().trim_matches('"'))))
}

fn check_format(first: &str) -> Result<()> {
    let Some(Ok((Key::Format, value))) = assignment(first) else {
        return Err(Error::invalid(format_args!(
            "a profile is UTF-8 text that starts with `format = {FORMAT}`"
        )));
    };
    match text::integer(value, 1..=u32::MAX)? {
        FORMAT => Ok(()),
        later => Err(Error::invalid(format_args!(
            "format {later} is that of a later Unisono, and this one reads format {FORMAT}"
        ))),
    }
}
