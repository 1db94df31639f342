//! What a call points to, beside the program's buffers.

use std::ptr::from_ref;
use std::sync::Arc;

use unisono::raw::{Data, Datatype, Integers, Operator, Shape};
use unisono::{Error, Layout, Result, Scalar};

use crate::operations::UserOperation;

/// Up to this many bytes, packing first costs less than the pipeline does.
const SHORT: usize = 4096;

/// Nothing in it moves. What it hands out is for a call that it outlives.
#[derive(Default)]
pub struct Holdings(Option<Box<Held>>);

#[derive(Default)]
struct Held {
    layouts: Vec<Arc<Layout>>,
    lists: Vec<Vec<usize>>,
    operation: Option<UserOperation>,
    rooms: Vec<Room>,
    result: Option<Diversion>,
}

/// Only its capacity is used. It is aligned for any scalar.
type Room = Vec<u128>;

/// A result that is copied to the program's buffer when the call has ended.
struct Diversion {
    from: *const u8,
    into: Data<'static>,
    /// For pairs, which travel with padding: the bytes that are theirs.
    pair: Option<Arc<Layout>>,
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

    /// Puts packed memory of its own in the place of an even buffer on the host, and returns that buffer.
    fn replace(&mut self, data: &mut Data<'static>) -> Result<Data<'static>> {
        let (len, mut room) = (packed_len(data), Room::new());
        room.try_reserve_exact(len.div_ceil(size_of::<u128>()))
            .map_err(|cause| Error::system("make room for the result", cause))?;
        let datatype = data.datatype.scalar().map_or(Datatype::Bytes(data.datatype.size()), Datatype::Scalar);
        let packed = Data::new(room.as_mut_ptr().cast(), datatype, len / datatype.size().max(1));
        self.held().rooms.push(room);
        Ok(std::mem::replace(data, packed))
    }

    /// Has the result go to such memory until [`Holdings::deliver`]. `pair` is as in [`Diversion`].
    pub fn divert(&mut self, destination: &mut Data<'static>, pair: Option<Arc<Layout>>) -> Result<()> {
        let into = self.replace(destination)?;
        self.held().result = Some(Diversion { from: destination.base, into, pair });
        Ok(())
    }

    /// Has a blocking call work on a packed copy of a short buffer with gaps, which the hot path can take.
    ///
    /// # Safety
    /// The buffer is valid, and the call only moves bytes.
    pub unsafe fn pack_if_short(
        &mut self,
        data: &mut Data<'static>,
        is_read: bool,
        is_written: bool,
    ) -> Result<()> {
        let (original, len) = (*data, packed_len(data));
        let is_even = matches!(data.shape, Shape::Count(_));
        // The engine reports a buffer that is missing.
        if data.datatype.is_contiguous()
            || data.is_on_device()
            || !is_even
            || len > SHORT
            || data.base.is_null()
        {
            return Ok(());
        }
        if is_written { self.divert(data, None) } else { self.replace(data).map(drop) }?;
        *data = Data::new(data.base, Datatype::Scalar(Scalar::U8), len);
        // SAFETY: the caller's promise, and the copy has that length.
        if is_read { unsafe { original.datatype.pack(original.base, 0, data.base, len) } } else { Ok(()) }
    }

    /// # Safety
    /// The call has just succeeded, so its buffers are valid.
    #[inline(always)]
    pub unsafe fn deliver(&self) {
        if let Some(result) = self.0.as_ref().and_then(|held| held.result.as_ref()) {
            // SAFETY: the caller's promise.
            unsafe { result.deliver() };
        }
    }
}

impl Diversion {
    /// # Safety
    /// As for [`Holdings::deliver`].
    unsafe fn deliver(&self) {
        let Self { from, into, pair } = self;
        // SAFETY: the caller's promise. Pairs lie in the copy as they do in the buffer.
        unsafe {
            match pair {
                Some(pair) => {
                    Datatype::Layout(pair).for_each_run(0, into.shape.extent() * pair.size(), |at, len| {
                        into.base.offset(at).copy_from_nonoverlapping(from.offset(at), len);
                    })
                }
                None => {
                    into.datatype.unpack(into.base, 0, *from, packed_len(into)).expect("it is not opaque")
                }
            }
        }
    }
}

fn packed_len(data: &Data<'_>) -> usize {
    data.shape.extent().saturating_mul(data.datatype.size())
}
