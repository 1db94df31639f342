//! The algorithms, and their names for people and for the wire.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use unisono_core::{Error, text};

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
}

/// What each bare name means.
const DEFAULTS: [Algorithm; 10] =
    [Direct, Split, Knomial(4), Recursive(2), Halving, Ring, DoubleTree, Bruck, Pairwise, Dissemination(2)];

impl Algorithm {
    /// Those among which a selector chooses. Of two that cost the same, it should take the earlier.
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

    /// Its number on the wire: unique, not zero, and below `0x8000`.
    pub fn id(self) -> u16 {
        u16::from_be_bytes([self.family().0, self.radix().unwrap_or(0)])
    }

    /// The algorithm with that [`id`](Self::id), if there is one.
    pub fn from_id(id: u16) -> Option<Self> {
        let [family, radix] = id.to_be_bytes();
        let default = DEFAULTS.into_iter().find(|default| default.family().0 == family)?;
        if default.id() == id { Some(default) } else { default.with_radix(radix) }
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
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, name) = self.family();
        match self.radix() {
            Some(radix) => f.pad(&format!("{name}:{radix}")),
            None => f.pad(name),
        }
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let choose = |name| text::choose("algorithm", name, DEFAULTS.map(|known| (known.family().1, known)));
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
