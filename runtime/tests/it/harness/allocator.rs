//! Counts what each thread allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocations: usize,
    pub peak_bytes: isize,
    /// What has not been freed.
    pub bytes: isize,
}

const NOTHING: Usage = Usage { allocations: 0, peak_bytes: 0, bytes: 0 };

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(NOTHING) });

/// What this thread allocates during `work`.
pub fn measure(work: impl FnOnce()) -> Usage {
    USAGE.set(NOTHING);
    work();
    USAGE.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        USAGE.with(|usage| {
            let Usage { allocations, peak_bytes, bytes } = usage.get();
            let bytes = bytes + layout.size() as isize;
            usage.set(Usage { allocations: allocations + 1, peak_bytes: peak_bytes.max(bytes), bytes });
        });
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USAGE.set(Usage { bytes: USAGE.get().bytes - layout.size() as isize, ..USAGE.get() });
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
