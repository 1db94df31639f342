//! How notes are written, so that several can be added into the same words and land in any order.
//!
//! A box is a head and the words of a block. Each field has room for the sum over all children, so none
//! carries into the next.
//!
//! | word | fields, from the lowest bit |
//! |---|---|
//! | head | 8: a bit for each sender; 8: how many words of blocks they add; 4: mark; 44: figure |
//! | block | 4: how many senders have added to it; 5 x 12: a limb for each of five bytes |
//!
//! Words are never reset. What has come is their difference from what had come when the box was last emptied.

use unisono_core::Tallies;

use super::block::{Block, Limbs};
use super::{MOST_BYTES, MOST_CHILDREN};

pub const LIMBS_IN_WORD: usize = 5;
pub const BOX_WORDS: usize = 1 + MOST_BYTES.div_ceil(LIMBS_IN_WORD);

const SENDERS: Field = Field { shift: 0, bits: MOST_CHILDREN as u32 };
const PROMISED: Field = SENDERS.then(8);
const MARK: Field = PROMISED.then(4);
pub const FIGURE: Field = MARK.then(44);
const COUNT: Field = Field { shift: 0, bits: 4 };
const LIMB_BITS: u32 = 12;

const _: () = {
    assert!(MOST_CHILDREN * (BOX_WORDS - 1) < 1 << PROMISED.bits && MOST_CHILDREN < 1 << COUNT.bits);
    assert!(MOST_CHILDREN << u8::BITS <= 1 << LIMB_BITS && FIGURE.shift + FIGURE.bits == u64::BITS);
};

#[derive(Clone, Copy)]
pub struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn then(self, bits: u32) -> Self {
        Self { shift: self.shift + self.bits, bits }
    }

    fn limb(place: usize) -> Self {
        Self { shift: COUNT.bits + place as u32 * LIMB_BITS, bits: LIMB_BITS }
    }

    /// As much of the value as the field holds.
    pub fn cut(self, value: u64) -> u64 {
        value & ((1 << self.bits) - 1)
    }

    fn of(self, word: u64) -> u64 {
        self.cut(word >> self.shift)
    }

    fn holding(self, value: u64) -> u64 {
        self.cut(value) << self.shift
    }
}

/// What one member adds to another's box.
pub struct Note {
    pub mark: u64,
    pub figure: u64,
    pub block: Block,
}

impl Note {
    /// For each word of the box in turn. `place` is the sender's among those who add to it.
    pub fn addends(&self, place: usize) -> impl Iterator<Item = u64> {
        let words = self.block.bytes().chunks(LIMBS_IN_WORD).map(|bytes| {
            let limbs = bytes.iter().enumerate().map(|(at, &byte)| Field::limb(at).holding(byte.into()));
            COUNT.holding(1) | limbs.sum::<u64>()
        });
        let head = SENDERS.holding(1 << place)
            | PROMISED.holding(words.len() as u64)
            | MARK.holding(self.mark)
            | FIGURE.holding(self.figure);
        [head].into_iter().chain(words)
    }
}

/// The sum of all senders' notes.
pub struct Pile {
    pub marks: u64,
    pub figures: u64,
    pub limbs: Limbs,
    words: [u64; BOX_WORDS],
}

/// A box of this member's.
pub struct Inbox {
    first_word: usize,
    emptied_at: [u64; BOX_WORDS],
}

impl Inbox {
    pub fn at(first_word: usize) -> Self {
        Self { first_word, emptied_at: [0; BOX_WORDS] }
    }

    /// Whether the head of the sender in that place has landed.
    pub fn has_heard(&self, tallies: &dyn Tallies, place: usize) -> bool {
        SENDERS.of(self.read(tallies, 0)) & 1 << place != 0
    }

    /// The notes of so many senders, once all their words have landed.
    pub fn pile(&self, tallies: &dyn Tallies, senders: usize) -> Option<Pile> {
        let (head, mut words) = (self.read(tallies, 0), [0; BOX_WORDS]);
        if SENDERS.of(head) != (1 << senders) - 1 {
            return None;
        }
        words[0] = head;
        let (mut missing, mut limbs) = (PROMISED.of(head), [0; MOST_BYTES]);
        for (at, limbs) in (1..).zip(limbs.chunks_mut(LIMBS_IN_WORD)) {
            if missing == 0 {
                break;
            }
            words[at] = self.read(tallies, at);
            missing = missing.checked_sub(COUNT.of(words[at]))?;
            (0..).zip(limbs).for_each(|(place, limb)| *limb = Field::limb(place).of(words[at]) as u16);
        }
        (missing == 0).then_some(Pile { marks: MARK.of(head), figures: FIGURE.of(head), limbs, words })
    }

    /// Makes way for the senders' next notes.
    pub fn empty(&mut self, pile: &Pile) {
        self.emptied_at.iter_mut().zip(pile.words).for_each(|(old, new)| *old = old.wrapping_add(new));
    }

    fn read(&self, tallies: &dyn Tallies, word: usize) -> u64 {
        tallies.read(self.first_word + word).wrapping_sub(self.emptied_at[word])
    }
}
