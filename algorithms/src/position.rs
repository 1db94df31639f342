//! A rank's place in a call: its peers, and where its data lies.

use unisono_core::{Kind, TeamRank};

use crate::{Block, Buffer};

/// All that one rank's schedule depends on, beside the team's placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// Which collective.
    pub kind: Kind,
    /// This rank.
    pub me: TeamRank,
    /// Members of the team.
    pub size: u32,
    /// The root. Collectives without one ignore it.
    pub root: TeamRank,
    /// This rank passed one buffer as both source and destination. No message depends on it.
    pub in_place: bool,
}

impl Position {
    pub(crate) fn rank(self) -> u32 {
        self.me.0
    }

    pub(crate) fn is_root(self) -> bool {
        self.me == self.root
    }

    /// The rank so many places on, round the ring.
    pub(crate) fn ahead(self, distance: u32) -> u32 {
        (self.rank() + distance) % self.size
    }

    /// The rank up to `size` places back, round the ring.
    pub(crate) fn behind(self, distance: u32) -> u32 {
        self.ahead(self.size - distance)
    }

    /// All other ranks, from the next one on, so that the ranks do not all address the same peer at once.
    pub(crate) fn receivers(self) -> impl Iterator<Item = u32> {
        (1..self.size).map(move |distance| self.ahead(distance))
    }

    /// All other ranks, in the order in which their [`receivers`](Self::receivers) reach this one.
    pub(crate) fn senders(self) -> impl Iterator<Item = u32> {
        (1..self.size).map(move |distance| self.behind(distance))
    }

    /// Where this rank's contribution to a piece, or to a rank's block, lies.
    pub(crate) fn input(self, index: u32) -> Block {
        let kind = self.kind;
        if kind == Kind::Broadcast || (self.in_place && !kind.works_in_source()) {
            return Block { buffer: Buffer::Destination, index };
        }
        let has_one_block = kind.has_wide_destination() && !kind.has_wide_source();
        Block { buffer: Buffer::Source, index: if has_one_block { 0 } else { index } }
    }

    /// Where the result for a piece, or for a rank's block, belongs.
    pub(crate) fn output(self, index: u32) -> Block {
        match (self.kind.works_in_source(), self.in_place) {
            (true, true) => Block { buffer: Buffer::Source, index },
            (true, false) => Block { buffer: Buffer::Destination, index: 0 },
            (false, _) => Block { buffer: Buffer::Destination, index },
        }
    }

    /// The piece, or the rank's block, that one of the caller's blocks holds.
    pub(crate) fn index_of(self, block: Block) -> u32 {
        let is_narrow = match block.buffer {
            Buffer::Source => self.kind.has_wide_destination() && !self.kind.has_wide_source(),
            _ => self.kind.works_in_source(),
        };
        if is_narrow { self.rank() } else { block.index }
    }

    /// Whether this rank has an [`output`](Self::output) for that index.
    pub(crate) fn keeps(self, index: u32) -> bool {
        self.kind.has_destination(self.is_root()) && (!self.kind.works_in_source() || index == self.rank())
    }

    /// The blocks of a message with a finished piece: none where the collective only signals.
    pub(crate) fn payload(self, piece: u32) -> Option<Block> {
        self.kind.moves_data().then(|| self.output(piece))
    }

    /// Where a rank's block lies once it has been gathered. Our own is read from the input, so that no
    /// send waits for the local copy.
    pub(crate) fn gathered(self, rank: u32) -> Block {
        if rank == self.rank() && !self.kind.reduces() { self.input(rank) } else { self.output(rank) }
    }

    /// How many ranks contribute to this rank's result.
    pub(crate) fn contributors(self) -> u32 {
        match self.kind {
            Kind::Scan => self.rank() + 1,
            Kind::Exscan => self.rank(),
            _ => self.size,
        }
    }
}
