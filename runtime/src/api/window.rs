//! Memory that the members of a team read, write and update without its owner's help.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use unisono_core::{Element, Error, MemoryKind, Result};
use unisono_net::Update;

use super::{Destination, Single, Source, Team, Threading, View};
use crate::SymmetricHeap;
use crate::event::Event;
use crate::onesided::{Completion, Courier, Exposure, Parts, Target};

/// An array on each member of a team, zero at first, that all members reach. Any threads of a
/// [`Multi`](super::Multi) context may use it at once. The owner need make no call for others to be served.
///
/// It has memory of its own, or is a block of a [`SymmetricHeap`].
///
/// # Order
///
/// - [`get`](Window::get) and the atomics have taken effect when they return.
/// - A [`put`](Window::put) may still be on its way when it returns, and two may arrive in either order.
/// - After [`fence`](Window::fence), the puts that had returned take effect before any later operation on the
///   same member.
/// - After [`flush`](Window::flush), they have taken effect. So whoever hears of that, by a message or a
///   collective, sees them.
/// - Atomics on one word are atomic among themselves, from every member and over every transport. A put or get
///   that overlaps another write in time leaves or gives unspecified values.
///
/// ```
/// # let context = unisono::Context::new()?;
/// # let world = context.world();
/// let counters = world.window::<u64>(1)?;
/// let ticket = counters.fetch_add(0, 0, 1)?;
/// assert!(ticket < u64::from(world.size()));
/// counters.close()?;
/// # Ok::<(), unisono::Error>(())
/// ```
pub struct Window<T: Element, M: Threading = Single> {
    courier: Arc<Courier<M>>,
    exposure: Arc<Exposure>,
    /// Its heap, and its bytes of that. Without one it has all of the exposure.
    block: Option<(SymmetricHeap<M>, Range<usize>)>,
    /// Tells its events that it has been neither closed nor dropped.
    life: Arc<()>,
    is_closed: bool,
    items: PhantomData<T>,
}

impl<M: Threading> Team<M> {
    /// Makes a window with `len` elements on this member. All members call it, each with any length.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T, M>> {
        let exposure = Parts::host(self, len.saturating_mul(size_of::<T>()), align_of::<T>())
            .and_then(|parts| Exposure::open(self, parts))
            .map_err(|error| error.within(format_args!("a window on {}", self.state())))?;
        Ok(Window::new(Arc::new(self.courier()), exposure, None))
    }
}

impl<T: Element, M: Threading> Window<T, M> {
    pub(crate) fn new(
        courier: Arc<Courier<M>>,
        exposure: Arc<Exposure>,
        block: Option<(SymmetricHeap<M>, Range<usize>)>,
    ) -> Self {
        Self { courier, exposure, block, life: Arc::default(), is_closed: false, items: PhantomData }
    }

    /// The number of elements on that member, if there is one.
    pub fn len(&self, rank: u32) -> Option<usize> {
        let whole = self.exposure.len_of(self.courier.member(rank)?)?;
        Some(self.block.as_ref().map_or(whole, |(_, bytes)| bytes.len()) / size_of::<T>())
    }

    /// The address of this member's first element, which lies on a GPU if its heap does.
    pub fn as_ptr(&self) -> *mut T {
        self.exposure.own().cast::<u8>().wrapping_add(self.start()).cast()
    }

    /// Those elements of this member's, for a collective to read. No member may write them meanwhile, or the result
    /// is unspecified.
    pub fn source(&self, elements: Range<usize>) -> Result<Source<'_, T>> {
        self.view(elements)
    }

    /// The same for a collective to write.
    pub fn destination(&mut self, elements: Range<usize>) -> Result<Destination<'_, T>> {
        self.view(elements)
    }

    /// Writes to a member's part, from element `index` on. It returns when `data` may be reused.
    pub fn put(&self, rank: u32, index: usize, data: &[T]) -> Result<()> {
        let target = self.target("put", rank, index, data.len())?;
        // SAFETY: the data is borrowed until the completion.
        unsafe {
            self.courier.put(
                &target,
                slice_from_raw_parts(data.as_ptr().cast(), size_of_val(data)),
                Completion::Now,
            )
        }
    }

    /// Reads from a member's part, this rank's own too, from element `index` on.
    pub fn get(&self, rank: u32, index: usize, into: &mut [T]) -> Result<()> {
        let target = self.target("get", rank, index, into.len())?;
        let bytes = slice_from_raw_parts_mut(into.as_mut_ptr().cast(), size_of_val(into));
        fence(Ordering::SeqCst);
        // SAFETY: as in `put`, and any bits are an element.
        unsafe { self.courier.get(&target, bytes, Completion::Now) }
    }

    /// Orders the puts so far before later operations on the same member. It may have to wait for them.
    pub fn fence(&self) -> Result<()> {
        self.courier.fence()
    }

    /// Waits until the puts so far have taken effect on all members.
    pub fn flush(&self) -> Result<()> {
        self.courier.quiet()
    }

    /// Waits until the puts so far have taken effect on that member.
    pub fn flush_to(&self, rank: u32) -> Result<()> {
        self.courier.quiet_to(rank)
    }

    /// Flushes, waits until all members have too, and frees the memory. All call it, as they do a collective
    /// of the team. The part of a window that is only dropped stays until the job ends, since others may be using it.
    pub fn close(mut self) -> Result<()> {
        let flushed = self.flush();
        match &self.block {
            Some((heap, _)) => heap.free_block(self.as_ptr().cast())?,
            None => self.exposure.close(self.courier.team())?,
        }
        self.is_closed = true;
        flushed
    }

    fn start(&self) -> usize {
        self.block.as_ref().map_or(0, |(_, bytes)| bytes.start)
    }

    fn view<Access>(&self, elements: Range<usize>) -> Result<View<'_, T, Access>> {
        self.target("a collective", self.courier.team().rank(), elements.start, elements.len())?;
        Ok(View::in_memory(
            self.as_ptr().wrapping_add(elements.start),
            elements.len(),
            self.exposure.memory(),
        ))
    }

    fn target(&self, what: &str, rank: u32, index: usize, count: usize) -> Result<Target<'_>> {
        let team = self.courier.team();
        let place = || format!("{what} on a window of {}", team.state());
        let member = team.member(rank).map_err(|error| error.within(place()))?;
        let len = self.len(rank).unwrap_or(0);
        let is_inside = index.checked_add(count).is_some_and(|end| end <= len);
        // SAFETY: the elements lie within the member's part.
        let target = || unsafe {
            self.exposure.target(member, self.start() + index * size_of::<T>(), count * size_of::<T>())
        };
        is_inside.then(target).flatten().ok_or_else(|| {
            Error::invalid(format_args!(
                "{count} elements from element {index} on do not lie within the {len} of rank {rank}"
            ))
            .within(place())
        })
    }
}

