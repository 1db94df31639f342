//! [`Compute`] for host memory.

use std::{fmt, ptr};

use unisono_core::{Compute, Reduction};

use crate::{Isa, stream::stream, table::Table};

/// Copies and reduces host memory, before the call returns.
///
/// A result has the same bits whatever the [`Isa`] and the element's position, and `a op b` has the
/// same bits as `b op a`. To that end:
///
/// - every NaN result is the positive quiet NaN without a payload;
/// - min and max hold -0.0 to be less than 0.0;
/// - minloc and maxloc give the value that min and max give. For the index, a NaN beats any number,
///   two NaNs tie, and so do -0.0 and 0.0;
/// - padding bytes are zero.
///
/// A lone input is copied byte for byte instead, unless it is averaged with a divisor other than 1.
#[derive(Clone, Copy)]
pub struct HostCompute {
    table: &'static Table,
}

impl HostCompute {
    /// Uses the best instruction set of this CPU.
    pub fn new() -> Self {
        Self { table: Table::of(Isa::best()) }
    }

    /// Uses the given instruction set, if this CPU has it.
    pub fn with_isa(isa: Isa) -> Option<Self> {
        isa.is_available().then(|| Self { table: Table::of(isa) })
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.table.isa
    }
}

impl Default for HostCompute {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for HostCompute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostCompute").field(&self.isa()).finish()
    }
}

impl Compute for HostCompute {
    #[inline]
    unsafe fn copy(&mut self, from: *const u8, into: *mut u8, len: usize) {
        // SAFETY: the caller passes valid ranges that do not overlap.
        unsafe { ptr::copy_nonoverlapping(from, into, len) }
    }

    unsafe fn stream(&mut self, from: *const u8, into: *mut u8, len: usize) {
        // SAFETY: as for `copy`.
        unsafe { stream(from, into, len) }
    }

    #[inline]
    unsafe fn reduce(&mut self, reduction: Reduction<'_>) {
        let Reduction { scalar, op, inputs, output, count, divisor } = reduction;
        debug_assert!(!inputs.is_empty(), "a reduction needs an input");
        // SAFETY: the constructors saw that the CPU has this table's instructions, and the caller
        // vouches for the arrays.
        unsafe { self.table.kernel(scalar, op)(inputs, output, count, divisor) }
    }

    #[inline]
    fn is_busy(&mut self) -> bool {
        false
    }
}
