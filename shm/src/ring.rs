//! A queue of cache lines from one rank to another. A line holds both its flag and its contents, so
//! a short message costs one transfer between cores.

use crate::sync::{AtomicU32, AtomicU64, Ordering, UnsafeCell};

/// One line of a ring. All zeros is an empty slot.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Slot<T> {
    contents: UnsafeCell<T>,
    /// The low bits of the number of the message in it, counting from 1.
    stamp: AtomicU32,
}

/// The memory of one ring.
pub struct Ring<T> {
    slots: *const Slot<T>,
    mask: u64,
    /// How many messages the consumer has finished with.
    released: *const AtomicU64,
}

impl<T> Ring<T> {
    /// # Safety
    /// `capacity` is a power of two. The slots and the counter start out zeroed, outlive the ring, and
    /// are used by one [`Producer`] and one [`Consumer`] only.
    pub unsafe fn new(slots: *const Slot<T>, capacity: usize, released: *const AtomicU64) -> Self {
        Self { slots, mask: capacity as u64 - 1, released }
    }

    #[inline(always)]
    fn slot(&self, number: u64) -> &Slot<T> {
        // SAFETY: the mask keeps the index below the capacity, and the slots outlive the ring.
        unsafe { &*self.slots.add((number & self.mask) as usize) }
    }

    #[inline(always)]
    fn released(&self) -> &AtomicU64 {
        // SAFETY: the counter outlives the ring.
        unsafe { &*self.released }
    }
}

/// The sending end.
pub struct Producer<T> {
    ring: Ring<T>,
    sent: u64,
    /// The consumer's counter when last read. Reading it costs a transfer, so that is done rarely.
    known_released: u64,
}

impl<T> Producer<T> {
    pub fn new(ring: Ring<T>) -> Self {
        Self { ring, sent: 0, known_released: 0 }
    }

    /// Whether the first `count` messages have been released. If so, the consumer's reads of them, and
    /// of whatever they point to, happened before this call.
    #[inline(always)]
    pub fn has_released(&mut self, count: u64) -> bool {
        if self.known_released < count {
            self.known_released = self.ring.released().load(Ordering::Acquire);
        }
        self.known_released >= count
    }

    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.has_released(self.sent.saturating_sub(self.ring.mask))
    }

    /// The line that the next message will go in.
    #[inline(always)]
    pub fn next_line(&self) -> *const u8 {
        std::ptr::from_ref(self.ring.slot(self.sent)).cast()
    }

    pub fn is_drained(&mut self) -> bool {
        self.has_released(self.sent)
    }

    /// Publishes a message, and all that was written before it. Returns how many have now been sent.
    ///
    /// # Safety
    /// [`Producer::has_room`] has returned true since the last push.
    #[inline(always)]
    pub unsafe fn push(&mut self, write: impl FnOnce(*mut T)) -> u64 {
        let slot = self.ring.slot(self.sent);
        slot.contents.with_mut(write);
        slot.stamp.store((self.sent + 1) as u32, Ordering::Release);
        self.sent += 1;
        self.sent
    }
}

/// The receiving end.
pub struct Consumer<T> {
    ring: Ring<T>,
    received: u64,
    released: u64,
}

impl<T> Consumer<T> {
    pub fn new(ring: Ring<T>) -> Self {
        Self { ring, received: 0, released: 0 }
    }

    /// Reads the next message, if it has come, and leaves it next.
    #[inline(always)]
    pub fn peek<R>(&self, read: impl FnOnce(*const T) -> R) -> Option<R> {
        let slot = self.ring.slot(self.received);
        (slot.stamp.load(Ordering::Acquire) == (self.received + 1) as u32).then(|| slot.contents.with(read))
    }

    /// Moves past the message that was peeked at. It stays as it is until it is released.
    #[inline(always)]
    pub fn accept(&mut self) {
        self.received += 1;
    }

    /// Reads and accepts the next message, if it has come.
    #[inline(always)]
    pub fn pop<R>(&mut self, read: impl FnOnce(*const T) -> R) -> Option<R> {
        self.peek(read).inspect(|_| self.accept())
    }

    /// Lets the producer reuse the oldest message that was popped and is still held.
    #[inline(always)]
    pub fn release(&mut self) {
        debug_assert!(self.released < self.received);
        self.released += 1;
        self.ring.released().store(self.released, Ordering::Release);
    }
}
