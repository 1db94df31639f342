//! What every message says about itself.

use std::fmt;

use crate::{Kind, Op, Scalar};

/// A stream of calls that all members number alike: a team's, or those of one of its tags.
///
/// It has 64 bits, and is a digest of the parent's channel or the caller's id, the members, a 64-bit
/// generation and a 16-bit recovery epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Channel(pub u64);

impl Channel {
    /// The channel that follows from this one and one more fact. It is the same in every build.
    #[must_use]
    pub const fn derive(self, fact: u64) -> Self {
        Self(mix(mix(self.0) ^ fact))
    }

    /// The channel that follows from this one and each byte in turn. It serves as their digest.
    #[must_use]
    pub fn derive_from_bytes(self, bytes: &[u8]) -> Self {
        bytes.iter().fold(self, |channel, &byte| channel.derive(byte.into()))
    }
}

/// One step of SplitMix64: a bijection in which every bit affects every other.
const fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// What a rank says while the members find out whether all their buffers are on devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(u32)]
pub enum Word {
    /// Its buffers are, and so are those of all that it has heard of.
    Present,
    /// It will send its data only if some member's are not.
    Waiting,
    /// The answer to that: some member's are not.
    Refusal,
    /// It has given up the roll call, and what it said there can be forgotten.
    Retraction,
}

/// Which of a call's messages between two ranks this is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Part(u32);

impl Part {
    const CREDIT: u32 = 1 << 31;
    /// Credits keep far fewer fragments than this in flight, so the number may wrap.
    const FRAGMENTS: usize = 1 << 14;

    /// Tells the members that the team has failed, and why.
    pub const FAILURE: Self = Self(1 << 30);

    const ROLL: u32 = Self::CREDIT | Self::FAILURE.0;

    /// A word in a roll call.
    pub const fn roll(word: Word) -> Self {
        Self(Self::ROLL | word as u32)
    }

    /// The reverse of [`Part::roll`].
    #[inline]
    pub const fn as_roll(self) -> Option<Word> {
        Word::from_repr(self.0 ^ Self::ROLL)
    }

    /// One fragment of the `lane`th message.
    #[inline]
    pub const fn data(lane: u16, fragment: usize) -> Self {
        Self(((fragment % Self::FRAGMENTS) as u32) << 16 | lane as u32)
    }

    /// The receiver's leave to send that fragment, and some after it.
    pub const fn credit(lane: u16, fragment: usize) -> Self {
        Self(Self::data(lane, fragment).0 | Self::CREDIT)
    }

    /// Whether it is a credit or a failure: a short message for whose going no call waits.
    #[inline]
    pub const fn is_notice(self) -> bool {
        Self::FAILURE.0 <= self.0 && self.0 < Self::ROLL
    }
}

/// What a message is matched by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Key {
    /// The team and tag.
    pub channel: Channel,
    /// How many calls the channel had before this one. It wraps.
    pub sequence: u32,
    /// Which message of the call.
    pub part: Part,
}

impl Key {
    /// Whether both are of one call.
    pub fn shares_call_with(&self, other: &Self) -> bool {
        (self.channel, self.sequence) == (other.channel, other.sequence)
    }
}

/// What all members of one call must agree on: kind, root, route, and a reduction's type and operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Signature(pub u64);

impl Signature {
    const ABSENT: u8 = u8::MAX;

    /// `reduction` is absent for a user's operation, and for collectives that take none.
    #[inline]
    pub const fn new(kind: Kind, root: u16, reduction: Option<(Scalar, Op)>) -> Self {
        let (scalar, op) = match reduction {
            Some((scalar, op)) => (scalar as u8, op as u8),
            None => (Self::ABSENT, Self::ABSENT),
        };
        Self(kind as u64 | (scalar as u64) << 8 | (op as u64) << 16 | (root as u64) << 24)
    }

    /// Adds a number that stands for the route.
    #[inline]
    #[must_use]
    pub const fn on_route(self, route: u16) -> Self {
        Self(self.0 | (route as u64) << 40)
    }

    /// The collective, unless the signature is malformed.
    pub fn kind(self) -> Option<Kind> {
        Kind::from_repr(self.0 as u8)
    }

    /// The number that stands for the route.
    pub const fn route(self) -> u16 {
        (self.0 >> 40) as u16
    }

    /// The type and operation of a predefined reduction.
    #[inline]
    pub fn reduction(self) -> Option<(Scalar, Op)> {
        Scalar::from_repr((self.0 >> 8) as u8).zip(Op::from_repr((self.0 >> 16) as u8))
    }
}

/// The head of every message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Envelope {
    /// What the message is matched by.
    pub key: Key,
    /// The sender's call.
    pub signature: Signature,
    /// The size of the call as the sender knows it: bytes in one rank's block, or, where counts are
    /// uneven, in all fragments of this message.
    pub bytes: u64,
}

impl Envelope {
    /// The envelope as four words.
    #[inline]
    pub fn to_words(self) -> [u64; 4] {
        let Key { channel, sequence, part } = self.key;
        [channel.0, u64::from(sequence) | u64::from(part.0) << 32, self.signature.0, self.bytes]
    }

    /// The reverse of [`Envelope::to_words`].
    #[inline]
    pub fn from_words([channel, place, signature, bytes]: [u64; 4]) -> Self {
        let key = Key { channel: Channel(channel), sequence: place as u32, part: Part((place >> 32) as u32) };
        Self { key, signature: Signature(signature), bytes }
    }
}

/// Describes the call that sent the message.
impl fmt::Display for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(kind) = self.signature.kind() else { return f.write_str("an unknown call") };
        write!(f, "{kind}")?;
        match self.signature.reduction() {
            Some((scalar, op)) => write!(f, " ({op}) of {} x {scalar}", self.bytes / scalar.size() as u64)?,
            None if kind.reduces() => write!(f, " (user operation) of {} bytes", self.bytes)?,
            None if kind.moves_data() => write!(f, " of {} bytes", self.bytes)?,
            None => {}
        }
        match kind.is_rooted() {
            true => write!(f, " with root {}", (self.signature.0 >> 24) as u16),
            false => Ok(()),
        }
    }
}
