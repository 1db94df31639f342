//! The lines of a section, as they are read and written.

use std::fmt;
use std::mem::discriminant;
use std::str::FromStr;

use unisono_algorithms::Algorithm;
use unisono_core::settings::SingleCopy;
use unisono_core::text::{self, show_bytes};
use unisono_core::{Error, Kind, Result};

use crate::executor::Pace;

/// One line of a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Such as `fragment = 32k`.
    Parameter(Parameter),
    /// Such as `allreduce 64k..1M split`.
    Route {
        /// Which collective.
        kind: Kind,
        /// Of one rank's block.
        sizes: Sizes,
        /// What such calls take.
        route: Algorithm,
    },
}

/// What bears on all routes. Sizes are bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// How a large block may skip the ring.
    SingleCopy(SingleCopy),
    /// The smallest block that does.
    SingleCopyMin(u64),
    /// The most of one block that travels together within a node.
    Fragment(u64),
    /// From this length of a call's buffers, its results are written round the cache.
    UncachedMin(u64),
}

/// A range of blocks' lengths, whose ends are powers of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// The least that is in it, unless that is 0.
    pub from: Option<u64>,
    /// The least that is beyond it.
    pub below: Option<u64>,
}

impl Sizes {
    pub(super) fn contains(self, bytes: u64) -> bool {
        self.from.is_none_or(|from| from <= bytes) && self.below.is_none_or(|below| bytes < below)
    }

    /// What lies below `cut`, and what lies beyond it.
    pub(super) fn without(self, cut: Self) -> impl Iterator<Item = Self> {
        let [(from, below), (cut_from, cut_below)] =
            [self, cut].map(|sizes| (sizes.from.unwrap_or(0), sizes.below.unwrap_or(u64::MAX)));
        let pieces = [(from, below.min(cut_from)), (from.max(cut_below), below)];
        pieces.into_iter().filter(|(from, below)| from < below).map(|(from, below)| Self {
            from: (from > 0).then_some(from),
            below: (below < u64::MAX).then_some(below),
        })
    }
}

impl FromStr for Sizes {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let Some((from, below)) = typed.split_once("..") else {
            return Err(Error::invalid(format_args!(
                "{typed:?} is not a range such as 4k..1M, ..4k or 1M.."
            )));
        };
        let end = |typed: &str| match Some(typed.trim())
            .filter(|end| !end.is_empty())
            .map(text::bytes)
            .transpose()?
        {
            Some(bytes) if bytes > 0 && !bytes.is_power_of_two() => Err(Error::invalid(format_args!(
                "routes change only at powers of two; write {} for {:?}",
                show_bytes(1 << bytes.ilog2()),
                typed.trim()
            ))),
            end => Ok(end),
        };
        let (from, below) = (end(from)?.filter(|&from| from > 0), end(below)?);
        match below {
            Some(below) if below <= from.unwrap_or(0) => Err(Error::invalid(format_args!(
                "{typed:?} is empty: a range stops short of its second size"
            ))),
            _ => Ok(Self { from, below }),
        }
    }
}

/// Nothing, if it holds every size.
impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, below] = [self.from, self.below].map(|end| end.map(compact).unwrap_or_default());
        f.pad(&if *self == Self::default() { String::new() } else { format!("{from}..{below}") })
    }
}

fn compact(bytes: u64) -> String {
    show_bytes(bytes).replace(' ', "")
}

type Reader = fn(&str) -> Result<Parameter>;

impl Parameter {
    /// The key of each, and how its value is read.
    pub(super) const KEYS: [(&str, Reader); 4] = [
        ("single_copy", |value| value.parse().map(Self::SingleCopy)),
        ("single_copy_min", |value| text::bytes(value).map(Self::SingleCopyMin)),
        ("fragment", |value| fragment(value).map(Self::Fragment)),
        ("uncached_min", |value| text::bytes(value).map(Self::UncachedMin)),
    ];

    /// Whether any of those sets the same thing, to whatever value.
    pub fn is_set_by(self, others: &[Self]) -> bool {
        others.iter().any(|other| discriminant(other) == discriminant(&self))
    }
}

fn fragment(value: &str) -> Result<u64> {
    let allowed = Pace::fragments_on_a_node();
    let bytes = Some(text::bytes(value)?).filter(|bytes| allowed.clone().any(|known| known == *bytes));
    bytes.ok_or_else(|| {
        let allowed: Vec<_> = allowed.map(compact).collect();
        Error::invalid(format_args!("a fragment is one of {}, not {value:?}", allowed.join(", ")))
    })
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, value) = match *self {
            Self::SingleCopy(mechanism) => (0, mechanism.to_string()),
            Self::SingleCopyMin(bytes) => (1, compact(bytes)),
            Self::Fragment(bytes) => (2, compact(bytes)),
            Self::UncachedMin(bytes) => (3, compact(bytes)),
        };
        write!(f, "{} = {value}", Self::KEYS[key].0)
    }
}

impl Entry {
    /// Reads a collective, perhaps sizes, and a route.
    pub(super) fn route(line: &str) -> Result<Self> {
        let [kind, sizes @ .., route] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(Error::invalid(format_args!(
                "{line:?} is neither a rule such as `allreduce 64k..1M ring` nor a parameter such as `fragment = 32k`"
            )));
        };
        let kind: Kind = kind.parse()?;
        if route.contains("..") {
            return Err(Error::invalid("the rule ends without a route"));
        }
        let sizes = if sizes.is_empty() { Sizes::default() } else { sizes.join(" ").parse()? };
        let route: Algorithm = route.parse()?;
        let flaw = match () {
            _ if !route.is_for(kind) => format!("{route} is not a route for {kind}"),
            _ if sizes == Sizes::default() => return Ok(Self::Route { kind, sizes, route }),
            _ if !kind.moves_data() => format!("{kind} has no buffers, so leave the sizes out"),
            _ if kind.has_private_counts() => format!("no rank knows all sizes of {kind}, so leave them out"),
            _ => return Ok(Self::Route { kind, sizes, route }),
        };
        Err(Error::invalid(flaw))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Parameter(parameter) => parameter.to_string(),
            Self::Route { kind, sizes, route } => format!("{:15} {sizes:14} {route}", <&str>::from(kind)),
        })
    }
}
