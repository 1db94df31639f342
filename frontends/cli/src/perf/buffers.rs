//! One rank's buffers for a workload, and the call on them.

use std::ops::Range;
use std::ptr::NonNull;

use anyhow::{Context as _, Result, anyhow};
use unisono::cuda::{self, Device};
use unisono::raw::{Call, Data, Datatype, Integers, MemoryKind, Shape};
use unisono::{Context, Team};

use super::manner::Mode;
use super::overlap::Work;
use super::requests::Requests;
use super::workload::Workload;
use crate::memory::Memory;

/// All kinds of memory start on a page, so that timings do not depend on the allocator's luck.
pub const ALIGNMENT: usize = 4096;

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
    /// If there is one, the call works on it, and `memory` is the copy that is filled and checked.
    on_gpu: Option<cuda::Buffer<u8>>,
    source: Side,
    destination: Side,
}

impl Buffers {
    /// For a rank of any team. Both buffers start `offset` bytes beyond a page.
    pub fn of_member(
        context: &Context,
        workload: Workload,
        (memory, gpu): (Memory, Option<Device>),
        rank: u32,
        offset: usize,
    ) -> Result<Self> {
        let kind = workload.kind;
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
        let bytes = source.end().max(destination.end()) + ALIGNMENT + offset;
        let on_gpu = gpu.map(|gpu| gpu.zeros(bytes)).transpose();
        let on_gpu = on_gpu.map_err(|error| anyhow!("{error}; lower --sizes"))?;
        let memory = allocate(context, memory, bytes)?;
        let mut buffers = Self { workload, memory, on_gpu, source, destination };
        let padding = buffers.base().0.align_offset(ALIGNMENT) + offset;
        buffers.source.start += padding;
        buffers.destination.start += padding;
        Ok(buffers)
    }

    fn base(&mut self) -> (*mut u8, MemoryKind) {
        match &self.on_gpu {
            Some(buffer) => (buffer.as_ptr(), MemoryKind::Cuda),
            None => ((*self.memory).as_mut().as_mut_ptr(), MemoryKind::Host),
        }
    }

    /// Lets the call see what has been written here.
    pub fn upload(&mut self) -> unisono::Result<()> {
        self.on_gpu.as_mut().map_or(Ok(()), |buffer| buffer.write((*self.memory).as_mut()))
    }

    /// Fetches what the call has written.
    pub fn download(&mut self) -> unisono::Result<()> {
        self.on_gpu.as_ref().map_or(Ok(()), |buffer| buffer.read_into((*self.memory).as_mut()))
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
        let requests = Requests::new(team, self, Mode::Blocking);
        move |root| requests.run(root, Work::NONE)
    }

    /// The call with rank 0 as its root, and its source if that is on the host. Both lie within the memory.
    pub fn call<'a>(&'a mut self) -> (Call<'a>, Option<NonNull<[u8]>>) {
        let Workload { kind, scalar, op, in_place, .. } = self.workload;
        let (base, memory) = self.base();
        let data = |side: &'a Side, is_wide: bool| {
            let mut data =
                Data::new(base.wrapping_add(side.start), Datatype::Scalar(scalar), side.counts.iter().sum());
            data.memory = memory;
            if is_wide && kind.is_uneven() {
                data.shape = Shape::Blocks { counts: Integers::Usize(&side.counts), displacements: None };
            }
            data
        };
        let source = data(&self.source, kind.has_wide_source());
        let destination = data(&self.destination, kind.has_wide_destination());
        let start = NonNull::new(base.wrapping_add(self.source.start)).filter(|_| self.on_gpu.is_none());
        let bytes =
            start.map(|start| NonNull::slice_from_raw_parts(start, self.source.end() - self.source.start));
        (Call { in_place, operator: op.into(), ..Call::new(kind, source, destination) }, bytes)
    }
}

fn allocate(context: &Context, memory: Memory, bytes: usize) -> Result<Box<dyn AsMut<[u8]>>> {
    if memory == Memory::Shared {
        return Ok(Box::new(context.allocate::<u8>(bytes)?));
    }
    let zeros = bytemuck::try_zeroed_vec::<u8>(bytes).ok();
    Ok(Box::new(zeros.with_context(|| format!("cannot allocate {bytes} bytes; lower --sizes"))?))
}

#[cfg(test)]
mod tests {
    use unisono::{Kind, Op, Scalar};

    use super::*;
    use crate::sizes::Size;

    #[test]
    fn both_buffers_start_at_the_offset_and_only_the_source_is_rewritten() {
        let (context, size) = (Context::new().unwrap(), Size { bytes: 8, block: 2 });
        let workload = Workload {
            kind: Kind::Allreduce,
            ranks: 1,
            scalar: Scalar::F32,
            op: Op::Sum,
            in_place: false,
            size,
        };
        let mut buffers = Buffers::of_member(&context, workload, (Memory::Host, None), 0, 3).unwrap();
        let (call, _) = buffers.call();
        assert_eq!([call.source, call.destination].map(|data| data.base.addr() % ALIGNMENT), [3, 3]);

        buffers.fill(7);
        Requests::new(&context.world(), &mut buffers, Mode::Blocking).rewrite();
        assert_eq!(buffers.source_block(0), [0; 8]);
        assert_eq!(buffers.destination_block(0), [7; 8]);
    }
}
