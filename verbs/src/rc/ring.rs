//! The ring into which a peer writes its short frames, without I/O.
//!
//! A device need not place the bytes of a write in order, so no flag could say that a slot is full.
//! Each frame carries a checksum instead, keyed by the connection, and has come when that is right.

use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering, fence};

use unisono_core::Head;

pub const SLOTS: u64 = 64;
pub const SLOT_BYTES: usize = 256;
/// The checksum, the label and the head.
pub const PREFIX_BYTES: usize = 8 * PREFIX_WORDS;
/// After the slots lies the count of those that the peer has emptied of ours.
pub const COUNT_OFFSET: usize = SLOTS as usize * SLOT_BYTES;
pub const BYTES: usize = COUNT_OFFSET + size_of::<Count>();
const PREFIX_WORDS: usize = 2 + size_of::<Head>() / 8;
/// Room for the zeros that pad the longest payload to a pair of words.
const WORDS: usize = SLOT_BYTES / 8 + 2;

/// A frame as it lies in a slot.
#[repr(C, align(64))]
pub struct Image(MaybeUninit<[u64; WORDS]>);

/// A count and its complement, so that a write that has half arrived is not believed.
pub type Count = [u64; 2];

/// One end's counts of the two rings between a pair.
pub struct Ring {
    /// Ours, which the peer writes.
    memory: *const u64,
    key: u64,
    sent: u64,
    /// How many of those the peer is known to have taken.
    cleared: u64,
    taken: u64,
    told: u64,
}

impl Image {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn words(&mut self) -> *mut u64 {
        self.0.as_mut_ptr().cast()
    }

    /// # Safety
    /// The prefix and the payload have been written.
    #[inline(always)]
    unsafe fn checksum(&mut self, key: u64, len: usize) -> u64 {
        let fold = |sum: u64, [one, other]: [u64; 2]| {
            let product = u128::from(one ^ sum) * u128::from(other ^ key);
            product as u64 ^ (product >> 64) as u64
        };
        // SAFETY: the caller's promise, and there is room for the padding.
        unsafe {
            let (prefix, payload) = (self.words().add(1).cast::<[u64; 2]>(), self.words().add(PREFIX_WORDS));
            payload.byte_add(len).cast::<[u64; 2]>().write_unaligned([0; 2]);
            let sum = (0..3).fold(key.rotate_left(32), |sum, pair| fold(sum, prefix.add(pair).read()));
            (0..len.div_ceil(16))
                .fold(sum, |sum, pair| fold(sum, payload.cast::<[u64; 2]>().add(pair).read()))
        }
    }
}

