//! Maps the data of a heap's file.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{null_mut, slice_from_raw_parts_mut};

use rustix::mm::{self, MapFlags, ProtFlags};

use super::format::DATA;

pub struct FileMapping {
    /// Addresses enough to align the data within them.
    reserved: *mut [u8],
    data: *mut [u8],
}

// SAFETY: it owns the address range, which belongs to no thread, and gives out only raw pointers.
unsafe impl Send for FileMapping {}
// SAFETY: as above.
unsafe impl Sync for FileMapping {}

impl FileMapping {
    /// The alignment is a power of two.
    pub fn new(file: BorrowedFd<'_>, len: usize, alignment: usize) -> io::Result<Self> {
        let (room, unbacked) = (len + alignment, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start =
            unsafe { mm::mmap_anonymous(null_mut(), room, ProtFlags::empty(), unbacked) }?.cast::<u8>();
        let base = start.map_addr(|start| start.next_multiple_of(alignment));
        let mapping = Self {
            reserved: slice_from_raw_parts_mut(start, room),
            data: slice_from_raw_parts_mut(base, len),
        };
        let (protection, synchronous) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED_VALIDATE | MapFlags::SYNC);
        // SAFETY: the trial is at an address that the kernel picks, and the mapping replaces only our own.
        unsafe {
            // Only a file system on persistent memory has MAP_SYNC. A refusal could unmap a fixed range.
            let trial = mm::mmap(null_mut(), 1, protection, synchronous, file, DATA);
            let flags = trial.and_then(|page| mm::munmap(page, 1)).map_or(MapFlags::SHARED, |()| synchronous);
            mm::mmap(base.cast(), len, protection, flags | MapFlags::FIXED, file, DATA)?;
        }
        Ok(mapping)
    }

    pub fn data(&self) -> *mut [u8] {
        self.data
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and its owner is going away.
        unsafe { mm::munmap(self.reserved.cast(), self.reserved.len()) }.ok();
    }
}
