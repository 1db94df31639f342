//! Finds a fragment of a block, and packs or converts it where it does not lie as it travels.

use std::ops::Range;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use unisono_algorithms::{Block, Buffer, piece_bytes};
use unisono_core::{Data, Result, Scalar};
use unisono_reduce::{Spare, converter};

use super::packer::LONGEST_READ_GAP;
use super::{Pace, Packer, Work};

const LINE: usize = 64;

/// A block, in bytes as they travel.
#[derive(Clone, Copy, Default)]
struct Extent {
    offset: isize,
    len: usize,
}

/// One fragment of one block.
#[derive(Clone, Copy)]
pub struct Span {
    buffer: Buffer,
    offset: isize,
    pub len: usize,
    /// Where its block ends.
    block_end: isize,
    /// Where it lies, unless it must be packed, converted or staged.
    pub address: Option<*mut u8>,
}

/// The blocks of one call. Its memory is kept for the next.
#[derive(Default)]
pub struct Buffers {
    /// By [`Buffer`]. A scratch block's offset is that of its first fragment.
    extents: [Vec<Extent>; 3],
    /// The base of each buffer that lies as it travels.
    direct: [Option<*mut u8>; 3],
    /// The base of each buffer that would, but lies in a device's memory.
    on_device: [Option<*mut u8>; 3],
    /// Where the blocks of each such buffer lie, if it is so short that it is best fetched at once.
    short_hulls: [Option<Range<isize>>; 3],
    scratch: Spare,
    /// Bytes between the copies of scratch memory, of which each fragment in flight has one.
    scratch_stride: usize,
    window: usize,
    pub fragment_bytes: usize,
    pub fragments: usize,
    /// Results are written round the cache.
    pub streams: bool,
}

impl Buffers {
    pub fn lay_out(&mut self, work: &Work<'_>, pace: &Pace, window: usize) {
        let (geometry, kind, schedule) = (work.geometry, work.call.kind, &work.program.schedule);
        let (element, bytes) = (geometry.element, geometry.block_bytes);
        let fragment_bytes = pace.fragment_bytes(kind, bytes);
        self.fragment_bytes = (fragment_bytes - fragment_bytes % element).max(element);
        (self.window, self.streams) = (window, pace.streams(geometry));

        let piece_bytes = piece_bytes(bytes, schedule.pieces, element);
        let piece = |index: u32| {
            let start = (index as usize * piece_bytes).min(bytes);
            Extent { offset: start as isize, len: piece_bytes.min(bytes - start) }
        };
        for (side, wide) in [kind.has_wide_source(), kind.has_wide_destination()].into_iter().enumerate() {
            let (data, extents) = (data(work, side), &mut self.extents[side]);
            extents.clear();
            if !geometry.uses[side] {
                continue;
            }
            let conversion = conversion(work, data);
            let base = (data.datatype.is_contiguous() && conversion.is_none()).then_some(data.base);
            (self.direct[side], self.on_device[side]) =
                if data.is_on_device() { (None, base) } else { (base, None) };
            let size = data.datatype.size();
            let unit =
                conversion.map_or(size, |(native, working)| size / native.size() * working.size()) as isize;
            let extent = |(first, count): (isize, isize)| match count {
                0 => Extent::default(),
                _ => Extent { offset: first * unit, len: (count * unit) as usize },
            };
            match schedule.pieces {
                1 => extents.extend(data.shape.blocks(if wide { work.ranks } else { 1 }).map(extent)),
                pieces => extents.extend((0..pieces).map(piece)),
            }
            self.short_hulls[side] = data.is_on_device().then(|| short_hull(extents)).flatten();
        }

        let [source, destination, scratch] = &mut self.extents;
        let wide = if kind.has_wide_source() { &*source } else { &*destination };
        self.scratch_stride = 0;
        scratch.clear();
        scratch.extend(schedule.scratch.iter().map(|&like| {
            let len = match schedule.pieces {
                1 if kind.is_uneven() => wide[like as usize].len,
                1 => bytes,
                _ => piece(like).len,
            };
            let offset = self.scratch_stride as isize;
            self.scratch_stride += len.min(self.fragment_bytes).next_multiple_of(LINE);
            Extent { offset, len }
        }));
        let longest = self.extents.iter().flatten().map(|extent| extent.len).max().unwrap_or(0);
        self.fragments = longest.div_ceil(self.fragment_bytes).max(1);
        self.direct[2] = Some(self.scratch.reserve(self.scratch_stride * window.min(self.fragments)));
    }

    /// Bytes in all fragments of the block.
    pub fn len(&self, block: &Block) -> usize {
        self.extents[block.buffer as usize][block.index as usize].len
    }

    /// All fragments of one of the caller's blocks, if it lies as it travels.
    pub fn whole(&self, block: &Block) -> Option<*mut [u8]> {
        Some(self.whole_from(self.direct[block.buffer as usize]?, block))
    }

    /// The same, if it lies so in a device's memory.
    pub fn whole_on_device(&self, block: &Block) -> Option<*mut [u8]> {
        Some(self.whole_from(self.on_device[block.buffer as usize]?, block))
    }

    fn whole_from(&self, base: *mut u8, block: &Block) -> *mut [u8] {
        let Extent { offset, len } = self.extents[block.buffer as usize][block.index as usize];
        slice_from_raw_parts_mut(base.wrapping_offset(offset), len)
    }

