use std::ptr;

use crate::layout::Row;
use crate::{Layout, Result, Scalar};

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
            Self::Layout(layout) => layout.scalar(),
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
        // SAFETY: the runs add up to `len` bytes, and the caller vouches for both sides.
        self.for_each_copy(offset, len, |at, done, run| unsafe {
            ptr::copy_nonoverlapping(base.wrapping_offset(at), into.add(done), run);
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
        // SAFETY: the runs add up to `len` bytes, and the caller vouches for both sides.
        self.for_each_copy(offset, len, |at, done, run| unsafe {
            ptr::copy_nonoverlapping(from.add(done), base.wrapping_offset(at), run);
        });
        Ok(())
    }

    /// Visits the place and length, from the buffer's base, of each unbroken run of `len` packed bytes
    /// from `offset` on. An opaque type shows none.
    #[inline]
    pub fn for_each_run(&self, offset: isize, len: usize, mut visit: impl FnMut(isize, usize)) {
        self.for_each_row(offset, len, |row| {
            (0..row.count).for_each(|number| visit(row.place(number as isize), row.len));
        });
    }

    /// The same, with the packed bytes before each run between its place and its length.
    #[inline]
    fn for_each_copy(&self, offset: isize, len: usize, copy: impl Fn(isize, usize, usize)) {
        let mut done = 0;
        self.for_each_row(offset, len, |row| {
            macro_rules! copy_runs {
                ($run:expr) => {
                    for number in 0..row.count {
                        copy(row.place(number as isize), done + number * $run, $run)
                    }
                };
            }
            // A copy of a constant length is a load and a store, and no call.
            match row.len {
                4 => copy_runs!(4),
                8 => copy_runs!(8),
                16 => copy_runs!(16),
                run => copy_runs!(run),
            }
            done += row.len * row.count;
        });
    }

    #[inline]
    fn for_each_row(&self, offset: isize, len: usize, mut visit: impl FnMut(Row)) {
        match self {
            _ if len == 0 => {}
            Self::Scalar(_) | Self::Bytes(_) => visit(Row::run(offset, len)),
            Self::Layout(layout) => layout.for_each_row(offset, len, visit),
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
