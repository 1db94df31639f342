//! One rank's buffers for a workload, and the call on them.

use std::ops::Range;

use anyhow::{Context as _, Result};
use serde::Serialize;
use unisono::raw::{Call, Data, Datatype, Integers, Shape};
use unisono::{Context, Team};

use super::workload::Workload;

/// Both kinds of memory start on a page, so that timings do not depend on the allocator's luck.
const ALIGNMENT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// The process's own heap
    Host,
    /// From Unisono's allocator, which the other ranks map
    Shared,
    /// On a GPU, which this build cannot use
    Cuda,
}

/// The source or the destination: a run of blocks within the rank's memory.
struct Side {
    start: usize,
    counts: Vec<usize>,
    element_bytes: usize,
}

impl Side {
    fn end(&self) -> usize {
        self.start + self.counts.iter().sum::<usize>() * self.element_bytes
    }

    fn block(&self, index: u32) -> Range<usize> {
        let start = self.start + self.counts[..index as usize].iter().sum::<usize>() * self.element_bytes;
        start..start + self.counts[index as usize] * self.element_bytes
    }
}

pub struct Buffers {
    workload: Workload,
    memory: Box<dyn AsMut<[u8]>>,
    source: Side,
    destination: Side,
}

impl Buffers {
    pub fn new(context: &Context, workload: Workload, memory: Memory) -> Result<Self> {
        let (rank, kind) = (context.world().rank(), workload.kind);
        let side = |counts| Side { start: 0, counts, element_bytes: workload.scalar.size() };
        let (mut source, mut destination) =
            (side(workload.source_counts(rank)), side(workload.destination_counts(rank)));
        match (kind.has_wide_source(), kind.has_wide_destination()) {
            _ if !workload.has_one_buffer() => destination.start = source.end().next_multiple_of(ALIGNMENT),
            // In place, a single block lies where it belongs in the buffer that has them all.
            (true, false) => destination.start = source.block(rank).start,
            (false, true) => source.start = destination.block(rank).start,
            _ => {}
        }
        let mut memory = allocate(context, memory, source.end().max(destination.end()) + ALIGNMENT)?;
        let padding = (*memory).as_mut().as_ptr().align_offset(ALIGNMENT);
        source.start += padding;
        destination.start += padding;
        Ok(Self { workload, memory, source, destination })
    }

    /// Sets every byte of both buffers.
    pub fn fill(&mut self, byte: u8) {
        (*self.memory).as_mut().fill(byte);
    }

    pub fn source_block(&mut self, index: u32) -> &mut [u8] {
        &mut (*self.memory).as_mut()[self.source.block(index)]
    }

    pub fn destination_block(&mut self, index: u32) -> &mut [u8] {
        &mut (*self.memory).as_mut()[self.destination.block(index)]
    }

    /// A function that runs the collective with a given root. The arguments are put together only once.
    pub fn caller<'a>(&'a mut self, team: &'a Team) -> impl FnMut(u32) -> unisono::Result<()> + 'a {
        let Workload { kind, scalar, op, in_place, .. } = self.workload;
        let base = (*self.memory).as_mut().as_mut_ptr();
        let data = |side: &'a Side, is_wide: bool| {
            let mut data =
                Data::new(base.wrapping_add(side.start), Datatype::Scalar(scalar), side.counts.iter().sum());
            if is_wide && kind.is_uneven() {
                data.shape = Shape::Blocks { counts: Integers::Usize(&side.counts), displacements: None };
            }
            data
        };
        let source = data(&self.source, kind.has_wide_source());
        let destination = data(&self.destination, kind.has_wide_destination());
        let mut call = Call { in_place, operator: op.into(), ..Call::new(kind, source, destination) };
        move |root| {
            call.root = root.into();
            // SAFETY: both sides lie within the memory, which this function borrows exclusively.
            unsafe { team.run_call(&call) }
        }
    }
}

fn allocate(context: &Context, memory: Memory, bytes: usize) -> Result<Box<dyn AsMut<[u8]>>> {
    if memory == Memory::Shared {
        return Ok(Box::new(context.allocate::<u8>(bytes)?));
    }
    let zeros = bytemuck::try_zeroed_vec::<u8>(bytes).ok();
    Ok(Box::new(zeros.with_context(|| format!("cannot allocate {bytes} bytes; lower --sizes"))?))
}
