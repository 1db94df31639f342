//! Profiles: the routes and parameters that `unisono tune` measured, in a text file that people edit.
//!
//! A job loads the one that `UNISONO_PROFILE` names, or that [`Builder::profile`](crate::Builder::profile) is given.
//!
//! ```
//! use unisono::profile::Profile;
//! use unisono::{Basis, Context, Kind};
//!
//! let profile = Profile::parse("example", "format = 1\nallreduce 64k.. ring")?;
//! let world = Context::builder().profile(profile).build()?.world();
//! let long = world.explain_blocks(Kind::Allreduce, 1 << 20);
//! assert_eq!((long.chosen?.as_str(), long.basis), ("ring", Basis::Profile));
//! # Ok::<(), unisono::Error>(())
//! ```

mod agreement;
mod entry;
mod file;
mod hardware;
mod parse;
mod revise;
mod teams;

use std::path::{Path, PathBuf};

pub(crate) use agreement::Stamp;
pub use entry::{Entry, Parameter, Sizes};
pub use file::default_file;
use hardware::Hardware;
pub use revise::Revision;
pub use teams::TeamShape;
use teams::Teams;
use unisono_algorithms::Algorithm;
use unisono_core::Query;

/// A new key changes it, since an earlier Unisono would take that for damage.
const FORMAT: u32 = 1;
/// Starts the comment of each line that was measured. A person's line overrules it, and a later measurement replaces it.
const MARK: &str = "# measured";

/// A profile that has been read. The default one says nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    file: PathBuf,
    text: String,
    /// Those that it leaves out match any machine.
    processor: Option<String>,
    cpus: Option<u32>,
    /// The first holds what comes before any heading.
    sections: Vec<Section>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Section {
    /// That of its heading.
    line: usize,
    /// Absent if it is for all.
    teams: Option<Teams>,
    entries: Vec<Statement>,
}

/// An entry as it stands in the file.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Statement {
    line: usize,
    entry: Entry,
    is_measured: bool,
}

/// What a profile says of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Its line in the file, from 1.
    pub line: usize,
    /// The route that it names.
    pub route: Algorithm,
}

impl Profile {
    /// Where it was read from.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// All that the file holds, comments too.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The parameters for such a team, the measured ones first. Of two for the same thing, the later counts.
    pub fn parameters(&self, shape: TeamShape) -> impl Iterator<Item = Parameter> {
        self.entries(shape).filter_map(|statement| match statement.entry {
            Entry::Parameter(parameter) => Some(parameter),
            Entry::Route { .. } => None,
        })
    }

    /// The last rule that covers the call.
    pub(crate) fn rule(&self, shape: TeamShape, query: &Query) -> Option<Rule> {
        self.entries(shape).rev().find_map(|&Statement { line, entry, .. }| match entry {
            Entry::Route { kind, sizes, route } if kind == query.kind && sizes.contains(query.bytes) => {
                Some(Rule { line, route })
            }
            _ => None,
        })
    }

    /// The measured ones and then those of people, each in the file's order.
    fn entries(&self, shape: TeamShape) -> impl DoubleEndedIterator<Item = &Statement> {
        let applies = move |section: &&Section| section.teams.is_none_or(|teams| teams.include(shape));
        let all = self.sections.iter().filter(applies).flat_map(|section| &section.entries);
        all.clone().filter(|it| it.is_measured).chain(all.filter(|it| !it.is_measured))
    }
}
