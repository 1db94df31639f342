//! The bytes of a heap's file, as docs/heaps.md gives them. Numbers are little-endian.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

use crate::heap::books::{Books, GRAIN};

const MAGIC: &[u8; 8] = b"UNISHEAP";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 48;
/// The two words that each give the place of an edition.
const POINTERS: [u64; 2] = [4096, 8192];
/// Where the data starts. It is on a page for every size of page.
pub const DATA: u64 = 1 << 16;

pub type Checksum = [u8; 32];

/// What never changes.
pub struct Header {
    pub members: u32,
    pub rank: u32,
    pub identity: [u8; 16],
    pub capacity: u64,
}

/// The books as of one flush. They are the same bytes in every member's file.
#[derive(Clone)]
pub struct Edition {
    pub number: u64,
    pub checksum: Checksum,
    /// Where it lies in this file.
    pub place: Range<u64>,
}

pub fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.into())
}

fn damage(part: &str) -> io::Error {
    refusal(format!("its {part} damaged; restore all the heap's files from a copy"))
}

/// Takes fields from the front of some bytes.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Option<String> {
        let len = self.u32()? as usize;
        String::from_utf8(self.0.split_off(..len)?.to_vec()).ok()
    }
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Sha256::digest(&bytes));
    bytes
}

/// The bytes before their checksum, if that is right.
fn unsealed(bytes: &[u8]) -> Option<(&[u8], Checksum)> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (Sha256::digest(body)[..] == checksum[..]).then_some((body, *checksum))
}

/// It allocates no more than the file holds.
fn read(file: &File, start: u64, len: u64) -> io::Result<Vec<u8>> {
    let has = file.metadata()?.len();
    if start.checked_add(len).is_none_or(|end| end > has) {
        return Err(refusal(format!("it ends after {has} bytes, and so is truncated or damaged")));
    }
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn read_word(file: &File, at: u64) -> io::Result<u64> {
    read(file, at, 8).map(|bytes| Fields(&bytes).u64().expect("there are 8 bytes"))
}

impl Header {
    pub fn read(file: &File) -> io::Result<Self> {
        let mut magic = [0; MAGIC.len()];
        if file.read_at(&mut magic, 0)? < magic.len() || magic != *MAGIC {
            return Err(refusal("it is not a heap's file; name another, or move it away"));
        }
        let bytes = read(file, 0, (HEADER_BYTES + size_of::<Checksum>()) as u64)?;
        // A later format may have another header, so the version comes before the checksum.
        if let Some(version) = Fields(&bytes[MAGIC.len()..]).u32().filter(|&version| version > VERSION) {
            return Err(refusal(format!(
                "it has format {version}, and this Unisono reads up to {VERSION}; upgrade it"
            )));
        }
        Self::decode(&bytes).ok_or_else(|| damage("header is"))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(&unsealed(bytes)?.0[MAGIC.len()..]);
        let (version, members, rank, _unused) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
        let (identity, capacity) = (fields.array()?, fields.u64()?);
        let is_sound =
            version == VERSION && capacity.is_multiple_of(GRAIN) && (1..1 << 62).contains(&capacity);
        is_sound.then_some(Self { members, rank, identity, capacity })
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let words = [VERSION, self.members, self.rank, 0].map(u32::to_le_bytes).concat();
        let bytes = [&MAGIC[..], &words, &self.identity, &self.capacity.to_le_bytes()].concat();
        file.write_all_at(&sealed(bytes), 0)
    }

    /// Where the data ends, and editions may start.
    pub fn end(&self) -> u64 {
        DATA + self.capacity
    }
}

impl Edition {
    /// Its length, its number, each block's offset, bytes and name, and a checksum.
    pub fn encode(number: u64, books: &Books) -> Vec<u8> {
        let mut bytes = [0, number].map(u64::to_le_bytes).concat();
        for (offset, len, name) in books.blocks() {
            let name = name.unwrap_or_default().as_bytes();
            bytes.extend([offset, len].map(u64::to_le_bytes).as_flattened());
            bytes.extend((name.len() as u32).to_le_bytes());
            bytes.extend(name);
        }
        let len = (bytes.len() + size_of::<Checksum>()) as u64;
        bytes[..8].copy_from_slice(&len.to_le_bytes());
        sealed(bytes)
    }

    /// Writes what [`Edition::encode`] gave. Nothing points to it yet.
    pub fn write(file: &File, start: u64, number: u64, bytes: &[u8]) -> io::Result<Self> {
        file.write_all_at(bytes, start)?;
        let checksum = *bytes.last_chunk().expect("it ends with a checksum");
        Ok(Self { number, checksum, place: start..start + bytes.len() as u64 })
    }

    /// Makes one of the two pointers name it. No medium tears an aligned word.
    pub fn publish(&self, file: &File, pointer: usize) -> io::Result<()> {
        file.write_all_at(&self.place.start.to_le_bytes(), POINTERS[pointer])
    }

    /// The one that a pointer names.
    pub fn read(file: &File, header: &Header, pointer: usize) -> io::Result<(Self, Books)> {
        let start = read_word(file, POINTERS[pointer])?;
        if start < header.end() {
            return Err(damage("books are"));
        }
        let bytes = read(file, start, read_word(file, start)?)?;
        Self::decode(&bytes, start, header.capacity).ok_or_else(|| damage("books are"))
    }

    fn decode(bytes: &[u8], start: u64, capacity: u64) -> Option<(Self, Books)> {
        let (body, checksum) = unsealed(bytes)?;
        let (mut fields, mut books) = (Fields(body), Books::new(capacity));
        let (len, number) = (fields.u64()?, fields.u64().filter(|&number| number < 1 << 63)?);
        while !fields.0.is_empty() {
            let (offset, len, name) = (fields.u64()?, fields.u64()?, fields.text()?);
            books.claim(offset, len).then_some(())?;
            if !name.is_empty() {
                books.name(offset, name);
            }
        }
        Some((Self { number, checksum, place: start..start + len }, books))
    }
}
