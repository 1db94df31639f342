//! The buffers that reads go to. The layer above may keep one, which saves it a copy of the frame in it.

use bytemuck::{Pod, Zeroable};
use unisono_core::Lease;

/// One read takes a frame with this much payload, so that it needs no second.
pub const PAYLOAD_BYTES: usize = 64 << 10;
const LINE: usize = 64;
const MOST_BUFFERS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

pub struct Scratch {
    buffers: Vec<Vec<Line>>,
    /// The last is the one that the next read goes to.
    idle: Vec<u32>,
}

impl Scratch {
    pub fn new() -> Self {
        Self { buffers: vec![buffer()], idle: vec![0] }
    }

    /// Room for a prefix and the payload after it, which then starts a cache line. It comes with its lease,
    /// if there is another buffer to take its place.
    #[inline]
    pub fn room(&mut self, prefix: usize) -> (&mut [u8], Option<Lease>) {
        let number = *self.idle.last().expect("one buffer is never leased");
        let lease = (self.idle.len() > 1 || self.buffers.len() < MOST_BUFFERS).then_some(Lease(number));
        (&mut bytemuck::cast_slice_mut(&mut self.buffers[number as usize])[LINE - prefix..], lease)
    }

    /// The lease of the last [`Scratch::room`] has been taken.
    pub fn lease(&mut self) {
        self.idle.pop();
        if self.idle.is_empty() {
            self.idle.push(self.buffers.len() as u32);
            self.buffers.push(buffer());
        }
    }

    pub fn give_back(&mut self, Lease(number): Lease) {
        self.idle.push(number);
    }
}

fn buffer() -> Vec<Line> {
    vec![Line::zeroed(); 1 + PAYLOAD_BYTES / LINE]
}