impl<M: Threading> Window<u64, M> {
    /// Adds to an element, wrapping, and returns its old value. Adding zero reads it atomically.
    pub fn fetch_add(&self, rank: u32, index: usize, addend: u64) -> Result<u64> {
        self.update(rank, index, Update::Add(addend))
    }

    /// Stores `new` if the element is `expected`. Either way it returns the old value.
    pub fn compare_swap(&self, rank: u32, index: usize, expected: u64, new: u64) -> Result<u64> {
        self.update(rank, index, Update::CompareSwap(expected, new))
    }

    /// Stores `new`, and returns the old value.
    pub fn swap(&self, rank: u32, index: usize, new: u64) -> Result<u64> {
        self.update(rank, index, Update::Swap(new))
    }

    /// Keeps only the bits of `mask`, and returns the old value.
    pub fn fetch_and(&self, rank: u32, index: usize, mask: u64) -> Result<u64> {
        self.update(rank, index, Update::And(mask))
    }

    /// Sets the bits of `mask`, and returns the old value.
    pub fn fetch_or(&self, rank: u32, index: usize, mask: u64) -> Result<u64> {
        self.update(rank, index, Update::Or(mask))
    }

    /// Flips the bits of `mask`, and returns the old value.
    pub fn fetch_xor(&self, rank: u32, index: usize, mask: u64) -> Result<u64> {
        self.update(rank, index, Update::Xor(mask))
    }

    /// This member's elements, for any thread to poll without a call on the context. `None` if they lie on a GPU.
    pub fn own(&self) -> Option<&[AtomicU64]> {
        let len =
            self.len(self.courier.team().rank()).filter(|_| self.exposure.memory() == MemoryKind::Host)?;
        // SAFETY: they are aligned, last as long as their window, and are shared only as atomics are.
        Some(unsafe { &*slice_from_raw_parts(self.as_ptr().cast(), len) })
    }

    /// The event of an element of this member's being at least the threshold, as peers
    /// [add](Window::fetch_add) to it. It fails if the window ends first.
    ///
    /// Nothing announces a peer's update, so the element is polled, and must not fall again meanwhile.
    pub fn reaches(&self, index: usize, threshold: u64) -> Result<Event> {
        self.target("watch", self.courier.team().rank(), index, 1)?;
        self.own().ok_or_else(|| {
            Error::unsupported("an element on a GPU cannot be watched; keep it in host memory")
        })?;
        let (exposure, life) = (Arc::clone(&self.exposure), Arc::downgrade(&self.life));
        let index = self.start() / size_of::<u64>() + index;
        Ok(Event::probing(move || {
            let has_ended = life.strong_count() == 0;
            // SAFETY: the element was checked, a part starts on a page, and this keeps the part.
            let word = unsafe { AtomicU64::from_ptr(exposure.own().cast::<u64>().add(index)) };
            match word.load(Ordering::Acquire) {
                value if value >= threshold => Some(Ok(())),
                value => has_ended.then(|| {
                    Err(Error::invalid(format_args!(
                        "the window ended with element {index} at {value}, below the threshold of {threshold}"
                    )))
                }),
            }
        }))
    }

    fn update(&self, rank: u32, index: usize, update: Update) -> Result<u64> {
        let (word, mut old) = (self.target("atomic", rank, index, 1)?, 0_u64);
        // SAFETY: `old` outlives the completion.
        unsafe { self.courier.update(&word, update, (&raw mut old).cast(), Completion::Now) }.map(|()| old)
    }
}

impl<T: Element, M: Threading> Drop for Window<T, M> {
    fn drop(&mut self) {
        if !self.is_closed && self.block.is_none() {
            std::mem::forget(Arc::clone(&self.exposure));
        }
    }
}
