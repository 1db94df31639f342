//! Memory that tests map, change and unmap by address. No reference ever points into it.

use std::ffi::c_int;
use std::ops::Range;

pub const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
/// Far from where the kernel and the allocator put things, so that it stays free while it is unmapped.
const BASE: u64 = 0x20_0000_0000;

/// The addresses of these pages of the tests' own area.
pub fn pages(numbers: Range<u64>) -> Range<u64> {
    let page = unisono_memory::page_size() as u64;
    BASE + numbers.start * page..BASE + numbers.end * page
}

pub fn len(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

pub fn try_map(range: &Range<u64>, flags: c_int, file: c_int) -> bool {
    // SAFETY: the area is the tests' own.
    let at = unsafe {
        libc::mmap(range.start as _, len(range), libc::PROT_READ | libc::PROT_WRITE, flags, file, 0)
    };
    at as u64 == range.start
}

/// Puts fresh pages in place of whatever is there.
pub fn map(range: Range<u64>) -> Range<u64> {
    assert!(try_map(&range, PRIVATE | libc::MAP_FIXED, -1));
    range
}

pub fn unmap(range: &Range<u64>) {
    // SAFETY: the area is the tests' own.
    assert_eq!(unsafe { libc::munmap(range.start as _, len(range)) }, 0);
}

pub fn advise(range: &Range<u64>, advice: c_int) {
    // SAFETY: the area is the tests' own.
    assert_eq!(unsafe { libc::madvise(range.start as _, len(range), advice) }, 0);
}

pub fn write(address: u64, value: u64) {
    // SAFETY: tests pass aligned addresses of memory that they have mapped.
    unsafe { (address as *mut u64).write_volatile(value) }
}
