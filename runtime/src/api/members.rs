//! Ways to pick some ranks of a team. All are arithmetic.

use unisono_core::{Error, RankMap, Result};

/// Which ranks of a parent team make up a child, in the child's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Members<'a> {
    /// `start`, `start + stride` and so on. A negative stride runs backwards.
    Strided {
        /// The child's rank 0.
        start: u32,
        /// The distance from one member to the next.
        stride: i64,
        /// How many there are.
        size: u32,
    },
    /// These.
    Listed(&'a [u32]),
}

impl Members<'_> {
    /// The lines through `rank`, one along each axis, when `size` ranks fill a grid with these ranges.
    ///
    /// The first axis varies fastest, and a rank's number in a line is its coordinate on that axis. Lines end
    /// where the ranks run out. `None` if the rank is beyond the grid, or not among the ranks.
    ///
    /// ```
    /// use unisono::Members::{self, Strided};
    ///
    /// // 0 1 2
    /// // 3 4
    /// let row = Strided { start: 3, stride: 1, size: 2 };
    /// let column = Strided { start: 1, stride: 3, size: 2 };
    /// assert_eq!(Members::lines([3, 2], 5, 4)?, Some([row, column]));
    /// # Ok::<(), unisono::Error>(())
    /// ```
    #[inline]
    pub fn lines<const AXES: usize>(
        ranges: [u32; AXES],
        size: u32,
        rank: u32,
    ) -> Result<Option<[Self; AXES]>> {
        if ranges.contains(&0) {
            return Err(Error::invalid("each range of a grid must be at least 1"));
        }
        let widen = |span: u32, range: u32| span.saturating_mul(range).min(size);
        let (filled, mut stride) = (ranges.into_iter().fold(1, widen), 1);
        let line = |range: u32| {
            let start = rank - rank / stride % range * stride;
            let size = (filled - start).div_ceil(stride).min(range);
            let line = Self::Strided { start, stride: stride.into(), size };
            stride = widen(stride, range);
            line
        };
        Ok((rank < filled).then(|| ranges.map(line)))
    }

    /// Those members of the parent, as ranks of the job.
    #[inline]
    pub fn of(self, parent: &RankMap) -> Result<RankMap> {
        match self {
            Self::Strided { start, stride, size } => parent.strided(start, stride, size),
            Self::Listed(ranks) => parent.listed(ranks),
        }
    }
}
