//! Frames on one connection: a length, a head and the payload.
//!
//! A long payload is written from where it lies and read to where it belongs. Only the tail of a frame
//! that the socket has no room for is copied, since its owner may reuse the buffer.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::slice;

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer, SendFlags};
use unisono_core::{ContextRank, Head, Lease, Sink};

use crate::scratch::Scratch;

/// The longest payload. The kernel cuts a write into batches of just under 64 KiB, and a power of two would
/// leave a last one of a few bytes that costs as much as a full one.
pub const FRAME_BYTES: usize = 480 << 10;
/// A shorter payload is copied out of the scratch buffer.
const SHORTEST_LEASE: usize = 2 << 10;
/// A plain write of a copy is quicker than a vectored one up to here.
const LONGEST_JOINED: usize = 2 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Prefix {
    len: u64,
    head: Head,
}

/// Why a stream has ended.
pub enum End {
    Closed,
    Failed(Errno),
    Malformed,
}

pub struct Stream {
    pub socket: OwnedFd,
    tail: Vec<u8>,
    /// How much of the tail has gone.
    flushed: usize,
    /// That of the frame that is coming, and how much of the frame is here, the prefix included.
    prefix: Prefix,
    filled: usize,
    /// It has been polled on its own since the last poll of all.
    pub is_attended: bool,
}

impl Stream {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, tail: Vec::new(), flushed: 0, prefix: Prefix::zeroed(), filled: 0, is_attended: false }
    }

    pub fn has_tail(&self) -> bool {
        !self.tail.is_empty()
    }

    /// Takes the frame, and returns how many bytes it copied. `None` if there is no room. A write's error
    /// is left for the next read to find, after all that has come.
    #[inline]
    pub fn write(&mut self, head: &Head, payload: &[u8]) -> Option<usize> {
        self.flush();
        if self.has_tail() {
            return None;
        }
        let prefix = Prefix { len: payload.len() as u64, head: *head };
        let prefix = bytemuck::bytes_of(&prefix);
        let written = if payload.len() <= LONGEST_JOINED {
            let mut room = [MaybeUninit::<u8>::uninit(); size_of::<Prefix>() + LONGEST_JOINED];
            let joined = room.as_mut_ptr().cast::<u8>();
            // SAFETY: there is room for both, and no more is read than was written.
            let joined = unsafe {
                joined.copy_from_nonoverlapping(prefix.as_ptr(), prefix.len());
                joined.add(prefix.len()).copy_from_nonoverlapping(payload.as_ptr(), payload.len());
                slice::from_raw_parts(joined, prefix.len() + payload.len())
            };
            net::send(&self.socket, joined, SendFlags::NOSIGNAL)
        } else {
            let parts = [prefix, payload].map(IoSlice::new);
            net::sendmsg(&self.socket, &parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)
        }
        .ok()?;
        self.tail.extend_from_slice(prefix.get(written..).unwrap_or_default());
        self.tail.extend_from_slice(&payload[written.saturating_sub(prefix.len())..]);
        Some(self.tail.len())
    }

    #[inline]
    pub fn flush(&mut self) {
        if self.has_tail() {
            self.flushed +=
                net::send(&self.socket, &self.tail[self.flushed..], SendFlags::NOSIGNAL).unwrap_or(0);
            if self.flushed == self.tail.len() {
                (self.tail, self.flushed) = Default::default();
            }
        }
    }

    /// Reads until a frame is complete, or nothing more has come. It stops before the payload of the next
    /// long frame, whose receiver may yet say where that belongs. True if there may be more.
    #[inline]
    pub fn read(
        &mut self,
        from: ContextRank,
        scratch: &mut Scratch,
        sink: &mut dyn Sink,
    ) -> Result<bool, End> {
        if self.filled < size_of::<Prefix>() {
            let (room, mut lease) = scratch.room(size_of::<Prefix>());
            let wanted = if sink.has_place(from) { size_of::<Prefix>() } else { room.len() };
            let len = outcome(
                net::recv(&self.socket, &mut room[..wanted], RecvFlags::empty()).map(|(len, _)| len),
            )?;
            let could_lease = lease.is_some();
            let fed = self.feed(from, &room[..len], &mut lease, sink);
            (could_lease && lease.is_none()).then(|| scratch.lease());
            if fed? || len < wanted {
                return Ok(len == wanted);
            }
        }
        let (len, done) = (self.prefix.len as usize, self.filled - size_of::<Prefix>());
        // SAFETY: the sink gives room for the whole payload, which only this writes now.
        let rest = unsafe {
            slice::from_raw_parts_mut(sink.place(from, &self.prefix.head, len).add(done), len - done)
        };
        let next = &mut [0; size_of::<Prefix>()];
        let mut parts = [IoSliceMut::new(rest), IoSliceMut::new(next)];
        let message =
            net::recvmsg(&self.socket, &mut parts, &mut RecvAncillaryBuffer::default(), RecvFlags::empty());
        let read = outcome(message.map(|message| message.bytes))?;
        let Some(beyond) = read.checked_sub(len - done) else {
            self.filled += read;
            return Ok(false);
        };
        self.filled = 0;
        sink.complete(from);
        self.feed(from, &next[..beyond], &mut None, sink).map(|_| beyond > 0)
    }

    /// Takes bytes that follow the end of a frame, or a part of a prefix. True if they completed a frame.
    /// The lease is theirs, and is taken if the sink keeps a payload.
    #[inline]
    fn feed(
        &mut self,
        from: ContextRank,
        mut bytes: &[u8],
        lease: &mut Option<Lease>,
        sink: &mut dyn Sink,
    ) -> Result<bool, End> {
        let mut has_completed = false;
        while !bytes.is_empty() {
            let missing = &mut bytemuck::bytes_of_mut(&mut self.prefix)[self.filled..];
            let (part, rest) = bytes.split_at(missing.len().min(bytes.len()));
            missing[..part.len()].copy_from_slice(part);
            self.filled += part.len();
            if self.filled < size_of::<Prefix>() {
                break;
            }
            let len = usize::try_from(self.prefix.len)
                .ok()
                .filter(|&len| len <= FRAME_BYTES)
                .ok_or(End::Malformed)?;
            let Some((payload, after)) = rest.split_at_checked(len) else {
                if !rest.is_empty() {
                    // SAFETY: the sink gives room for the whole payload, which is longer.
                    unsafe {
                        sink.place(from, &self.prefix.head, len)
                            .copy_from_nonoverlapping(rest.as_ptr(), rest.len())
                    };
                }
                self.filled += rest.len();
                break;
            };
            if sink.deliver(from, &self.prefix.head, payload, lease.filter(|_| len >= SHORTEST_LEASE)) {
                *lease = None;
            }
            (bytes, self.filled, has_completed) = (after, 0, true);
        }
        Ok(has_completed)
    }
}

/// The bytes that a read gave. They are none if it would have had to wait.
#[inline]
fn outcome(read: Result<usize, Errno>) -> Result<usize, End> {
    match read {
        Ok(0) | Err(Errno::CONNRESET | Errno::PIPE) => Err(End::Closed),
        Ok(len) => Ok(len),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Err(cause) => Err(End::Failed(cause)),
    }
}
