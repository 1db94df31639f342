use std::ops::Range;
use std::ptr;

use crate::{Error, Result, Scalar};

/// The type of a buffer's elements. Ranks may differ in layout where the packed bytes agree.
#[derive(Clone, Copy)]
pub enum Datatype<'a> {
    /// Scalars, side by side.
    Scalar(Scalar),
    /// Elements of so many bytes, side by side. Only a user's operation reduces them.
    Bytes(usize),
    /// Scalars with gaps between them.
    Layout(&'a Layout),
    /// Elements that only their owner can pack.
    Opaque(&'a dyn Opaque),
}

impl Datatype<'_> {
    /// Packed bytes in one element.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Bytes(size) => *size,
            Self::Layout(layout) => layout.size(),
            Self::Opaque(opaque) => opaque.size(),
        }
    }

    /// The scalar that the packed bytes consist of, if that is known.
    #[inline]
    pub fn scalar(&self) -> Option<Scalar> {
        match self {
            Self::Scalar(scalar) => Some(*scalar),
            Self::Layout(layout) => Some(layout.scalar),
            Self::Opaque(opaque) => opaque.scalar(),
            Self::Bytes(_) => None,
        }
    }

    /// Whether a buffer holds the packed bytes as they are.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        matches!(self, Self::Scalar(_) | Self::Bytes(_))
    }

    /// Copies `len` packed bytes out of the buffer at `base`, from packed byte `offset` on.
    ///
    /// # Safety
    /// The buffer holds those bytes, and `into` has room for them outside it.
    pub unsafe fn pack(&self, base: *const u8, offset: isize, into: *mut u8, len: usize) -> Result<()> {
        if let Self::Opaque(opaque) = self {
            // SAFETY: the caller's promise is the one that `Opaque::pack` asks for.
            return unsafe { opaque.pack(base, offset as usize, into, len) };
        }
        let mut done = 0;
        self.for_each_run(offset, len, |at, run| {
            // SAFETY: the runs add up to `len` bytes, and the caller vouches for both sides.
            unsafe { ptr::copy_nonoverlapping(base.wrapping_offset(at), into.add(done), run) };
            done += run;
        });
        Ok(())
    }

    /// The reverse of [`Datatype::pack`].
    ///
    /// # Safety
    /// The buffer has room for those bytes, and `from` holds them outside it.
    pub unsafe fn unpack(&self, base: *mut u8, offset: isize, from: *const u8, len: usize) -> Result<()> {
        if let Self::Opaque(opaque) = self {
            // SAFETY: the caller's promise is the one that `Opaque::unpack` asks for.
            return unsafe { opaque.unpack(base, offset as usize, from, len) };
        }
        let mut done = 0;
        self.for_each_run(offset, len, |at, run| {
            // SAFETY: the runs add up to `len` bytes, and the caller vouches for both sides.
            unsafe { ptr::copy_nonoverlapping(from.add(done), base.wrapping_offset(at), run) };
            done += run;
        });
        Ok(())
    }

    /// Visits the place and length, from the buffer's base, of each unbroken run of `len` packed bytes
    /// from `offset` on. An opaque type shows none.
    #[inline]
    pub fn for_each_run(&self, offset: isize, len: usize, mut visit: impl FnMut(isize, usize)) {
        match self {
            _ if len == 0 => {}
            Self::Scalar(_) | Self::Bytes(_) => visit(offset, len),
            Self::Layout(layout) => layout.for_each_run(offset, len, visit),
            Self::Opaque(_) => {}
        }
    }
}

/// A type that is known only by its size and how to pack it.
///
/// A buffer is one stream of packed bytes, which is read and written in pieces, in any order. A piece
/// may begin or end inside an element.
pub trait Opaque: Sync {
    /// Packed bytes in one element.
    fn size(&self) -> usize;

    /// The scalar that the packed bytes consist of, if predefined operations should apply.
    fn scalar(&self) -> Option<Scalar> {
        None
    }

