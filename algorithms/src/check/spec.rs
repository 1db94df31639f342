//! What a collective gives each rank and demands of it. It shares no arithmetic with the builders, so
//! that a mistake there is not repeated here.

use std::ops::Range;

use unisono_core::{Kind, Placement};

use crate::{Block, Buffer, Position, Schedule};

/// One rank's data for one piece, or for one rank's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Contribution {
    pub rank: u32,
    pub block: u32,
}

/// What a block must hold in the end: that block of each of these ranks, combined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub ranks: Range<u32>,
    pub block: u32,
}

/// Blocks are sure to be equally long only if these are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Even,
    OfBlock(u32),
    OfPair(u32, u32),
}

/// One call, on all ranks.
pub struct Spec {
    pub kind: Kind,
    pub ranks: Vec<Position>,
    pub placement: Placement,
    pub pieces: u32,
}

impl Spec {
    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// Whether its buffers are cut into pieces, and not into a block for each rank.
    pub fn has_pieces(&self) -> bool {
        self.kind.moves_data() && !self.kind.has_wide_source() && !self.kind.has_wide_destination()
    }

    /// How many blocks of the source and of the destination a rank may name.
    pub fn callers_blocks(&self, rank: u32) -> [u32; 2] {
        let (kind, me) = (self.kind, self.ranks[rank as usize]);
        let idle = kind == Kind::Exscan && rank == 0 && !me.in_place;
        let source = kind.has_source(me.is_root()) && (!me.in_place || kind.works_in_source());
        let destination = kind.has_destination(me.is_root()) && !self.works_in_source(rank) && !idle;
        [(source, Buffer::Source), (destination, Buffer::Destination)].map(|(present, buffer)| {
            u32::from(present) * if self.is_wide(buffer) { self.size() } else { self.pieces }
        })
    }

    pub fn may_write(&self, rank: u32, block: Block) -> bool {
        match (block.buffer, self.kind) {
            (Buffer::Scratch, _) => true,
            (Buffer::Source, kind) => kind.reduces() && self.demand(rank, block).is_some(),
            (Buffer::Destination, Kind::Broadcast) => !self.ranks[rank as usize].is_root(),
            (Buffer::Destination, _) => self.demand(rank, block).is_some(),
        }
    }

    /// What a block holds at the start.
    pub fn given(&self, rank: u32, Block { buffer, index }: Block) -> Option<Contribution> {
        let me = self.ranks[rank as usize];
        let block = match buffer {
            Buffer::Source => Some(index),
            Buffer::Destination if self.kind == Kind::Broadcast => me.is_root().then_some(index),
            Buffer::Destination if me.in_place && self.gathers() => (index == rank).then_some(0),
            Buffer::Destination => me.in_place.then_some(index),
            Buffer::Scratch => None,
        };
        block.map(|block| Contribution { rank, block })
    }

    /// What a block must hold in the end.
    pub fn demand(&self, rank: u32, Block { buffer, index }: Block) -> Option<Demand> {
        use Kind::*;
        let is_result = match buffer {
            Buffer::Source => self.works_in_source(rank) && index == rank,
            Buffer::Destination => true,
            Buffer::Scratch => false,
        };
        let root = self.ranks[rank as usize].root.0;
        let (ranks, block) = match self.kind {
            Barrier | Fanin | Fanout => return None,
            Broadcast => (root..root + 1, index),
            Reduce | Allreduce => (0..self.size(), index),
            Scan => (0..rank + 1, index),
            Exscan => (0..rank, index),
            Gather | Gatherv | Allgather | Allgatherv => (index..index + 1, 0),
            Scatter | Scatterv => (root..root + 1, rank),
            Alltoall | Alltoallv => (index..index + 1, rank),
            ReduceScatter | ReduceScatterv => (0..self.size(), rank),
        };
        (is_result && !ranks.is_empty()).then_some(Demand { ranks, block })
    }

    /// The ranks that must have entered before this one leaves a collective without data.
    pub fn awaited_by(&self, rank: u32) -> Range<u32> {
        let root = self.ranks[rank as usize].root.0;
        match self.kind {
            Kind::Fanout => root..root + 1,
            Kind::Fanin if rank != root => 0..0,
            _ => 0..self.size(),
        }
    }

    pub fn length(&self, rank: u32, schedule: &Schedule, Block { buffer, index }: Block) -> Length {
        match buffer {
            _ if !self.kind.is_uneven() && !self.has_pieces() => Length::Even,
            Buffer::Scratch => Length::OfBlock(schedule.scratch[index as usize]),
            // A rank that works in place sends each peer as much as it gets from it.
            _ if self.kind == Kind::Alltoallv => {
                if [rank, index].iter().any(|&end| self.ranks[end as usize].in_place) {
                    Length::OfPair(rank.min(index), rank.max(index))
                } else if buffer == Buffer::Source {
                    Length::OfPair(rank, index)
                } else {
                    Length::OfPair(index, rank)
                }
            }
            _ if self.has_pieces() || self.is_wide(buffer) => Length::OfBlock(index),
            _ => Length::OfBlock(rank),
        }
    }

    fn is_wide(&self, buffer: Buffer) -> bool {
        if buffer == Buffer::Source { self.kind.has_wide_source() } else { self.kind.has_wide_destination() }
    }

    fn gathers(&self) -> bool {
        self.kind.has_wide_destination() && !self.kind.has_wide_source()
    }

    fn works_in_source(&self, rank: u32) -> bool {
        self.ranks[rank as usize].in_place && self.kind.works_in_source()
    }
}

/// Something for each block that a rank may name.
pub struct PerBlock<T>([Vec<T>; 3]);

const BUFFERS: [Buffer; 3] = [Buffer::Source, Buffer::Destination, Buffer::Scratch];

impl<T> PerBlock<T> {
    pub fn new(spec: &Spec, rank: u32, schedule: &Schedule, initial: impl Fn(Block) -> T) -> Self {
        let [source, destination] = spec.callers_blocks(rank);
        let counts = [source, destination, schedule.scratch.len() as u32];
        let blocks = |buffer| (0..counts[buffer as usize]).map(move |index| Block { buffer, index });
        Self(BUFFERS.map(|buffer| blocks(buffer).map(&initial).collect()))
    }

    pub fn has(&self, block: Block) -> bool {
        (block.index as usize) < self.0[block.buffer as usize].len()
    }

    pub fn at(&mut self, block: Block) -> &mut T {
        &mut self.0[block.buffer as usize][block.index as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Block, &T)> {
        BUFFERS.into_iter().zip(&self.0).flat_map(|(buffer, items)| {
            (0..).zip(items).map(move |(index, item)| (Block { buffer, index }, item))
        })
    }
}
