//! What a call points to, beside the program's buffers.

use std::ptr::from_ref;
use std::sync::Arc;

use unisono::raw::{Data, Datatype, Integers, Operator};
use unisono::{Error, Layout, Result};

use crate::operations::UserOperation;

/// Nothing in it moves. What it hands out is for a call that it outlives.
#[derive(Default)]
pub struct Holdings(Option<Box<Held>>);

#[derive(Default)]
struct Held {
    layouts: Vec<Arc<Layout>>,
    lists: Vec<Vec<usize>>,
    operation: Option<UserOperation>,
    result: Option<Diversion>,
}

/// A result that is copied to the program's buffer when the call has ended.
struct Diversion {
    /// Only its capacity is used. It is aligned for any scalar.
    room: Vec<u128>,
    target: *mut [u8],
}

impl Holdings {
    fn held(&mut self) -> &mut Held {
        self.0.get_or_insert_default()
    }

    pub fn list(&mut self, list: Vec<usize>) -> Integers<'static> {
        // SAFETY: its items do not move, and the holdings outlive the call.
        let numbers = Integers::Usize(unsafe { &*from_ref(list.as_slice()) });
        self.held().lists.push(list);
        numbers
    }

    pub fn layout(&mut self, layout: Arc<Layout>) -> Datatype<'static> {
        // SAFETY: as above.
        let datatype = Datatype::Layout(unsafe { &*Arc::as_ptr(&layout) });
        self.held().layouts.push(layout);
        datatype
    }

    pub fn operation(&mut self, operation: UserOperation) -> Operator<'static> {
        // SAFETY: the box keeps it in place, and the holdings outlive the call.
        Operator::User(unsafe { &*from_ref(self.held().operation.insert(operation)) })
    }

    /// Puts memory of its own in the place of a contiguous destination on the host, until [`Holdings::deliver`].
    pub fn divert(&mut self, destination: &mut Data<'_>) -> Result<()> {
        let len = destination.shape.extent().saturating_mul(destination.datatype.size());
        let mut room = Vec::<u128>::new();
        room.try_reserve_exact(len.div_ceil(size_of::<u128>()))
            .map_err(|cause| Error::system("make room for the result", cause))?;
        let target = std::ptr::slice_from_raw_parts_mut(destination.base, len);
        destination.base = room.as_mut_ptr().cast();
        self.held().result = Some(Diversion { room, target });
        Ok(())
    }

    /// # Safety
    /// The call has just succeeded, so its buffers are valid.
    #[inline(always)]
    pub unsafe fn deliver(&self) {
        if let Some(Diversion { room, target }) = self.0.as_ref().and_then(|held| held.result.as_ref()) {
            // SAFETY: the caller's promise.
            unsafe { target.cast::<u8>().copy_from_nonoverlapping(room.as_ptr().cast(), target.len()) };
        }
    }
}
