use std::str::FromStr;

use strum::VariantArray;

use crate::{Error, text};

/// A collective. A name that ends in `v` takes a count for each rank.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::FromRepr,
    strum::IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Kind {
    /// No rank leaves before all have entered.
    Barrier,
    /// The root does not leave before all have entered.
    Fanin,
    /// No rank leaves before the root has entered.
    Fanout,
    /// The root's buffer goes to all.
    Broadcast,
    /// The root gets the combination of all sources.
    Reduce,
    /// All get the combination of all sources.
    Allreduce,
    /// The root gets each rank's block.
    Gather,
    /// [`Kind::Gather`] with uneven blocks, whose sizes only the root knows.
    Gatherv,
    /// Each rank gets its block of the root's source.
    Scatter,
    /// [`Kind::Scatter`] with uneven blocks, whose sizes only the root knows.
    Scatterv,
    /// All get each rank's block.
    Allgather,
    /// [`Kind::Allgather`] with uneven blocks.
    Allgatherv,
    /// Rank `i` gets block `i` of each source.
    Alltoall,
    /// [`Kind::Alltoall`] with uneven blocks, whose sizes only each pair knows.
    Alltoallv,
    /// Rank `i` gets block `i` of the combination of all sources.
    ReduceScatter,
    /// [`Kind::ReduceScatter`] with uneven blocks.
    ReduceScatterv,
    /// Rank `i` gets the combination of the sources of ranks `0..=i`.
    Scan,
    /// Rank `i` gets the combination of the sources of ranks `0..i`; rank 0 gets nothing.
    Exscan,
}

impl Kind {
    /// Every collective.
    pub const ALL: &[Kind] = Self::VARIANTS;

    /// Whether one rank has a special role.
    #[inline]
    pub const fn is_rooted(self) -> bool {
        use Kind::*;
        matches!(self, Fanin | Fanout | Broadcast | Reduce | Gather | Gatherv | Scatter | Scatterv)
    }

    /// Whether it takes an operation.
    #[inline]
    pub const fn reduces(self) -> bool {
        use Kind::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | ReduceScatterv | Scan | Exscan)
    }

    /// Whether it takes buffers.
    #[inline]
    pub const fn moves_data(self) -> bool {
        !matches!(self, Kind::Barrier | Kind::Fanin | Kind::Fanout)
    }

    /// Whether it takes a count for each rank.
    #[inline]
    pub const fn is_uneven(self) -> bool {
        use Kind::*;
        matches!(self, Gatherv | Scatterv | Allgatherv | Alltoallv | ReduceScatterv)
    }

    /// Whether no rank but a block's sender and receiver need know its size.
    #[inline]
    pub const fn has_private_counts(self) -> bool {
        matches!(self, Kind::Gatherv | Kind::Scatterv | Kind::Alltoallv)
    }

    /// Whether the source holds one block for each rank.
    #[inline]
    pub const fn has_wide_source(self) -> bool {
        use Kind::*;
        matches!(self, Scatter | Scatterv | Alltoall | Alltoallv | ReduceScatter | ReduceScatterv)
    }

    /// Whether the destination holds one block for each rank.
    #[inline]
    pub const fn has_wide_destination(self) -> bool {
        use Kind::*;
        matches!(self, Gather | Gatherv | Allgather | Allgatherv | Alltoall | Alltoallv)
    }

    /// Whether a call in place keeps everything in the source, and not in the destination.
    /// The result then lies in the rank's own block of it.
    #[inline]
    pub const fn works_in_source(self) -> bool {
        self.has_wide_source() && !self.has_wide_destination()
    }

    /// Whether a rank passes a source. A broadcast has only a destination, which the root reads.
    #[inline]
    pub const fn has_source(self, is_root: bool) -> bool {
        match self {
            Kind::Broadcast => false,
            Kind::Scatter | Kind::Scatterv => is_root,
            _ => self.moves_data(),
        }
    }

    /// Whether a rank passes a destination.
    #[inline]
    pub const fn has_destination(self, is_root: bool) -> bool {
        match self {
            Kind::Reduce | Kind::Gather | Kind::Gatherv => is_root,
            _ => self.moves_data(),
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.iter().map(|&kind| (kind.into(), kind));
        let from_mpi = [("bcast", Kind::Broadcast), ("reduce_scatter_block", Kind::ReduceScatter)];
        text::choose("collective", name, known.chain(from_mpi))
    }
}
