//! Each member's share of a collective in which all reach each other's buffers.
//!
//! Members write to each other where that shares the work evenly. A source that a peer has read must be claimed back
//! line by line when its owner next writes it, and across nodes a read takes a round trip.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::slice_from_raw_parts;

use unisono_core::{Compute, Error, ErrorKind, Kind, MemoryKind, Op, Reduction, Result, Scalar, TeamRank};
use unisono_reduce::HostCompute;

use super::cards::{Card, Extents};
use super::{Completion, Courier, Target};
use crate::arguments::Geometry;
use crate::engine::Occasion;
use crate::{Team, Threading};

/// What is reduced at once, so that it is still in the first cache when it is copied on.
const CHUNK: usize = 8 << 10;
/// Members' slices start at multiples of this, so that none splits an element, nor an aligned buffer's line.
const GRAIN: usize = 64;

/// A member's buffers.
struct Buffers<'a> {
    source: Target<'a>,
    destination: Target<'a>,
}

/// Its unsafe methods need all members to be between the call's two meetings.
pub struct Share<'a, M: Threading> {
    team: &'a Team<M>,
    me: usize,
    members: Vec<Buffers<'a>>,
    geometry: &'a Geometry,
    extents: &'a Extents,
    /// Whether long copies go round the cache.
    streams: bool,
    compute: HostCompute,
}

impl<'a, M: Threading> Share<'a, M> {
    /// Finds each buffer whole in its member's symmetric memory.
    ///
    /// # Safety
    /// No heap that one lies in is closed while this is used.
    pub unsafe fn of(
        team: &'a Team<M>,
        &Occasion { ref geometry, streams, .. }: &'a Occasion,
        extents: &'a Extents,
        cards: &[Card],
    ) -> Result<Self> {
        let (state, mut members) = (team.state(), Vec::with_capacity(cards.len()));
        for (member, card) in (0..).map(TeamRank).zip(cards) {
            let (rank, read) = (state.members.get(member), extents.read(member.index()));
            if card.len != read as u64 {
                let message =
                    format!("rank {member} passed {} bytes, but rank {} expected {read}", card.len, state.me);
                return Err(Error::new(ErrorKind::Mismatch, message).blaming(member));
            }
            let find = |address, len| {
                // SAFETY: the caller's promise.
                let found =
                    unsafe { team.owner().atlas.search_for_long(|heap| heap.theirs(rank, address, len)) };
                found.filter(|target| target.memory() == MemoryKind::Host).ok_or_else(|| {
                    Error::system(
                        format_args!("reach a buffer of rank {member}"),
                        "its heap is not open here",
                    )
                })
            };
            members.push(Buffers {
                source: find(card.source, read)?,
                destination: find(card.destination, extents.written())?,
            });
        }
        let (me, compute) = (state.me.index(), HostCompute::new());
        Ok(Self { team, me, members, geometry, extents, streams, compute })
    }

    pub unsafe fn take(&mut self, kind: Kind) -> Result<()> {
        let is_spread = self.members.iter().any(|member| member.source.address().is_none());
        // SAFETY: the caller's promise.
        unsafe {
            match (kind, self.geometry.reduction) {
                (Kind::Allreduce, Some(reduction)) => self.allreduce(reduction),
                (_, Some(reduction)) => self.scan(kind, reduction),
                (Kind::Allgatherv, _) => self.collect(),
                (Kind::Broadcast, _) if !is_spread => self.broadcast(),
                (Kind::Broadcast, _) if self.me != self.geometry.root.index() => {}
                _ => return self.deal(kind, is_spread.then(|| self.team.courier())),
            }
        }
        Ok(())
    }

    /// Writes a block to every member. Those on other nodes come first, so that the NIC works while the CPU copies.
    unsafe fn deal(&mut self, kind: Kind, courier: Option<Courier<M>>) -> Result<()> {
        let (source, len) = (self.source(self.me), self.geometry.block_bytes);
        let block_for = |member| source.wrapping_add(if kind == Kind::Alltoall { member * len } else { 0 });
        let place = if kind == Kind::Broadcast { 0 } else { self.me * len };
        // SAFETY: the caller's promise, and the courier is quieted or dropped here.
        unsafe {
            for member in self.in_turn() {
                let target = self.members[member].destination.slice(place, len);
                if let (Some(courier), None) = (&courier, target.address()) {
                    courier.put(
                        &target,
                        slice_from_raw_parts(block_for(member), len),
                        Completion::ByQuiet,
                    )?;
                }
            }
            for member in self.in_turn() {
                if let Some(destination) = self.members[member].destination.address() {
                    self.copy(block_for(member), destination.add(place), len);
                }
            }
        }
        courier.map_or(Ok(()), |courier| courier.quiet())
    }

