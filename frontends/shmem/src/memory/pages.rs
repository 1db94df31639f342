//! Replaces the pages under the executable's variables with copies, and touches none that hold nothing.
//!
//! Nothing here allocates between a copy and its move, since the allocator's own variables may be the executable's.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;

use super::segments::Segment;

/// How many pages the kernel is asked about at once.
const BATCH: usize = 512;

/// What knows which pages have never been touched.
pub enum Witness<'a> {
    /// They are private, and this is the process's page map.
    PageMap(File),
    /// They are those of this file.
    Holes(BorrowedFd<'a>),
    /// They are those of a file, and cannot be swapped out.
    Residence,
    Nobody,
}

impl Witness<'_> {
    pub fn of_private_pages() -> Self {
        File::open("/proc/self/pagemap").map_or(Self::Nobody, Self::PageMap)
    }

    /// For the pages of a file whose descriptor has been closed.
    pub fn of_shared_pages() -> Self {
        if rustix::system::sysinfo().totalswap == 0 { Self::Residence } else { Self::Nobody }
    }

    /// Clears the mark of each page, from `first` on, that is surely zero.
    fn strike_out(&self, segment: &Segment, first: usize, marks: &mut [u8]) {
        let page = page_size();
        match self {
            Self::PageMap(map) => {
                const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
                let entries = &mut [[0; 8]; BATCH][..marks.len()];
                if map.read_exact_at(entries.as_flattened_mut(), (first / page * 8) as u64).is_ok() {
                    for (index, (mark, &entry)) in marks.iter_mut().zip(&*entries).enumerate() {
                        let is_touched = u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED != 0;
                        *mark = (is_touched || first + index * page < segment.bss).into();
                    }
                }
            }
            Self::Holes(file) => {
                let mut data = None;
                let start = segment.offset + (first - segment.pages.start) as u64;
                for (offset, mark) in (start..).step_by(page).zip(marks) {
                    if data.is_none_or(|data| data < offset) {
                        let found = rustix::fs::seek(file, SeekFrom::Data(offset));
                        data =
                            Some(if found == Err(Errno::NXIO) { u64::MAX } else { found.unwrap_or(offset) });
                    }
                    *mark = (data == Some(offset)).into();
                }
            }
            // SAFETY: there is a mark for each page.
            Self::Residence => unsafe {
                libc::mincore(with_exposed_provenance_mut(first), marks.len() * page, marks.as_mut_ptr());
            },
            Self::Nobody => {}
        }
    }
}

/// Pages for a segment, at another address so far.
pub struct Replica {
    base: usize,
    segment: Segment,
}

impl Replica {
    /// Zeros: the segment's part of a file, or else private memory.
    pub fn new(segment: &Segment, file: Option<BorrowedFd<'_>>) -> io::Result<Self> {
        let (len, protection) = (segment.pages.len(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base = unsafe {
            match file {
                Some(file) => mm::mmap(null_mut(), len, protection, MapFlags::SHARED, file, segment.offset),
                None => {
                    mm::mmap_anonymous(null_mut(), len, protection, MapFlags::PRIVATE | MapFlags::NORESERVE)
                }
            }
        }?;
        Ok(Self { base: base.expose_provenance(), segment: segment.clone() })
    }

    /// Gives it the present values of the variables.
    pub fn fill(&self, witness: &Witness<'_>) {
        let (pages, page) = (&self.segment.pages, page_size());
        for first in pages.clone().step_by(BATCH * page) {
            let marks = &mut [1; BATCH][..BATCH.min((pages.end - first) / page)];
            witness.strike_out(&self.segment, first, marks);
            for (start, _) in (first..).step_by(page).zip(marks).filter(|(_, mark)| **mark & 1 != 0) {
                let [from, to] =
                    [start, self.base + (start - pages.start)].map(with_exposed_provenance_mut::<u64>);
                // Word by word, since a sanitizer's memcpy would report the gaps between variables.
                for index in 0..page / size_of::<u64>() {
                    // SAFETY: both pages are mapped.
                    unsafe {
                        let word = from.add(index).read_volatile();
                        if word != 0 {
                            to.add(index).write_volatile(word);
                        }
                    }
                }
            }
        }
    }

    /// Puts it in the segment's place.
    ///
    /// # Safety
    /// It has been filled, and the variables have not been written since.
    pub unsafe fn install(self) -> io::Result<()> {
        let (pages, from) = (&self.segment.pages, with_exposed_provenance_mut(self.base));
        let to = with_exposed_provenance_mut(pages.start);
        // SAFETY: the new pages hold what the old ones do.
        unsafe { mm::mremap_fixed(from, pages.len(), pages.len(), MremapFlags::MAYMOVE, to) }?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped.
        unsafe { mm::munmap(with_exposed_provenance_mut(self.base), self.segment.pages.len()) }.ok();
    }
}
