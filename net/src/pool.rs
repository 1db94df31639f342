//! Memory for payloads that have come and are not yet wanted.

use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts;

use unisono_core::Lease;

/// Idle buffers beyond this are freed.
const IDLE_BYTES: usize = 8 << 20;

#[repr(align(64))]
pub struct Line(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

/// A power of two of cache lines. It is no box, since pointers into it outlast its moves.
pub type Buffer = Vec<MaybeUninit<Line>>;

/// The bytes of a frame. They stay in place when this moves.
pub struct Payload {
    pub bytes: *const [u8],
    pub home: Home,
}

pub enum Home {
    /// There are none.
    Nowhere,
    Pool(Buffer),
    /// They are still in a receive buffer of the wire.
    Wire(Lease),
    /// They were received where the caller wanted them.
    Caller,
}

impl Payload {
    pub const EMPTY: Self = Self { bytes: &[], home: Home::Nowhere };

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: their home keeps the bytes, and a payload is read only once they have all come.
        unsafe { &*self.bytes }
    }
}

#[derive(Default)]
pub struct Pool {
    /// By the logarithm of their lines. The last to come back is the first to go out, while it is in the cache.
    idle: [Vec<Buffer>; 20],
    idle_bytes: usize,
}

impl Pool {
    /// Room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Payload {
        if len == 0 {
            return Payload::EMPTY;
        }
        let lines = len.div_ceil(size_of::<Line>()).next_power_of_two();
        let idle =
            self.idle[lines.ilog2() as usize].pop().inspect(|_| self.idle_bytes -= lines * size_of::<Line>());
        let mut buffer = idle.unwrap_or_else(|| Box::new_uninit_slice(lines).into_vec());
        Payload { bytes: slice_from_raw_parts(buffer.as_mut_ptr().cast(), len), home: Home::Pool(buffer) }
    }

    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> Payload {
        let payload = self.take(bytes.len());
        // SAFETY: the new room is as long as the bytes.
        unsafe {
            payload.bytes.cast::<u8>().cast_mut().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        payload
    }

    /// Takes a payload's memory back. A lease is the wire's, and is handed on.
    #[inline]
    pub fn recycle(&mut self, payload: Payload) -> Option<Lease> {
        match payload.home {
            Home::Pool(buffer) if self.idle_bytes < IDLE_BYTES => {
                self.idle_bytes += size_of_val(&*buffer);
                self.idle[buffer.len().ilog2() as usize].push(buffer);
                None
            }
            Home::Wire(lease) => Some(lease),
            _ => None,
        }
    }
}
