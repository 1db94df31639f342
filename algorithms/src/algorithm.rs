//! The algorithms, and their names for people and for the wire.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use unisono_core::{Error, Offload, Query, text};

use Algorithm::*;

pub(crate) const RADICES: RangeInclusive<u8> = 2..=64;

/// A way to carry out collectives. The number that some take is a radix, from 2 to 64.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Algorithm {
    /// Each rank exchanges straight with the ranks that it needs.
    Direct,
    /// Each rank takes care of one piece of the buffer, and exchanges straight with all others.
    Split,
    /// A k-nomial tree.
    Knomial(u8),
    /// Recursive k-ing: exchanges in groups of k, at distances that grow k-fold.
    Recursive(u8),
    /// A recursive-halving reduce-scatter, then recursive doubling.
    Halving,
    /// Each rank sends only to the next.
    Ring,
    /// Two binary trees with half of the buffer each; a rank is a leaf in one of them.
    DoubleTree,
    /// Bruck's exchanges at doubling distances.
    Bruck,
    /// One exchange with one peer at a time.
    Pairwise,
    /// Signals to the ranks ahead, at distances that grow k-fold.
    Dissemination(u8),
    /// The network copies or combines.
    Offloaded(Offload),
    /// One rank of each node crosses the network for it, by that flat algorithm.
    Leaders(&'static Algorithm),
    /// As many ranks of each node as the smallest holds cross the network, each with its share.
    Rails(&'static Algorithm),
}

/// The hierarchical families start at these numbers, and add that of their algorithm between nodes.
const LEADERS: u8 = 0x20;
const RAILS: u8 = 0x40;

/// What each bare name means.
const DEFAULTS: [Algorithm; 16] = [
    Direct,
    Split,
    Knomial(4),
    Recursive(2),
    Halving,
    Ring,
    DoubleTree,
    Bruck,
    Pairwise,
    Dissemination(2),
    Algorithm::OFFLOADED[0],
    Algorithm::OFFLOADED[1],
    Algorithm::OFFLOADED[2],
    Algorithm::OFFLOADED[3],
    Leaders(&Direct),
    Rails(&Direct),
];

impl Algorithm {
    /// The flat ones among which a selector chooses.
    pub const CANDIDATES: &[Algorithm] = &[
        Direct,
        Split,
        Knomial(2),
        Knomial(4),
        Knomial(8),
        Recursive(2),
        Recursive(4),
        Recursive(8),
        Halving,
        Ring,
        DoubleTree,
        Bruck,
        Pairwise,
        Dissemination(2),
        Dissemination(4),
        Dissemination(8),
    ];

    /// One for each offload.
    pub const OFFLOADED: &[Algorithm] = &[
        Offloaded(Offload::Multicast),
        Offloaded(Offload::Aggregate),
        Offloaded(Offload::Atomics),
        Offloaded(Offload::Sharp),
    ];

    /// The names that need no radix or levels.
    pub fn names() -> [&'static str; DEFAULTS.len()] {
        DEFAULTS.map(|known| known.family().1)
    }

    /// Those among which a selector chooses for such a team. Of two that cost the same, it should take the
    /// earlier. A hierarchy that would come down to an earlier one is left out.
    pub fn candidates(query: &Query) -> impl Iterator<Item = Self> + use<> {
        Self::with_hierarchies(Self::CANDIDATES, query)
    }

    /// Those that it adds where it has their offloads.
    pub fn offloaded(query: &Query) -> impl Iterator<Item = Self> + use<> {
        // A SHARP group is meant to have one member on each node.
        let is_crowded = query.spread.is_some_and(|spread| spread.largest > 1);
        Self::with_hierarchies(Self::OFFLOADED, query)
            .filter(move |&route| !is_crowded || route != Offloaded(Offload::Sharp))
    }

    /// The offload that carries it between nodes, if one does.
    pub fn offload(self) -> Option<Offload> {
        if let Offloaded(offload) = self.across().unwrap_or(self) { Some(offload) } else { None }
    }

    fn with_hierarchies(flat: &'static [Self], query: &Query) -> impl Iterator<Item = Self> + use<> {
        let (largest, smallest) = query.spread.map_or((1, 1), |spread| (spread.largest, spread.smallest));
        let flat = flat.iter();
        let leaders = flat.clone().filter(move |_| largest > 1).map(Leaders);
        let rails = flat.clone().filter(move |_| smallest > 1).map(Rails);
        flat.copied().chain(leaders).chain(rails)
    }

    /// Its number on the wire: unique, not zero, and below `0x8000`.
    pub fn id(self) -> u16 {
        u16::from_be_bytes([self.family().0, self.radix().unwrap_or(0)]) | self.across().map_or(0, Self::id)
    }

    /// The algorithm with that [`id`](Self::id), if there is one.
    pub fn from_id(id: u16) -> Option<Self> {
        let [family, radix] = id.to_be_bytes();
        let with_number = |number| DEFAULTS.into_iter().find(|default| default.family().0 == number);
        if let Some(hierarchy) = with_number(family & (LEADERS | RAILS)) {
            return hierarchy.with_across(Self::from_id(id - (u16::from(hierarchy.family().0) << 8))?);
        }
        let default = with_number(family)?;
        if default.id() == id { Some(default) } else { default.with_radix(radix) }
    }

    /// What a hierarchical algorithm runs between nodes.
    pub fn across(self) -> Option<Self> {
        match self {
            Leaders(across) | Rails(across) => Some(*across),
            _ => None,
        }
    }

    fn with_across(self, across: Self) -> Option<Self> {
        let across =
            Self::CANDIDATES.iter().chain(Self::OFFLOADED).find(|&&candidate| candidate == across)?;
        match self {
            Leaders(_) => Some(Leaders(across)),
            Rails(_) => Some(Rails(across)),
            _ => None,
        }
    }

    pub(crate) fn radix(self) -> Option<u8> {
        match self {
            Knomial(radix) | Recursive(radix) | Dissemination(radix) => Some(radix),
            _ => None,
        }
    }

    fn with_radix(self, radix: u8) -> Option<Self> {
        match self {
            _ if !RADICES.contains(&radix) => None,
            Knomial(_) => Some(Knomial(radix)),
            Recursive(_) => Some(Recursive(radix)),
            Dissemination(_) => Some(Dissemination(radix)),
            _ => None,
        }
    }

    /// The number and the name that all of its radices share.
    fn family(self) -> (u8, &'static str) {
        match self {
            Direct => (1, "direct"),
            Split => (2, "split"),
            Knomial(_) => (3, "knomial"),
            Recursive(_) => (4, "recursive"),
            Halving => (5, "halving"),
            Ring => (6, "ring"),
            DoubleTree => (7, "double-tree"),
            Bruck => (8, "bruck"),
            Pairwise => (9, "pairwise"),
            Dissemination(_) => (10, "dissemination"),
            Offloaded(offload) => (11 + offload as u8, offload.into()),
            Leaders(_) => (LEADERS, "leaders"),
            Rails(_) => (RAILS, "rails"),
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, name) = self.family();
        match (self.radix(), self.across()) {
            (Some(radix), _) => f.pad(&format!("{name}:{radix}")),
            (_, Some(across)) => f.pad(&format!("{name}/{across}")),
            _ => f.pad(name),
        }
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let choose = |name| text::choose("algorithm", name, DEFAULTS.map(|known| (known.family().1, known)));
        if let Some((name, across)) = typed.split_once('/') {
            return choose(name)?.with_across(across.parse()?).ok_or_else(|| {
                Error::invalid(format_args!(
                    "{typed:?}: a hierarchy is leaders/ or rails/ and then a flat algorithm, \
                     whose radix is 2, 4 or 8, as in {}",
                    Leaders(&Knomial(4))
                ))
            });
        }
        let Some((name, radix)) = typed.split_once(':') else { return choose(typed) };
        let default = choose(name)?;
        if default.radix().is_none() {
            return Err(Error::invalid(format_args!("{typed:?}: {default} takes no radix")));
        }
        radix.trim().parse().ok().and_then(|radix| default.with_radix(radix)).ok_or_else(|| {
            let (least, most) = RADICES.into_inner();
            Error::invalid(format_args!("{typed:?}: the radix must be {least} to {most}, as in {default}"))
        })
    }
}
