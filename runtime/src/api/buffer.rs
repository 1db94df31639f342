//! Typed views of the caller's memory.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use unisono_core::{Data, Datatype, Element, Error, Integers, Layout, MemoryKind, Result, Shape};
use unisono_cuda::Buffer;
use unisono_memory::Vouched;
use unisono_shm::{Heap, SharedMemory};

/// Marks a [`View`] that a collective only reads.
pub enum Read {}
/// Marks a [`View`] that a collective may write.
pub enum Write {}

/// What a collective reads. A reference to a slice, array or vector of [`Element`]s converts into one.
pub type Source<'a, T> = View<'a, T, Read>;
/// What a collective writes. A mutable reference to a slice, array or vector converts into one.
pub type Destination<'a, T> = View<'a, T, Write>;

/// Borrowed memory, and how a collective is to see it: see [`Source`] and [`Destination`].
pub struct View<'a, T, Access> {
    pub(super) data: Data<'a>,
    /// Bytes that may be touched, or packed bytes if the type is opaque.
    capacity: usize,
    /// The only context that may use it, if several collectives share it.
    pub(super) owner: *const (),
    marker: PhantomData<(&'a mut [T], Access)>,
}

impl<'a, T, Access> View<'a, T, Access> {
    #[inline(always)]
    pub(super) fn new(base: *mut u8, datatype: Datatype<'a>, count: usize) -> Self {
        let capacity = count * datatype.size();
        Self {
            data: Data::new(base, datatype, count),
            capacity,
            owner: std::ptr::null(),
            marker: PhantomData,
        }
    }

    /// Sees `count` elements of a layout, and not plain scalars. They must lie within the memory.
    pub fn with_layout(mut self, layout: &'a Layout, count: usize) -> Result<Self> {
        if !matches!(self.data.datatype, Datatype::Scalar(scalar) if Some(scalar) == layout.scalar()) {
            let scalar = layout.scalar().map_or("several types", Into::into);
            return Err(Error::invalid(format_args!("the layout is of {scalar}, and the buffer is not")));
        }
        (self.data.datatype, self.data.shape) = (Datatype::Layout(layout), Shape::Count(count));
        self.check_bounds(0, count).map(|()| self)
    }

    /// Sees a block of `counts[rank]` elements for each rank, as the v-collectives need. A block starts
    /// at element `displacements[rank]`, or, without those, after the one before it.
    pub fn with_blocks(mut self, counts: &'a [usize], displacements: Option<&'a [usize]>) -> Result<Self> {
        if displacements.is_some_and(|displacements| displacements.len() != counts.len()) {
            return Err(Error::invalid("there must be as many displacements as counts"));
        }
        let mut next = 0;
        for (rank, &count) in counts.iter().enumerate() {
            let first = displacements.map_or(next, |displacements| displacements[rank]);
            self.check_bounds(first, count)
                .map_err(|error| error.within(format_args!("the block of rank {rank}")))?;
            next = first.saturating_add(count);
        }
        self.data.shape = Shape::Blocks {
            counts: Integers::Usize(counts),
            displacements: displacements.map(Integers::Usize),
        };
        Ok(self)
    }

    fn check_bounds(&self, first: usize, count: usize) -> Result<()> {
        let end = || match self.data.datatype {
            _ if count == 0 => Some(0),
            Datatype::Layout(layout) => layout
                .span(first.try_into().ok()?, count)
                .filter(|span| span.start >= 0)
                .map(|span| span.end as usize),
            packed => first.checked_add(count)?.checked_mul(packed.size()),
        };
        match end() {
            Some(end) if end <= self.capacity => Ok(()),
            _ => Err(Error::invalid(format_args!(
                "{count} elements from element {first} on do not lie within the buffer of {} bytes",
                self.capacity
            ))),
        }
    }
}

