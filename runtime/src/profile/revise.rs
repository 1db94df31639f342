//! Puts new measurements into a profile's text, and leaves what people wrote there alone.

use std::path::PathBuf;

use unisono_core::{Kind, Result};

use super::parse::split_comment;
use super::{Entry, FORMAT, Hardware, MARK, Parameter, Profile, Sizes, TeamShape};

const PREFACE: &str = "\
# A profile for Unisono. A rule is a collective, the sizes of one rank's block, and a route.
# Of two lines for the same call, the later counts, but any other overrules a measured one.
# `unisono tune` replaces only lines whose comment starts with \"measured\". To keep one, change its comment.";

/// What was measured on teams of one shape.
#[derive(Clone, Debug)]
pub struct Revision {
    /// Which teams.
    pub shape: TeamShape,
    /// The calls for which earlier rules give way. A rule keeps the rest of its sizes.
    pub calls: Vec<(Kind, Sizes)>,
    /// The earlier parameters that these set give way, whatever the values.
    pub parameters: Vec<Parameter>,
    /// Each new line, and how many times as fast it was.
    pub entries: Vec<(Entry, f64)>,
}

impl Revision {
    /// One that changes nothing.
    pub fn empty(shape: TeamShape) -> Self {
        Self { shape, calls: Vec::new(), parameters: Vec::new(), entries: Vec::new() }
    }

    /// The parts of an earlier measurement that were not measured again.
    fn spares(&self, entry: Entry) -> Vec<Entry> {
        match entry {
            Entry::Parameter(parameter) if parameter.is_set_by(&self.parameters) => Vec::new(),
            Entry::Parameter(_) => vec![entry],
            Entry::Route { kind, sizes, route } => {
                // An open end only carries on from its first size. A rule that starts beyond is from a longer sweep.
                let stops_short =
                    |cut: Sizes| cut.below.is_none() && cut.from.is_some() && cut.from < sizes.from;
                let cuts = self.calls.iter().filter(|&&(its, cut)| its == kind && !stops_short(cut));
                let rest = cuts.fold(vec![sizes], |rest, &(_, cut)| {
                    rest.into_iter().flat_map(|piece| piece.without(cut)).collect()
                });
                rest.into_iter().map(|sizes| Entry::Route { kind, sizes, route }).collect()
            }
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
    /// before the others.
    pub fn revised(&self, revision: &Revision) -> Result<Self> {
        let lines: Vec<&str> = self.text.lines().collect();
        let own = || self.sections.iter().filter(|section| section.teams == Some(revision.shape.into()));
        // What each line becomes.
        let mut kept: Vec<Vec<String>> = lines.iter().map(|&line| vec![line.to_owned()]).collect();
        for old in own().flat_map(|section| &section.entries).filter(|old| old.is_measured) {
            let (rest, (_, comment)) = (revision.spares(old.entry), split_comment(lines[old.line - 1]));
            if rest != [old.entry] {
                kept[old.line - 1] = rest.iter().map(|entry| commented(entry, comment)).collect();
            }
        }

        let mut new: Vec<String> = revision
            .entries
            .iter()
            .map(|(entry, gain)| commented(entry, &format!("{MARK} {gain:.2}x")))
            .collect();
        let lines_before = match own().next() {
            Some(section) => section.line,
            None if new.is_empty() => 0,
            None => {
                new.splice(..0, [String::new(), format!("[{}]", revision.shape)]);
                self.end_of_top(&lines)
            }
        };
        kept.insert(lines_before, new);
        let ending = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        Self::parse(&self.file, &kept.into_iter().flatten().map(|line| line + ending).collect::<String>())
    }

    /// How many lines come before the first heading, and before the comments and space that lead up to that.
    fn end_of_top(&self, lines: &[&str]) -> usize {
        let Some(first) = self.sections.get(1) else { return lines.len() };
        let above = lines[..first.line - 1].iter().rev().map(|line| line.trim());
        above.skip_while(|line| line.starts_with('#')).skip_while(|line| line.is_empty()).count()
    }
}

fn commented(entry: &Entry, comment: &str) -> String {
    format!("{entry:50} {comment}")
}
