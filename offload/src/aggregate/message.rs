//! What the streams carry. The same three messages go up as contributions, and come down as results.

use bytemuck::{Pod, Zeroable, bytes_of, try_pod_read_unaligned};
use unisono_core::{Envelope, Key};

use crate::seal::OVERHEAD;

/// Every type that an aggregator combines has a size that divides this.
const ELEMENT_BYTES: usize = 16;
/// The most data that travels in an opening.
const SHORT_BYTES: usize = 256;
const WINDOW_BYTES: usize = 512 << 10;
const OPENINGS: u32 = 1024;

const OPENING: u8 = 1;
const CHUNK: u8 = 2;
const MISMATCH: u8 = 3;

/// What all members and aggregators of a session go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    /// The data in each chunk of a piece but the last.
    pub chunk_bytes: u32,
    /// How many of a child's chunks may lack their results. Its parent has room for so many.
    pub chunks: u32,
    /// The same for its openings.
    pub openings: u32,
    /// What an average divides by.
    pub contributors: u32,
}

impl Terms {
    /// For packets that are at most so long.
    pub fn new(longest: usize, contributors: u32) -> Self {
        let chunk_bytes =
            longest.saturating_sub(OVERHEAD + size_of::<Head>()) / ELEMENT_BYTES * ELEMENT_BYTES;
        let chunks = (WINDOW_BYTES / chunk_bytes.max(SHORT_BYTES)) as u32;
        Self { chunk_bytes: chunk_bytes as u32, chunks, openings: OPENINGS, contributors }
    }

    /// Whether calls can go on under them, with packets that are at most so long.
    pub(super) fn suit(&self, longest: usize) -> bool {
        let is_whole = self.chunk_bytes > 0 && (self.chunk_bytes as usize).is_multiple_of(ELEMENT_BYTES);
        is_whole
            && self.chunks.min(self.openings).min(self.contributors) > 0
            && self.longest() + OVERHEAD <= longest
    }

    /// The longest message.
    pub(super) fn longest(&self) -> usize {
        let opening = size_of::<Statement>() + self.short_bytes().max(size_of::<Statement>());
        size_of::<Head>() + opening.max(self.chunk_bytes as usize)
    }

    /// The longest piece that travels in its opening.
    pub(super) fn short_bytes(&self) -> usize {
        SHORT_BYTES.min(self.chunk_bytes as usize)
    }

    /// How many chunks follow the opening of a piece that long.
    pub(super) fn chunks_of(&self, len: usize) -> usize {
        if len <= self.short_bytes() { 0 } else { len.div_ceil(self.chunk_bytes as usize) }
    }

    /// Where one of them lies in it.
    pub(super) fn place(&self, chunk: usize, len: usize) -> std::ops::Range<usize> {
        let size = self.chunk_bytes as usize;
        chunk * size..len.min((chunk + 1) * size)
    }
}

/// Which piece a message belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Name {
    channel: u64,
    sequence: u32,
    /// It wraps at 16 bits: far fewer pieces than that are under way.
    fragment: u32,
}

impl Name {
    pub fn new(key: &Key, fragment: u64) -> Self {
        Self { channel: key.channel.0, sequence: key.sequence, fragment: (fragment as u16).into() }
    }

    pub fn call(&self) -> (u64, u32) {
        (self.channel, self.sequence)
    }

    /// How many pieces of its call it comes after that one.
    pub fn after(&self, earlier: &Self) -> usize {
        (self.fragment.wrapping_sub(earlier.fragment) as u16).into()
    }
}

/// What one member says that a piece is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Statement {
    pub envelope: [u64; 4],
    pub len: u32,
    /// The member's rank in its job.
    pub rank: u32,
}

impl Statement {
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.envelope, self.len) == (other.envelope, other.len)
    }

    pub fn envelope(&self) -> Envelope {
        Envelope::from_words(self.envelope)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    channel: u64,
    sequence: u32,
    fragment: u16,
    kind: u8,
    is_wanted: u8,
}

/// A result has no data for a child below which nobody wants it.
#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    /// Announces a piece, and holds it if it is short. Its result says that all members have given the piece.
    Opening { statement: Statement, is_wanted: bool, data: &'a [u8] },
    /// The next part of a longer piece.
    Chunk(&'a [u8]),
    /// Stands for an opening on which two members disagree.
    Mismatch([Statement; 2]),
}

/// The peer holds the session's key, but does not follow the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breach(pub &'static str);

impl<'a> Message<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<(Name, Self), Breach> {
        let (head, body) = split::<Head>(bytes)?;
        let message = match head.kind {
            OPENING => {
                let (statement, data) = split(body)?;
                Self::Opening { statement, is_wanted: head.is_wanted != 0, data }
            }
            CHUNK => Self::Chunk(body),
            MISMATCH => Self::Mismatch(split(body)?.0),
            _ => return Err(Breach("a message of an unknown kind")),
        };
        Ok((Name { channel: head.channel, sequence: head.sequence, fragment: head.fragment.into() }, message))
    }

    /// Replaces what `into` holds.
    pub fn write(&self, name: Name, into: &mut Vec<u8>) {
        let (kind, is_wanted, statements, data) = match self {
            Self::Opening { statement, is_wanted, data } => (OPENING, *is_wanted, bytes_of(statement), *data),
            Self::Chunk(data) => (CHUNK, false, &[][..], *data),
            Self::Mismatch(statements) => (MISMATCH, false, bytes_of(statements), &[][..]),
        };
        let Name { channel, sequence, fragment } = name;
        let head = Head { channel, sequence, fragment: fragment as u16, kind, is_wanted: is_wanted.into() };
        into.clear();
        into.reserve_exact(size_of::<Head>() + statements.len() + data.len());
        [bytes_of(&head), statements, data].iter().for_each(|part| into.extend_from_slice(part));
    }

    /// As a child gets it that does not want the result.
    pub fn emptied(self) -> Self {
        match self {
            Self::Opening { statement, .. } => Self::Opening { statement, is_wanted: false, data: &[] },
            Self::Chunk(_) => Self::Chunk(&[]),
            Self::Mismatch(_) => self,
        }
    }
}

fn split<T: Pod>(bytes: &[u8]) -> Result<(T, &[u8]), Breach> {
    let parts = bytes.split_at_checked(size_of::<T>());
    let read = parts.and_then(|(front, rest)| Some((try_pod_read_unaligned(front).ok()?, rest)));
    read.ok_or(Breach("a message that is cut short"))
}
