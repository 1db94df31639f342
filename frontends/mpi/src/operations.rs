//! A user's operation. MPI applies it, since only MPI knows the language that it is written in.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;

use unisono::raw::{Datatype, UserOp};
use unisono::{Error, ErrorKind, Result};

use crate::abi::Handle;
use crate::datatypes::Description;
use crate::leases::{Lease, Object};
use crate::mpi::{self, ask, check};

/// Elements with gaps are unpacked as many at a time as fit in about this.
const UNPACKED_BYTES: usize = 128 << 10;
const ALIGNMENT: usize = 64;

pub struct UserOperation {
    op: Handle,
    datatype: Handle,
    description: Arc<Description>,
    commutes: bool,
    _leases: (Lease, Option<Lease>),
}

impl UserOperation {
    /// # Safety
    /// Both handles are live, and that is the datatype's description.
    pub unsafe fn new(op: Handle, datatype: Handle, description: Arc<Description>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let commutes =
            ask("ask about the operation", |answer| unsafe { mpi::Op_commutative(op, answer) })? != 0;
        let of_datatype = description.is_derived.then(|| Lease::new(Object::Datatype, datatype));
        Ok(Self {
            op,
            datatype,
            description,
            commutes,
            _leases: (Lease::new(Object::Operation, op), of_datatype),
        })
    }

    /// # Safety
    /// Both are buffers of so many elements, as the program would pass them.
    unsafe fn apply(&self, left: *const u8, right: *mut u8, count: usize) -> Result<()> {
        // SAFETY: the caller's promise. A fragment has far fewer than 2³¹ elements.
        let code = unsafe { mpi::Reduce_local(left, right, count as c_int, self.datatype, self.op) };
        check(code, "apply the operation").map_err(|error| Error::new(ErrorKind::Callback, error))
    }

    /// [`UserOp::combine`] through two buffers that have the type's gaps.
    ///
    /// # Safety
    /// As for that.
    unsafe fn combine_unpacked(&self, inputs: [*const u8; 2], out: *mut u8, count: usize) -> Result<()> {
        let Description { layout, lower, .. } = &*self.description;
        let (datatype, size, extent) = (Datatype::Layout(layout), layout.size(), layout.extent());
        let batch = (UNPACKED_BYTES / extent.unsigned_abs().max(1)).clamp(1, count);
        // Elements that lie on each other cannot be unpacked together.
        let batch = if extent.unsigned_abs() < size { 1 } else { batch };
        let too_large =
            || Error::system("unpack the operands", "the datatype spans more memory than there is");
        // The operation may assign whole structures, with their padding.
        let (span, upper) = (layout.span(0, batch).ok_or_else(too_large)?, lower + extent * batch as isize);
        let start = span.start.min(*lower).min(upper) & !(ALIGNMENT as isize - 1);
        let bytes = span.end.max(*lower).max(upper).abs_diff(start).next_multiple_of(ALIGNMENT);
        let mut memory = Vec::<MaybeUninit<u8>>::new();
        memory
            .try_reserve_exact(bytes.saturating_mul(2).saturating_add(ALIGNMENT))
            .map_err(|_| too_large())?;
        let first = memory.as_mut_ptr().cast::<u8>();
        let bases = [0, bytes]
            .map(|at| first.wrapping_add(first.align_offset(ALIGNMENT) + at).wrapping_offset(-start));
        for done in (0..count).step_by(batch) {
            let (elements, skipped) = (batch.min(count - done), done * size);
            // SAFETY: the caller's promise, and each buffer spans a batch.
            unsafe {
                for (base, input) in bases.into_iter().zip(inputs) {
                    datatype.unpack(base, 0, input.add(skipped), elements * size)?;
                }
                self.apply(bases[0], bases[1], elements)?;
                datatype.pack(bases[1], 0, out.add(skipped), elements * size)?;
            }
        }
        Ok(())
    }
}

impl UserOp for UserOperation {
    fn is_commutative(&self) -> bool {
        self.commutes
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) -> Result<()> {
        // SAFETY: the caller's promise. Packed elements of a dense type are a buffer of it.
        unsafe {
            match self.description.dense() {
                _ if count == 0 => Ok(()),
                Some(run) => {
                    right.copy_to_nonoverlapping(out, count * run.len);
                    self.apply(left.wrapping_offset(-run.offset), out.wrapping_offset(-run.offset), count)
                }
                None => self.combine_unpacked([left, right], out, count),
            }
        }
    }
}
