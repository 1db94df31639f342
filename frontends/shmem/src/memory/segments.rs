//! Finds the executable's writable variables.

use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use libc::{Elf64_Phdr, PF_W, PF_X, PT_GNU_RELRO, PT_LOAD, PT_NOTE, dl_phdr_info};
use rustix::param::page_size;

/// Whole pages of the executable's data and bss.
#[derive(Clone)]
pub struct Segment {
    pub pages: Range<usize>,
    /// From here on, a page that was never touched is zero.
    pub bss: usize,
    /// Where it lies in a file that holds all segments.
    pub offset: u64,
}

pub struct Executable {
    /// In the order of their addresses. No two touch.
    pub segments: Vec<Segment>,
    /// Equal in processes that run the same one.
    pub fingerprint: u64,
}

/// The length of a file that holds them.
pub fn file_bytes(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| segment.pages.len() as u64).sum()
}

impl Executable {
    pub fn find() -> Self {
        let (bias, headers) = program_headers();
        let of_type = |wanted| headers.iter().filter(move |header| header.p_type == wanted);
        let address = |offset: u64| bias.wrapping_add(offset as usize);
        let page_of = |address: usize| address - address % page_size();
        // The loader rounds both ends of what it protects down.
        let relro = of_type(PT_GNU_RELRO).next().map_or(0..0, |relro| {
            page_of(address(relro.p_vaddr))..page_of(address(relro.p_vaddr + relro.p_memsz))
        });
        let mut segments: Vec<Segment> = Vec::new();
        for load in of_type(PT_LOAD).filter(|load| load.p_flags & (PF_W | PF_X) == PF_W) {
            let [bss, end] = [load.p_filesz, load.p_memsz]
                .map(|len| address(load.p_vaddr + len).next_multiple_of(page_size()));
            let start = page_of(address(load.p_vaddr));
            let round_relro = [start..end.min(relro.start), start.max(relro.end)..end];
            for pages in round_relro.into_iter().filter(|pages| !pages.is_empty()) {
                match segments.last_mut().filter(|last| pages.start <= last.pages.end) {
                    Some(last) => (last.pages.end, last.bss) = (pages.end, bss),
                    None => segments.push(Segment { pages, bss, offset: file_bytes(&segments) }),
                }
            }
        }

        let mut hasher = DefaultHasher::new();
        for load in of_type(PT_LOAD) {
            (load.p_vaddr, load.p_filesz, load.p_memsz).hash(&mut hasher);
        }
        // The notes hold the linker's digest of the whole program.
        for note in of_type(PT_NOTE) {
            let loads_it = |load: &Elf64_Phdr| {
                load.p_vaddr <= note.p_vaddr && note.p_vaddr + note.p_memsz <= load.p_vaddr + load.p_filesz
            };
            if of_type(PT_LOAD).any(loads_it) {
                let start = std::ptr::with_exposed_provenance(address(note.p_vaddr));
                // SAFETY: the note is mapped, and never changes.
                hasher.write(unsafe { std::slice::from_raw_parts(start, note.p_memsz as usize) });
            }
        }
        Self { segments, fingerprint: hasher.finish() }
    }
}

/// The executable's, and what is added to their addresses.
fn program_headers() -> (usize, &'static [Elf64_Phdr]) {
    unsafe extern "C" fn take_first(object: *mut dl_phdr_info, _: usize, answer: *mut c_void) -> c_int {
        // SAFETY: the loader describes the executable first, whose headers stay mapped, and `answer` is ours.
        unsafe {
            let dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
            *answer.cast() = (dlpi_addr as usize, std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()));
        }
        1
    }
    let mut answer = (0_usize, &[] as &[Elf64_Phdr]);
    // SAFETY: the callback takes a pointer of that type.
    unsafe { libc::dl_iterate_phdr(Some(take_first), (&raw mut answer).cast()) };
    answer
}
