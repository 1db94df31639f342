use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
pub use rustix::param::page_size;
use unisono_core::{Error, Result};

use crate::Registration;

/// What this process may do with a [`Mapping`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only read.
    Read,
    /// Read and write.
    Write,
}

/// Part of a file, mapped so that other processes see the same pages.
#[derive(Debug)]
pub struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: it owns the address range, which belongs to no thread, and gives out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a range of the file that starts on a page boundary.
    pub fn new(file: impl AsFd, range: Range<u64>, access: Access) -> Result<Self> {
        let len = (range.end - range.start) as usize;
        let protection = match access {
            Access::Read => ProtFlags::READ,
            Access::Write => ProtFlags::READ | ProtFlags::WRITE,
        };
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, file, range.start) }
            .map_err(|cause| Error::system(format_args!("map {len} bytes of shared memory"), cause))?;
        Ok(Self { base: base.cast(), len })
    }

    /// The first byte.
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// Allocates these pages now, on this thread's NUMA node, so that no collective pays for the faults.
    pub fn populate(&self, range: Range<usize>) {
        assert!(range.end <= self.len);
        // SAFETY: the range lies in the mapping, and its contents do not change.
        let advised = unsafe {
            mm::madvise(self.base.add(range.start).cast(), range.len(), Advice::LinuxPopulateWrite)
        };
        // Kernels before 5.14 refuse, and fault the pages in on first use.
        advised.ok();
    }
}

impl Registration for Mapping {
    fn address(&self) -> *const u8 {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and its owner is going away.
        unsafe { mm::munmap(self.base.cast(), self.len) }.ok();
    }
}