    /// Each member reads the root's buffer. A root that has no copy of its own to make writes a slice for all of them.
    unsafe fn broadcast(&mut self) {
        let (root, len) = (self.geometry.root.index(), self.geometry.block_bytes);
        let source = self.source(root);
        let pushed = if source == self.destination(root) { self.slice_of(0).end } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            if self.me == root && pushed > 0 {
                self.in_turn().for_each(|member| self.copy(source, self.destination(member), pushed));
            } else {
                self.copy(source.add(pushed), self.destination(self.me).add(pushed), len - pushed);
            }
        }
    }

    /// Reads a block from every member, since only this one knows where they belong.
    unsafe fn collect(&mut self) {
        for member in self.in_turn() {
            let place = self.extents.place(member);
            // SAFETY: the caller's promise, and the place is one that the call was checked for.
            unsafe {
                self.copy(
                    self.source(member),
                    self.destination(self.me).wrapping_add(place.start),
                    place.len(),
                )
            };
        }
    }

    /// From the left, in rank order and in one pass.
    unsafe fn allreduce(&mut self, reduction: (Scalar, Op)) {
        let size = self.members.len();
        let (mut inputs, mut sum) = (Vec::with_capacity(size), MaybeUninit::<[u8; CHUNK]>::uninit());
        for Range { start, end } in self.chunks() {
            inputs.clear();
            // SAFETY: only this member touches its slice of any buffer, and it reads all before it writes one.
            unsafe {
                inputs.extend((0..size).map(|member| self.source(member).add(start).cast_const()));
                self.fold(reduction, &inputs, sum.as_mut_ptr().cast(), end - start, size);
                for member in self.in_turn() {
                    self.copy(sum.as_mut_ptr().cast(), self.destination(member).add(start), end - start);
                }
            }
        }
    }

    unsafe fn scan(&mut self, kind: Kind, reduction: (Scalar, Op)) {
        let mut sums = [MaybeUninit::<[u8; CHUNK]>::uninit(); 2];
        let [mut before, mut through] = sums.each_mut().map(|sum| sum.as_mut_ptr().cast::<u8>());
        for Range { start, end } in self.chunks() {
            for member in 0..self.members.len() {
                // SAFETY: only this member touches its slice, and it reads a member's input before it writes there.
                unsafe {
                    let inputs = [before, self.source(member).add(start)].map(<*mut u8>::cast_const);
                    self.fold(reduction, &inputs[usize::from(member == 0)..], through, end - start, 1);
                    if kind == Kind::Scan || member > 0 {
                        let result = if kind == Kind::Scan { through } else { before };
                        self.copy(result, self.destination(member).add(start), end - start);
                    }
                }
                std::mem::swap(&mut before, &mut through);
            }
        }
    }

    /// Null on another node.
    fn source(&self, member: usize) -> *mut u8 {
        self.members[member].source.near
    }

    fn destination(&self, member: usize) -> *mut u8 {
        self.members[member].destination.near
    }

    /// The members from the next one on, so that they do not all turn to the same one at once.
    fn in_turn(&self) -> impl Iterator<Item = usize> + use<M> {
        (self.me + 1..self.members.len()).chain(0..=self.me)
    }

    /// That member's equal part of a block.
    fn slice_of(&self, member: usize) -> Range<usize> {
        let len = self.geometry.block_bytes;
        let step = len.div_ceil(self.members.len()).next_multiple_of(GRAIN);
        (member * step).min(len)..((member + 1) * step).min(len)
    }

    /// This member's slice, a chunk at a time.
    fn chunks(&self) -> impl Iterator<Item = Range<usize>> + use<M> {
        let slice = self.slice_of(self.me);
        slice.clone().step_by(CHUNK).map(move |start| start..slice.end.min(start + CHUNK))
    }

    unsafe fn copy(&mut self, from: *mut u8, into: *mut u8, len: usize) {
        // SAFETY: the caller passes valid ranges that are the same or apart.
        unsafe {
            match self.streams {
                _ if from == into => {}
                true => self.compute.stream(from, into, len),
                false => unisono_shm::to_peer(from, into, len),
            }
        }
    }

    unsafe fn fold(
        &mut self,
        (scalar, op): (Scalar, Op),
        inputs: &[*const u8],
        output: *mut u8,
        len: usize,
        ranks: usize,
    ) {
        let (count, divisor) = (len / scalar.size(), ranks as u32);
        // SAFETY: the caller passes valid arrays, and an output that is apart from the inputs.
        unsafe { self.compute.reduce(Reduction { scalar, op, inputs, output, count, divisor }) }
    }
}