impl<T: Element, Access> View<'_, T, Access> {
    /// `len` elements in memory of any kind: the host's, or a GPU's however it was allocated.
    ///
    /// # Safety
    /// They stay valid while the view is used. Nothing else writes them meanwhile, nor reads a destination.
    pub unsafe fn from_raw(items: *const T, len: usize) -> Self {
        Self::in_memory(items, len, unisono_cuda::memory_of(items.cast()))
    }

    pub(super) fn in_memory(items: *const T, len: usize, memory: MemoryKind) -> Self {
        let mut view = Self::new(items.cast_mut().cast(), Datatype::Scalar(T::SCALAR), len);
        view.data.memory = memory;
        view
    }
}

impl<'a, T: Element> Source<'a, T> {
    /// A source on a GPU.
    pub fn gpu(buffer: &'a Buffer<T>) -> Self {
        Self::in_memory(buffer.as_ptr(), buffer.len(), MemoryKind::Cuda)
    }
}

impl<'a, T: Element> Destination<'a, T> {
    /// A destination on a GPU.
    pub fn gpu(buffer: &'a mut Buffer<T>) -> Self {
        Self::in_memory(buffer.as_ptr(), buffer.len(), MemoryKind::Cuda)
    }
}

impl<'a, T: Pod + Send + Sync> Source<'a, T> {
    /// A source of the caller's own plain type. Only a [`Custom`](super::Custom) operation reduces it.
    pub fn plain(items: &'a [T]) -> Self {
        Self::new(items.as_ptr().cast_mut().cast(), Datatype::Bytes(size_of::<T>()), items.len())
    }
}

impl<'a, T: Pod + Send + Sync> Destination<'a, T> {
    /// A destination of the caller's own plain type.
    pub fn plain(items: &'a mut [T]) -> Self {
        Self::new(items.as_mut_ptr().cast(), Datatype::Bytes(size_of::<T>()), items.len())
    }
}

impl<'a, T: Element, B: AsRef<[T]> + ?Sized> From<&'a B> for Source<'a, T> {
    #[inline(always)]
    fn from(buffer: &'a B) -> Self {
        let items = buffer.as_ref();
        Self::new(items.as_ptr().cast_mut().cast(), Datatype::Scalar(T::SCALAR), items.len())
    }
}

impl<'a, T: Element, B: AsMut<[T]> + ?Sized> From<&'a mut B> for Destination<'a, T> {
    #[inline(always)]
    fn from(buffer: &'a mut B) -> Self {
        let items = buffer.as_mut();
        Self::new(items.as_mut_ptr().cast(), Datatype::Scalar(T::SCALAR), items.len())
    }
}

/// A slice in memory that the node's other ranks map, from [`Context::allocate`](super::Context::allocate).
///
/// They read a large block of it in place, which saves the copy through shared memory. A NIC registers it
/// once, and its key never changes.
pub struct SharedBuffer<T> {
    /// First, so that it ends before the memory does.
    _vouched: Vouched,
    memory: SharedMemory,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Element> SharedBuffer<T> {
    pub(crate) fn new(heap: &Arc<Heap>, len: usize, alignment: usize) -> Result<Self> {
        let bytes = len.checked_mul(size_of::<T>());
        let bytes =
            bytes.ok_or_else(|| Error::invalid(format_args!("a length of {len} overflows an address")))?;
        let memory = heap.allocate_aligned(bytes, alignment)?;
        let start = memory.base().addr() as u64;
        // SAFETY: the memory stays mapped as long as this does.
        let _vouched = unsafe { unisono_memory::vouch(start..start + bytes as u64) };
        Ok(Self { _vouched, memory, len, items: PhantomData })
    }

    pub(crate) fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.memory.base(), self.len * size_of::<T>())
    }

    pub(crate) fn place(&self) -> u64 {
        self.memory.place()
    }
}

impl<T: Element> Deref for SharedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is ours, page-aligned and initialised, and peers only read it.
        unsafe { std::slice::from_raw_parts(self.memory.base().cast(), self.len) }
    }
}

impl<T: Element> DerefMut for SharedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.memory.base().cast(), self.len) }
    }
}

impl<T: Element> AsRef<[T]> for SharedBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element> AsMut<[T]> for SharedBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}
