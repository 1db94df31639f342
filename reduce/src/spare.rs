//! Reusable scratch memory.

use crate::CACHE_LINE;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

/// Reusable memory, aligned to 64 bytes, that grows as needed.
#[derive(Default)]
pub struct Spare {
    lines: Vec<Line>,
}

impl Spare {
    /// Memory for `bytes` bytes, not initialised. It stays valid if `self` moves.
    ///
    /// A call that asks for no more than an earlier one returns the same memory, untouched. One that
    /// asks for more may free it, contents and all.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> *mut u8 {
        let lines = bytes.div_ceil(CACHE_LINE);
        if lines > self.lines.capacity() {
            self.grow(lines);
        }
        self.lines.as_mut_ptr().cast()
    }

    #[cold]
    fn grow(&mut self, lines: usize) {
        // Freeing first lowers the peak, and saves copying contents that nobody wants.
        self.lines = Vec::new();
        self.lines.reserve_exact(lines);
    }
}
