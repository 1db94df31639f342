//! The caller's own operations and opaque types, made safe.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use bytemuck::Pod;
use unisono_core::{Datatype, Error, ErrorKind, Op, Opaque, Operator, Result, UserOp};

use super::{Destination, Source};

/// How a reduction combines a source of `S` into a destination of `D`: an [`Op`] or a `&`[`Custom`].
pub trait Operation<'a, S, D>: sealed::IntoOperator<'a> {}

impl<S, D> Operation<'_, S, D> for Op {}
impl<'a, T: Pod, F: Fn(T, T) -> T + Sync> Operation<'a, T, T> for &'a Custom<T, F> {}

pub(super) mod sealed {
    pub trait IntoOperator<'a> {
        fn into_operator(self) -> unisono_core::Operator<'a>;
    }
}

impl<'a> sealed::IntoOperator<'a> for Op {
    #[inline(always)]
    fn into_operator(self) -> Operator<'a> {
        self.into()
    }
}

impl<'a, T: Pod, F: Fn(T, T) -> T + Sync> sealed::IntoOperator<'a> for &'a Custom<T, F> {
    fn into_operator(self) -> Operator<'a> {
        Operator::User(self)
    }
}

/// An associative operation of the caller's. It must not call into Unisono. If it panics, the call fails.
///
/// ```
/// # use unisono::{Context, Custom};
/// # let world = Context::new()?.world();
/// let last_nonzero = Custom::ordered(|lower: u32, higher: u32| if higher != 0 { higher } else { lower });
/// let mut latest = [0];
/// world.allreduce(&[world.rank() + 1], &mut latest, &last_nonzero)?;
/// assert_eq!(latest, [world.size()]);
/// # Ok::<(), unisono::Error>(())
/// ```
pub struct Custom<T, F> {
    combine: F,
    is_commutative: bool,
    items: PhantomData<fn(T) -> T>,
}

impl<T: Pod, F: Fn(T, T) -> T + Sync> Custom<T, F> {
    /// An operation whose operands may change places.
    pub fn commutative(combine: F) -> Self {
        Self { combine, is_commutative: true, items: PhantomData }
    }

    /// An operation whose left operand always comes from the lower ranks.
    pub fn ordered(combine: F) -> Self {
        Self { combine, is_commutative: false, items: PhantomData }
    }
}

impl<T: Pod, F: Fn(T, T) -> T + Sync> UserOp for Custom<T, F> {
    fn is_commutative(&self) -> bool {
        self.is_commutative
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) -> Result<()> {
        let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
        // SAFETY: each pointer is valid for `count` items, and any bytes are a `T`.
        let each = |at| unsafe {
            out.add(at).write_unaligned((self.combine)(
                left.add(at).read_unaligned(),
                right.add(at).read_unaligned(),
            ))
        };
        contain("operation", || (0..count).for_each(each))
    }
}

/// A value that is known only by its size and how to pack it: a stream of bytes, read and written in
/// pieces, in any order. It must not call into Unisono. If it panics, the call fails.
pub trait Packed: Send + Sync + 'static {
    /// What the stream consists of. Counts and [`Custom`] operations go by it.
    type Item: Pod;

    /// Items in the stream.
    fn count(&self) -> usize;

    /// Fills `bytes` from the stream, starting `offset` bytes into it.
    fn pack(&self, offset: usize, bytes: &mut [u8]);

    /// Sets the stream from `offset` bytes on.
    fn unpack(&mut self, offset: usize, bytes: &[u8]);
}

impl<'a, T: Pod> Source<'a, T> {
    /// A source that packs itself.
    pub fn packed<P: Packed<Item = T>>(value: &'a P) -> Self {
        Self::new(std::ptr::from_ref(value).cast_mut().cast(), Adapter::<P>::DATATYPE, value.count())
    }
}

impl<'a, T: Pod> Destination<'a, T> {
    /// A destination that unpacks itself.
    pub fn packed<P: Packed<Item = T>>(value: &'a mut P) -> Self {
        let count = value.count();
        Self::new(std::ptr::from_mut(value).cast(), Adapter::<P>::DATATYPE, count)
    }
}

struct Adapter<P>(PhantomData<P>);

impl<P: Packed> Adapter<P> {
    const DATATYPE: Datatype<'static> = Datatype::Opaque(&Self(PhantomData));
}

impl<P: Packed> Opaque for Adapter<P> {
    fn size(&self) -> usize {
        size_of::<P::Item>()
    }

    unsafe fn pack(&self, base: *const u8, offset: usize, into: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the base is the `P` that the view borrows, and the bytes are zeroed before they are lent.
        let (value, bytes) = unsafe {
            into.write_bytes(0, len);
            (&*base.cast::<P>(), slice::from_raw_parts_mut(into, len))
        };
        contain("datatype", || value.pack(offset, bytes))
    }

    unsafe fn unpack(&self, base: *mut u8, offset: usize, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: only a destination is unpacked, and its view borrows the `P` mutably.
        let (value, bytes) = unsafe { (&mut *base.cast::<P>(), slice::from_raw_parts(from, len)) };
        contain("datatype", || value.unpack(offset, bytes))
    }
}

/// The callback may be running for another thread's request, which a panic must not tear down.
fn contain(what: &str, callback: impl FnOnce()) -> Result<()> {
    catch_unwind(AssertUnwindSafe(callback))
        .map_err(|_| Error::new(ErrorKind::Callback, format_args!("the user's {what} panicked")))
}
