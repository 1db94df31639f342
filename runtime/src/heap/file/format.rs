//! The bytes of a heap's file, as docs/heaps.md gives them. Numbers are little-endian.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

use crate::heap::books::{Books, GRAIN, LONGEST_NAME};

const MAGIC: &[u8; 8] = b"UNISHEAP";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 48;
/// The two words that each give the place of an edition.
const POINTERS: [u64; 2] = [4096, 8192];
/// Where the data starts. It is on a page for every size of page.
pub const DATA: u64 = 1 << 16;

pub type Checksum = [u8; 32];
const CHECKSUM_BYTES: u64 = size_of::<Checksum>() as u64;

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

/// Reads a part of the file field by field, so that a false length is found out before it costs time or memory.
struct Fields<'a> {
    reader: BufReader<&'a File>,
    /// The bytes before the checksum that have yet to be read.
    left: u64,
    digest: Sha256,
    /// What the error says is damaged.
    part: &'static str,
}

impl<'a> Fields<'a> {
    fn new(mut file: &'a File, start: u64, len: u64, part: &'static str) -> io::Result<Self> {
        require_bytes(file, start, len)?;
        file.seek(SeekFrom::Start(start))?;
        let left = len.checked_sub(CHECKSUM_BYTES).ok_or_else(|| damage(part))?;
        Ok(Self { reader: BufReader::new(file), left, digest: Sha256::new(), part })
    }

    fn require(&self, is_sound: bool) -> io::Result<()> {
        if is_sound { Ok(()) } else { Err(damage(self.part)) }
    }

    fn fill<B: AsMut<[u8]>>(&mut self, mut buffer: B) -> io::Result<B> {
        let bytes = buffer.as_mut();
        self.require(bytes.len() as u64 <= self.left)?;
        self.reader.read_exact(bytes)?;
        self.digest.update(&*bytes);
        self.left -= bytes.len() as u64;
        Ok(buffer)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.fill([0; 4]).map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.fill([0; 8]).map(u64::from_le_bytes)
    }

    fn name(&mut self) -> io::Result<String> {
        let len = self.u32()? as usize;
        self.require(len <= LONGEST_NAME)?;
        String::from_utf8(self.fill(vec![0; len])?).map_err(|_| damage(self.part))
    }

    /// The one that follows the fields, if it is theirs.
    fn checksum(mut self) -> io::Result<Checksum> {
        let mut checksum = Checksum::default();
        self.reader.read_exact(&mut checksum)?;
        self.require(self.digest.clone().finalize()[..] == checksum).map(|()| checksum)
    }
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Sha256::digest(&bytes));
    bytes
}

fn require_bytes(file: &File, start: u64, len: u64) -> io::Result<()> {
    match file.metadata()?.len() {
        has if start.checked_add(len).is_some_and(|end| end <= has) => Ok(()),
        has => Err(refusal(format!("it ends after {has} bytes, and so is truncated or damaged"))),
    }
}

fn read_word(file: &File, at: u64) -> io::Result<u64> {
    let mut word = [0; 8];
    require_bytes(file, at, 8)?;
    file.read_exact_at(&mut word, at).map(|()| u64::from_le_bytes(word))
}

impl Header {
    pub fn read(file: &File) -> io::Result<Self> {
        let mut magic = [0; MAGIC.len()];
        if file.read_at(&mut magic, 0)? < magic.len() || magic != *MAGIC {
            return Err(refusal("it is not a heap's file; name another, or move it away"));
        }
        let mut fields = Fields::new(file, 0, HEADER_BYTES + CHECKSUM_BYTES, "header is")?;
        let (_magic, version) = (fields.u64()?, fields.u32()?);
        // A later format may have another header, so the version comes before the checksum.
        if version > VERSION {
            return Err(refusal(format!(
                "it has format {version}, and this Unisono reads up to {VERSION}; upgrade it"
            )));
        }
        let (members, rank, _unused) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (identity, capacity) = (fields.fill([0; 16])?, fields.u64()?);
        fields.require(
            version == VERSION && capacity.is_multiple_of(GRAIN) && (1..1 << 62).contains(&capacity),
        )?;
        fields.checksum().map(|_| Self { members, rank, identity, capacity })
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
        let len = bytes.len() as u64 + CHECKSUM_BYTES;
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
        let mut fields = Fields::new(file, start, read_word(file, start)?, "books are")?;
        let (len, number, mut books) = (fields.u64()?, fields.u64()?, Books::new(header.capacity));
        fields.require(number < 1 << 63)?;
        while fields.left > 0 {
            let (offset, len, name) = (fields.u64()?, fields.u64()?, fields.name()?);
            fields.require(books.claim(offset, len))?;
            if !name.is_empty() {
                books.name(offset, name);
            }
        }
        Ok((Self { number, checksum: fields.checksum()?, place: start..start + len }, books))
    }
}
