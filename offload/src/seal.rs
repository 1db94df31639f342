//! The form of every packet: a clear header, a body that only its party can read, and a tag over both.
//!
//! A switch may flood a group's packets to anybody. Each conduit has a secret of its own, so a packet of
//! another job, or of an earlier conduit, fails to open.

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use bytemuck::{Pod, Zeroable};
use rustix::rand::{GetRandomFlags, getrandom};
use unisono_core::{Error, Result};

/// Of the packets' format.
pub const VERSION: u8 = 1;
/// The bytes before the body.
pub const HEADER_BYTES: usize = 24;
/// The bytes after it.
pub const TAG_BYTES: usize = 16;
/// The bytes of a packet beside its body.
pub const OVERHEAD: usize = HEADER_BYTES + TAG_BYTES;
/// A number shares a word of the nonce with the kind. At a packet in a nanosecond, it lasts two years.
const NUMBER_BITS: u32 = 56;

const _: () = assert!(cfg!(target_endian = "little"), "packets are laid out as in memory");

/// The key of one conduit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Secret(pub [u8; 16]);

impl Secret {
    /// A new one, from the kernel.
    pub fn draw() -> Result<Self> {
        let mut secret = Self::zeroed();
        getrandom(&mut secret.0, GetRandomFlags::empty())
            .map_err(|cause| Error::system("draw a key for an offload", cause))?;
        Ok(secret)
    }
}

/// Who speaks to whom, by their numbers in the conduit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Lane {
    /// The one that sealed the packet.
    pub from: u16,
    /// Its reader, or [`Lane::EVERYONE`].
    pub to: u16,
}

impl Lane {
    /// All of the conduit's members.
    pub const EVERYONE: u16 = u16::MAX;
}

/// The clear part of a packet. Under one secret, its lane, kind and number are the nonce, so no two
/// packets with different bodies may share all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    version: u8,
    /// What the body is. Streams use those below [`FIRST_FREE_KIND`](crate::stream::FIRST_FREE_KIND).
    pub kind: u8,
    reserved: u16,
    /// Who speaks to whom.
    pub lane: Lane,
    /// Whose packet it is.
    pub conduit: u64,
    /// Counts packets of a kind in a lane.
    pub number: u64,
}

impl Header {
    /// What a packet claims, if it is of this format. Only [`Seal::open`] shows whether that is true.
    pub fn peek(packet: &[u8]) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(&packet.get(..OVERHEAD)?[..HEADER_BYTES]);
        (header.version == VERSION && header.number >> NUMBER_BITS == 0).then_some(header)
    }

    fn nonce(&self) -> [u8; 12] {
        let count = self.number | u64::from(self.kind) << NUMBER_BITS;
        bytemuck::cast([bytemuck::cast(self.lane), count as u32, (count >> 32) as u32])
    }
}

/// Seals and opens one conduit's packets, by AES-128-GCM.
pub struct Seal {
    conduit: u64,
    cipher: Aes128Gcm,
}

impl Seal {
    /// The secret serves no other conduit.
    pub fn new(conduit: u64, secret: &Secret) -> Self {
        Self { conduit, cipher: Aes128Gcm::new(&secret.0.into()) }
    }

    /// Whose packets they are.
    pub fn conduit(&self) -> u64 {
        self.conduit
    }

    /// Seals a packet whose [`body`] is written. See [`Header`] for what the caller must never repeat.
    pub fn close(&self, lane: Lane, kind: u8, number: u64, packet: &mut [u8]) {
        assert!(number >> NUMBER_BITS == 0, "a conduit has used up its packets' numbers");
        let header = Header { version: VERSION, kind, reserved: 0, lane, conduit: self.conduit, number };
        let (clear, body, tag) = split(packet);
        clear.copy_from_slice(bytemuck::bytes_of(&header));
        let sealed = self.cipher.encrypt_inout_detached(&header.nonce().into(), clear, body.into());
        *tag = sealed.expect("a packet is far shorter than the cipher's limit").into();
    }

    /// Seals a short body, given in parts, into a packet of its own.
    pub fn wrap(&self, lane: Lane, kind: u8, number: u64, parts: &[&[u8]], packet: &mut Vec<u8>) {
        lay_out(parts, packet);
        self.close(lane, kind, number, packet);
    }

    /// The header and the body, if a holder of the secret sealed just these bytes. It may be a repeat.
    pub fn open<'a>(&self, packet: &'a mut [u8]) -> Option<(Header, &'a [u8])> {
        let header = Header::peek(packet).filter(|header| header.conduit == self.conduit)?;
        let (clear, body, tag) = split(packet);
        let nonce = header.nonce().into();
        self.cipher.decrypt_inout_detached(&nonce, clear, (&mut *body).into(), &(*tag).into()).ok()?;
        Some((header, body))
    }
}

/// The part of a packet between its header and its tag.
pub fn body(packet: &mut [u8]) -> &mut [u8] {
    split(packet).1
}

/// Makes a packet that has those parts as its body, and has yet to be sealed.
pub(crate) fn lay_out(parts: &[&[u8]], packet: &mut Vec<u8>) {
    packet.clear();
    packet.reserve(OVERHEAD + parts.iter().map(|part| part.len()).sum::<usize>());
    packet.extend_from_slice(&[0; HEADER_BYTES]);
    parts.iter().for_each(|part| packet.extend_from_slice(part));
    packet.extend_from_slice(&[0; TAG_BYTES]);
}

fn split(packet: &mut [u8]) -> (&mut [u8], &mut [u8], &mut [u8; TAG_BYTES]) {
    let (clear, rest) = packet.split_at_mut(HEADER_BYTES);
    let (body, tag) = rest.split_last_chunk_mut().expect("a packet has room for its tag");
    (clear, body, tag)
}
