//! What the members of a call on the route `symmetric` tell each other of their buffers.

use std::ops::Range;

use unisono_core::{Call, Kind, MemoryKind, Op, Shape};

use super::Atlas;
use crate::arguments::Geometry;
use crate::engine::TeamState;

/// How long the buffers of a call are, in bytes.
pub struct Extents {
    kind: Kind,
    block: usize,
    members: usize,
    /// Where an allgatherv's blocks lie in this member's destination.
    uneven: Vec<Range<usize>>,
}

impl Extents {
    pub fn of(call: &Call<'_>, geometry: &Geometry, size: u32) -> Self {
        let bytes = |count: isize| (count as usize).wrapping_mul(call.destination.datatype.size());
        let uneven = match call.destination.shape {
            Shape::Count(_) => Vec::new(),
            shape => shape.blocks(size).map(|(first, count)| bytes(first)..bytes(first + count)).collect(),
        };
        Self { kind: call.kind, block: geometry.block_bytes, members: size as usize, uneven }
    }

    /// Where a member's block lies in this member's destination, if that holds one for each.
    pub fn place(&self, member: usize) -> Range<usize> {
        self.uneven.get(member).cloned().unwrap_or(member * self.block..(member + 1) * self.block)
    }

    /// A member's source.
    pub fn read(&self, member: usize) -> usize {
        if self.kind == Kind::Alltoall { self.block * self.members } else { self.place(member).len() }
    }

    /// As much of any member's destination as another may write.
    pub fn written(&self) -> usize {
        match self.kind {
            Kind::Allgatherv => 0,
            kind if kind.has_wide_destination() => self.block * self.members,
            _ => self.block,
        }
    }
}

/// What a member brings to the first meeting. It fits in one cache line with its envelope.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Card {
    /// Addresses in its own process.
    pub source: u64,
    pub destination: u64,
    /// Bytes in its source.
    pub len: u64,
}

impl Card {
    pub fn of(
        call: &Call<'_>,
        geometry: &Geometry,
        echo: *mut u8,
        extents: &Extents,
        (atlas, team): (&Atlas, &TeamState),
    ) -> Self {
        let (buffer, me) = (call.destination.base, team.me.index());
        let (source, destination) = match call.kind {
            Kind::Broadcast => (buffer, if echo.is_null() { buffer } else { echo }),
            _ if !geometry.in_place => (call.source.base, buffer),
            Kind::Allgather | Kind::Allgatherv => (buffer.wrapping_add(extents.place(me).start), buffer),
            _ => (buffer, buffer),
        };
        let lies_plainly = match call.kind {
            Kind::Alltoall => geometry.plain && !geometry.in_place,
            // A scan's running result has the buffers' type, and no divisor.
            Kind::Scan | Kind::Exscan => {
                geometry.plain
                    && geometry.reduction.is_some_and(|(scalar, op)| op != Op::Avg && !scalar.is_half())
            }
            kind => geometry.plain && (geometry.reduction.is_some() || !kind.reduces()),
        };
        let all_reach = |address: *mut u8, len: usize| {
            // SAFETY: the reference is used here alone, and the call's buffers are valid.
            unsafe { atlas.find(address, len) }
                .is_some_and(|(heap, _)| heap.memory() == MemoryKind::Host && heap.has_all(&team.members))
        };
        let len = extents.read(me);
        match lies_plainly
            && !geometry.shifted
            && all_reach(source, len)
            && all_reach(destination, extents.written())
        {
            true => {
                Self { source: source.addr() as u64, destination: destination.addr() as u64, len: len as u64 }
            }
            false => Self::default(),
        }
    }

    /// Whether its member can take the route.
    pub fn suits(&self) -> bool {
        self.source != 0
    }
}