impl Ring {
    /// Both ends have the same random key.
    ///
    /// # Safety
    /// The memory is [`BYTES`] aligned zeros, and outlives the ring.
    pub unsafe fn new(memory: *const u8, key: u64) -> Self {
        Self { memory: memory.cast(), key, sent: 0, cleared: 0, taken: 0, told: 0 }
    }

    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.sent - self.cleared < SLOTS || self.read_count()
    }

    /// Makes the next frame, and returns the offset in the peer's ring to which it must be written.
    ///
    /// # Safety
    /// There is room, and the payload is readable and fits in a slot.
    #[inline(always)]
    pub unsafe fn compose(&mut self, image: &mut Image, head: &Head, payload: *const [u8]) -> usize {
        let (offset, len, words) = ((self.sent % SLOTS) as usize * SLOT_BYTES, payload.len(), image.words());
        (self.sent, self.told) = (self.sent + 1, self.taken);
        // SAFETY: the caller's promise.
        unsafe {
            words.add(1).write(len as u64 | u64::from((self.sent as u32) << 8) | self.taken << 32);
            words.add(2).cast::<Head>().write(*head);
            match len {
                8 => words.add(PREFIX_WORDS).write(payload.cast::<u64>().read_unaligned()),
                _ => words.add(PREFIX_WORDS).cast::<u8>().copy_from_nonoverlapping(payload.cast(), len),
            }
            words.write(image.checksum(self.key, len));
        }
        offset
    }

    /// The next frame, if all of it has come.
    #[inline(always)]
    pub fn take<'a>(&mut self, image: &'a mut Image) -> Option<(&'a Head, &'a [u8])> {
        let (slot, words) =
            (self.memory.wrapping_byte_add((self.taken % SLOTS) as usize * SLOT_BYTES), image.words());
        // SAFETY: the slot is ours, and the length is checked. A device may be writing it, so it is read once.
        unsafe {
            let label = slot.add(1).read_volatile();
            let len = usize::from(label as u8);
            if label as u32 >> 8 != ((self.taken + 1) as u32) << 8 >> 8 || len > SLOT_BYTES - PREFIX_BYTES {
                return None;
            }
            (0..PREFIX_WORDS + len.div_ceil(8))
                .for_each(|word| words.add(word).write(slot.add(word).read_volatile()));
            if words.add(1).read() != label || words.read() != image.checksum(self.key, len) {
                return None;
            }
            fence(Ordering::Acquire);
            self.taken += 1;
            let ahead = ((label >> 32) as u32).wrapping_sub(self.cleared as u32);
            self.clear(self.cleared + u64::from(ahead));
            let words = image.words();
            Some((&*words.add(2).cast(), std::slice::from_raw_parts(words.add(PREFIX_WORDS).cast(), len)))
        }
    }

    /// Whether no frame of ours has told the peer of half a ring that we have emptied.
    #[inline(always)]
    pub fn owes_count(&self) -> bool {
        self.taken - self.told >= SLOTS / 2
    }

    /// What must be written to the peer's [`COUNT_OFFSET`].
    pub fn tell_count(&mut self) -> Count {
        self.told = self.taken;
        [self.taken, !self.taken]
    }

    #[inline(always)]
    fn clear(&mut self, count: u64) {
        if (self.cleared..=self.sent).contains(&count) {
            self.cleared = count;
        }
    }

    #[cold]
    fn read_count(&mut self) -> bool {
        // SAFETY: the count lies in our memory.
        let [count, complement] =
            unsafe { self.memory.byte_add(COUNT_OFFSET).cast::<Count>().read_volatile() };
        if count == !complement {
            self.clear(count);
        }
        self.sent - self.cleared < SLOTS
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// A payload, and the order in which the device places the bytes of its frame.
    fn writes() -> impl Strategy<Value = (Vec<u8>, Vec<usize>)> {
        prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..=SLOT_BYTES - PREFIX_BYTES).prop_flat_map(
            |payload| {
                let order = Just(Vec::from_iter(0..PREFIX_BYTES + payload.len())).prop_shuffle();
                (Just(payload), order)
            },
        )
    }

    proptest! {
        #![proptest_config(Config { cases: 8, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_frame_is_taken_only_when_whole_whatever_order_its_bytes_come_in(
            frames in prop::collection::vec(writes(), 3 * SLOTS as usize), key: u64,
        ) {
            let mut memories = [vec![0_u64; BYTES / 8], vec![0_u64; BYTES / 8]];
            let [near, far] = memories.each_mut().map(|memory| memory.as_mut_ptr().cast::<u8>());
            // SAFETY: the memories outlive the rings, and every offset lies within them.
            unsafe {
                let (mut sender, mut receiver) = (Ring::new(near, key), Ring::new(far, key));
                for (number, (payload, order)) in (0..).zip(frames) {
                    let (mut image, mut copy, head) = (Image::new(), Image::new(), [number, 0, 0, 0, 1]);
                    prop_assert!(sender.has_room());
                    let slot = far.add(sender.compose(&mut image, &head, &*payload));
                    let mut taken = Vec::new();
                    for byte in order {
                        slot.add(byte).write(image.words().cast::<u8>().add(byte).read());
                        taken.extend(receiver.take(&mut copy).map(|(head, bytes)| (*head, bytes.to_vec())));
                    }
                    prop_assert_eq!(taken, [(head, payload)]);
                    if receiver.owes_count() {
                        near.add(COUNT_OFFSET).cast::<Count>().write(receiver.tell_count());
                    }
                }
            }
        }
    }
}