    /// Copies bytes `offset..offset + len` of the stream to `into`.
    ///
    /// # Safety
    /// `base` is a buffer of this type that holds those bytes, and `into` has room for them.
    unsafe fn pack(&self, base: *const u8, offset: usize, into: *mut u8, len: usize) -> Result<()>;

    /// Sets bytes `offset..offset + len` of the stream.
    ///
    /// # Safety
    /// `base` is a buffer of this type with room for those bytes, and `from` holds them.
    unsafe fn unpack(&self, base: *mut u8, offset: usize, from: *const u8, len: usize) -> Result<()>;
}

/// One run of an I/O vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Bytes from the start of the element, or an address if the buffer's base is null.
    pub offset: isize,
    /// Bytes in the run.
    pub len: usize,
}

/// Where the scalars of one element lie, and how far apart elements are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    scalar: Scalar,
    /// Each segment, after the packed bytes that come before it. None is empty.
    segments: Vec<(usize, Segment)>,
    size: usize,
    extent: isize,
    span: Range<isize>,
}

impl Layout {
    /// Elements of `block` scalars, which begin `stride` scalars apart: a column of a matrix, say.
    pub fn strided(scalar: Scalar, block: usize, stride: usize) -> Result<Self> {
        let bytes = |scalars: usize| isize::try_from(scalars).ok()?.checked_mul(scalar.size() as isize);
        match (bytes(block), bytes(stride)) {
            (Some(len), Some(extent)) => {
                Self::iov(scalar, &[Segment { offset: 0, len: len as usize }], extent)
            }
            _ => Err(Error::invalid(format_args!("block {block} or stride {stride} overflows an address"))),
        }
    }

    /// Elements made of the segments, in that order, which begin `extent` bytes apart.
    pub fn iov(scalar: Scalar, segments: &[Segment], extent: isize) -> Result<Self> {
        let mut layout = Self { scalar, segments: Vec::new(), size: 0, extent, span: 0..0 };
        for (number, &segment) in segments.iter().enumerate().filter(|(_, segment)| segment.len > 0) {
            let refuse = |why: &str| Error::invalid(format_args!("segment {number} of the layout {why}"));
            if segment.len % scalar.size() != 0 {
                return Err(refuse(&format!("has {} bytes, not a whole number of {scalar}", segment.len)));
            }
            let end = segment.offset.checked_add_unsigned(segment.len);
            let size = (layout.size as isize).checked_add_unsigned(segment.len);
            let (end, size) = end.zip(size).ok_or_else(|| refuse("overflows an address"))?;
            layout.span = match layout.size {
                0 => segment.offset..end,
                _ => layout.span.start.min(segment.offset)..layout.span.end.max(end),
            };
            layout.segments.push((layout.size, segment));
            layout.size = size as usize;
        }
        Ok(layout)
    }

    /// The type of the scalars.
    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    /// Packed bytes in one element.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes, from the buffer's base, within which elements `first..first + count` lie.
    /// `None` if they overflow an address.
    pub fn span(&self, first: isize, count: usize) -> Option<Range<isize>> {
        if count == 0 || self.size == 0 {
            return Some(0..0);
        }
        let one_end = first.checked_mul(self.extent)?;
        let other_end = first.checked_add_unsigned(count - 1)?.checked_mul(self.extent)?;
        let start = one_end.min(other_end).checked_add(self.span.start)?;
        Some(start..one_end.max(other_end).checked_add(self.span.end)?)
    }

    #[inline]
    fn for_each_run(&self, offset: isize, mut len: usize, mut visit: impl FnMut(isize, usize)) {
        let mut element = offset.div_euclid(self.size as isize) * self.extent;
        let within = offset.rem_euclid(self.size as isize) as usize;
        let mut number = self.segments.partition_point(|&(before, _)| before <= within) - 1;
        let mut skipped = within - self.segments[number].0;
        while len > 0 {
            let segment = self.segments[number].1;
            let run = len.min(segment.len - skipped);
            visit(element + segment.offset + skipped as isize, run);
            (len, skipped, number) = (len - run, 0, number + 1);
            if number == self.segments.len() {
                (number, element) = (0, element.wrapping_add(self.extent));
            }
        }
    }
}
