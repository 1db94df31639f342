//! Puts new measurements into a profile's text, and leaves what people wrote there alone.

use std::path::PathBuf;

use unisono_core::{Kind, Result};

use super::{Entry, FORMAT, Hardware, Profile, TeamShape};

/// Starts the comment of each line that a later measurement may replace.
const MARK: &str = "# measured";
const PREFACE: &str = "\
# A profile for Unisono. A rule is a collective, the sizes of one rank's block, and a route.
# Of two lines for the same call, the later counts.
# `unisono tune` replaces only lines whose comment starts with \"measured\". To keep one, change its comment.";

/// What was measured on teams of one shape.
#[derive(Clone, Debug)]
pub struct Revision {
    /// Which teams.
    pub shape: TeamShape,
    /// The collectives whose earlier rules give way.
    pub kinds: Vec<Kind>,
    /// Whether the earlier parameters do.
    pub has_parameters: bool,
    /// Each new line, and how many times as fast it was.
    pub entries: Vec<(Entry, f64)>,
}

impl Revision {
    fn replaces(&self, entry: &Entry) -> bool {
        match entry {
            Entry::Parameter(_) => self.has_parameters,
            Entry::Route { kind, .. } => self.kinds.contains(kind),
        }
    }
}

impl Profile {
    /// One that names this machine's hardware, and has no rule yet.
    pub fn for_this_machine(file: PathBuf) -> Self {
        let Hardware { processor, cpus } = Hardware::here();
        let text = format!("{PREFACE}\nformat = {FORMAT}\nprocessor = {processor}\ncpus = {cpus}\n");
        Self::parse(file, &text).expect("it is well formed")
    }

    /// The profile with new measurements in place of old. They come first in their section, and a new section comes
    /// before the others, so that the lines of people overrule them.
    pub fn revised(&self, revision: &Revision) -> Result<Self> {
        let lines: Vec<&str> = self.text.lines().collect();
        let is_marked =
            |line: usize| lines[line - 1].find('#').is_some_and(|at| lines[line - 1][at..].starts_with(MARK));
        let own = || self.sections.iter().filter(|section| section.teams == Some(revision.shape.into()));
        let entries = own().flat_map(|section| &section.entries);
        let stale: Vec<usize> = entries
            .filter(|(line, entry)| revision.replaces(entry) && is_marked(*line))
            .map(|(line, _)| *line)
            .collect();

        let mut new: Vec<String> =
            revision.entries.iter().map(|(entry, gain)| format!("{entry:50} {MARK} {gain:.2}x")).collect();
        let lines_before = match own().next() {
            Some(section) => section.line,
            None if new.is_empty() => 0,
            None => {
                new.splice(..0, [String::new(), format!("[{}]", revision.shape)]);
                self.end_of_top(&lines)
            }
        };
        let kept = |(line, text): (usize, &&str)| (!stale.contains(&line)).then(|| text.to_string());
        let (before, after) = lines.split_at(lines_before);
        let (before, after) =
            ((1..).zip(before).filter_map(kept), (lines_before + 1..).zip(after).filter_map(kept));
        let ending = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        Self::parse(&self.file, &before.chain(new).chain(after).map(|line| line + ending).collect::<String>())
    }

    /// How many lines come before the first heading, and before the comments and space that lead up to that.
    fn end_of_top(&self, lines: &[&str]) -> usize {
        let Some(first) = self.sections.get(1) else { return lines.len() };
        let above = lines[..first.line - 1].iter().rev().map(|line| line.trim());
        above.skip_while(|line| line.starts_with('#')).skip_while(|line| line.is_empty()).count()
    }
}
