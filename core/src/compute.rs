use crate::{Op, Scalar};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum MemoryKind {
    /// Memory that the CPU reads and writes.
    #[default]
    Host,
    /// The memory of an NVIDIA GPU.
    Cuda,
    /// The memory of an AMD GPU.
    Rocm,
}

/// One pass over several inputs: `output[i] = (inputs[0][i] op inputs[1][i]) op ...`, from the left.
#[derive(Clone, Copy, Debug)]
pub struct Reduction<'a> {
    /// The type of inputs and output.
    pub scalar: Scalar,
    /// An operation that [applies to](Op::applies_to) the type.
    pub op: Op,
    /// One or more arrays, at any alignment. A lone input is copied.
    pub inputs: &'a [*const u8],
    /// May be exactly one of the inputs, but overlaps none in part.
    pub output: *mut u8,
    /// Elements in each array.
    pub count: usize,
    /// What [`Op::Avg`] divides by: the number of ranks if this completes a result, else 1.
    pub divisor: u32,
}

/// Copies and reduces one kind of memory. Work may end after the call that starts it.
pub trait Compute {
    /// Starts to copy `len` bytes.
    ///
    /// # Safety
    /// The ranges do not overlap, and stay valid until [`Compute::is_busy`] is false.
    unsafe fn copy(&mut self, from: *const u8, into: *mut u8, len: usize);

    /// [`Compute::copy`] of bytes that would leave the cache before they are read, and so need not enter it.
    ///
    /// # Safety
    /// As for that.
    unsafe fn stream(&mut self, from: *const u8, into: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.copy(from, into, len) }
    }

    /// Starts a reduction.
    ///
    /// # Safety
    /// The arrays are as [`Reduction`] describes, and stay valid until [`Compute::is_busy`] is false.
    unsafe fn reduce(&mut self, reduction: Reduction<'_>);

    /// Whether any work that was started has yet to end.
    fn is_busy(&mut self) -> bool;
}