    /// Where a fragment lies, if it lies as it travels in a device's memory.
    pub fn device_address(&self, span: &Span) -> Option<*mut u8> {
        self.on_device[span.buffer as usize].map(|base| base.wrapping_offset(span.offset))
    }

    /// Whether a message of these blocks has that fragment. Even an empty one has the first.
    pub fn has_fragment(&self, blocks: &[Block], fragment: usize) -> bool {
        fragment == 0 || blocks.iter().any(|block| self.len(block) > fragment * self.fragment_bytes)
    }

    #[inline]
    pub fn span(&self, block: &Block, fragment: usize) -> Span {
        let Extent { offset, len } = self.extents[block.buffer as usize][block.index as usize];
        let done = (fragment * self.fragment_bytes).min(len);
        let skipped =
            if block.buffer == Buffer::Scratch { fragment % self.window * self.scratch_stride } else { done };
        let offset = offset + skipped as isize;
        let address = self.direct[block.buffer as usize].map(|base| base.wrapping_offset(offset));
        let taken = self.fragment_bytes.min(len - done);
        Span { buffer: block.buffer, offset, len: taken, block_end: offset + (len - done) as isize, address }
    }
}

impl Span {
    /// Copies the fragment out, as it travels.
    ///
    /// # Safety
    /// The call's buffers are valid, and `into` has room for the fragment.
    pub unsafe fn load(
        &self,
        work: &Work<'_>,
        buffers: &Buffers,
        into: *mut u8,
        packer: &mut Packer,
    ) -> Result<()> {
        let wanted =
            || buffers.short_hulls[self.buffer as usize].clone().unwrap_or(self.offset..self.block_end);
        // SAFETY: the span lies within a checked buffer, and the spare memory holds as many native scalars.
        unsafe {
            match self.transfer(work) {
                Transfer::Nothing => {}
                Transfer::Copy(address) => address.copy_to_nonoverlapping(into, self.len),
                Transfer::Pack(data) => {
                    packer.pack(data, self.offset, slice_from_raw_parts_mut(into, self.len), wanted())?
                }
                Transfer::Convert { data, native, working, offset, count } => {
                    let mut from = data.base.wrapping_offset(offset);
                    if !data.datatype.is_contiguous() || data.is_on_device() {
                        let natively = |at: isize| at / working.size() as isize * native.size() as isize;
                        let (len, wanted) =
                            (count * native.size(), natively(wanted().start)..natively(wanted().end));
                        from = packer.converting.reserve(len);
                        packer.pack(data, offset, slice_from_raw_parts_mut(from, len), wanted)?;
                    }
                    converter(native, working).expect("the types were checked")(from, into, count);
                }
            }
        }
        Ok(())
    }

    /// The reverse of [`Span::load`].
    ///
    /// # Safety
    /// The call's buffers are valid, and `from` holds the fragment.
    pub unsafe fn store(&self, work: &Work<'_>, from: *const u8, packer: &mut Packer) -> Result<()> {
        // SAFETY: as for `load`.
        unsafe {
            match self.transfer(work) {
                Transfer::Nothing => {}
                Transfer::Copy(address) => address.copy_from_nonoverlapping(from, self.len),
                Transfer::Pack(data) => {
                    packer.unpack(data, self.offset, slice_from_raw_parts(from, self.len))?
                }
                Transfer::Convert { data, native, working, offset, count } => {
                    let convert = converter(working, native).expect("the types were checked");
                    if data.datatype.is_contiguous() && !data.is_on_device() {
                        convert(from, data.base.wrapping_offset(offset), count);
                    } else {
                        let converted = packer.converting.reserve(count * native.size());
                        convert(from, converted, count);
                        packer.unpack(
                            data,
                            offset,
                            slice_from_raw_parts(converted, count * native.size()),
                        )?;
                    }
                }
            }
        }
        Ok(())
    }

    fn transfer<'a>(&self, work: &Work<'a>) -> Transfer<'a> {
        if self.len == 0 {
            return Transfer::Nothing;
        }
        if let Some(address) = self.address {
            return Transfer::Copy(address);
        }
        let data = data(work, self.buffer as usize);
        let Some((native, working)) = conversion(work, data) else { return Transfer::Pack(data) };
        let offset = self.offset / working.size() as isize * native.size() as isize;
        Transfer::Convert { data, native, working, offset, count: self.len / working.size() }
    }
}

enum Transfer<'a> {
    Nothing,
    Copy(*mut u8),
    Pack(&'a Data<'a>),
    Convert { data: &'a Data<'a>, native: Scalar, working: Scalar, offset: isize, count: usize },
}

fn short_hull(extents: &[Extent]) -> Option<Range<isize>> {
    let blocks = extents
        .iter()
        .filter(|extent| extent.len > 0)
        .map(|extent| extent.offset..extent.offset + extent.len as isize);
    let hull = blocks.reduce(|hull, block| hull.start.min(block.start)..hull.end.max(block.end));
    hull.filter(|hull| hull.len() as u64 <= LONGEST_READ_GAP)
}

fn data<'a>(work: &Work<'a>, side: usize) -> &'a Data<'a> {
    [&work.call.source, &work.call.destination][side]
}

/// The buffer's own scalar and the one that travels, if they differ.
fn conversion(work: &Work<'_>, data: &Data<'_>) -> Option<(Scalar, Scalar)> {
    let (working, _) = work.geometry.reduction?;
    data.datatype.scalar().filter(|&native| native != working).map(|native| (native, working))
}
