//! Buffers that peers map directly.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::FallocateFlags;
use unisono_core::{Error, Result};
use unisono_memory::{Access, Extents, Mapping, page_size};

use crate::node::NodeFile;

/// One rank's allocator of memory in its node's file.
pub struct Heap {
    file: Arc<NodeFile>,
    books: Mutex<Books>,
    /// Lets a rank that has no such buffer skip the lock.
    is_used: AtomicBool,
}

struct Books {
    free: Extents,
    /// The part of the file behind each buffer, by the buffer's address.
    buffers: BTreeMap<usize, Range<u64>>,
}

impl Heap {
    pub(crate) fn new(file: Arc<NodeFile>, range: Range<u64>) -> Self {
        let books = Mutex::new(Books { free: Extents::new(range), buffers: BTreeMap::new() });
        Self { file, books, is_used: AtomicBool::new(false) }
    }

    /// At least `bytes` of zeroed memory, aligned to a page.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<SharedMemory> {
        self.allocate_aligned(bytes, 1)
    }

    /// The same at a multiple of a power of two. The pages that this skips are never touched.
    pub fn allocate_aligned(self: &Arc<Self>, bytes: usize, alignment: usize) -> Result<SharedMemory> {
        let refuse = |cause| Error::system(format_args!("allocate {bytes} bytes of shared memory"), cause);
        let machine = rustix::system::sysinfo();
        if bytes as u64 > (machine.totalram + machine.totalswap) * u64::from(machine.mem_unit) {
            return Err(refuse("that is more than this machine has"));
        }
        let mut books = self.books();
        let slack = alignment.saturating_sub(page_size());
        let extent = books.free.take((bytes.max(1).next_multiple_of(page_size()) + slack) as u64);
        let extent = extent.ok_or_else(|| refuse("the heap is full; see `ulimit -f`"))?;
        let mapping = Mapping::new(&*self.file, extent.clone(), Access::Write)
            .inspect_err(|_| books.free.give_back(extent.clone()))?;
        let skipped = mapping.base().align_offset(alignment);
        let place = extent.start + skipped as u64;
        books.buffers.insert(mapping.base().addr(), extent);
        self.is_used.store(true, Relaxed);
        Ok(SharedMemory { mapping, skipped, place, heap: Arc::clone(self) })
    }

    /// Maps, for writing too, so many bytes from the [place](SharedMemory::place) of a buffer on this node.
    pub fn map(&self, place: u64, len: u64) -> Result<Mapping> {
        let (heaps, end) = (self.file.heaps(), place.saturating_add(len.max(1)));
        match heaps.start <= place && end <= heaps.end {
            true => Mapping::new(&*self.file, place..end, Access::Write),
            false => Err(Error::system("map a peer's buffer", "its description is malformed")),
        }
    }

    #[inline]
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Where in the file these bytes lie, if they are all within one buffer.
    pub(crate) fn offset_of(&self, bytes: *const [u8]) -> Option<u64> {
        let books = self.is_used().then(|| self.books())?;
        let (address, extent) = books.buffers.range(..=bytes.addr()).next_back()?;
        let offset = extent.start + (bytes.addr() - address) as u64;
        (offset + bytes.len() as u64 <= extent.end).then_some(offset)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Memory from a [`Heap`]. A forked child shares it, and does not get a copy.
pub struct SharedMemory {
    mapping: Mapping,
    skipped: usize,
    place: u64,
    heap: Arc<Heap>,
}

impl SharedMemory {
    /// The first byte.
    pub fn base(&self) -> *mut u8 {
        self.mapping.base().wrapping_add(self.skipped)
    }

    /// Where it lies in the node's file.
    pub fn place(&self) -> u64 {
        self.place
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if !self.heap.file.is_ours() {
            return;
        }
        let mut books = self.heap.books();
        let Some(extent) = books.buffers.remove(&self.mapping.base().addr()) else { return };
        self.heap.is_used.store(!books.buffers.is_empty(), Relaxed);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Pages that were not freed are not zero, and so must not be handed out again.
        if rustix::fs::fallocate(&*self.heap.file, punch, extent.start, extent.end - extent.start).is_ok() {
            books.free.give_back(extent);
        }
    }
}
