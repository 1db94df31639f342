//! A stand-in for a NIC: io_uring pins its fixed buffers in the same way, and reads from those pages.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use io_uring::{IoUring, opcode, types};
use unisono_core::{Error, Result};
use unisono_memory::Registration;

use crate::scenarios::Nic;
use crate::scenarios::pages::len;

const SLOTS: u16 = 1024;

pub struct Ring(Arc<Mutex<State>>);

struct State {
    ring: IoUring,
    free: Vec<u16>,
    pipe: (PipeReader, PipeWriter),
}

impl State {
    fn fill(&self, slot: u16, range: &Range<u64>) -> io::Result<()> {
        let buffer = libc::iovec { iov_base: range.start as _, iov_len: len(range) };
        // SAFETY: the kernel checks the range, and only ever reads it.
        unsafe { self.ring.submitter().register_buffers_update(slot.into(), &[buffer], None) }
    }
}

pub struct FixedBuffer {
    state: Arc<Mutex<State>>,
    slot: u16,
    start: u64,
}

impl Registration for FixedBuffer {
    fn address(&self) -> *const u8 {
        self.start as _
    }
}

impl Drop for FixedBuffer {
    fn drop(&mut self) {
        let mut state = self.state.lock().unwrap();
        state.fill(self.slot, &(0..0)).unwrap();
        state.free.push(self.slot);
    }
}

impl Nic for Ring {
    type Region = FixedBuffer;

    fn open() -> Self {
        let ring = IoUring::new(2).expect("these tests need io_uring, which containers often refuse");
        ring.submitter().register_buffers_sparse(SLOTS.into()).unwrap();
        Self(Arc::new(Mutex::new(State { ring, free: (0..SLOTS).collect(), pipe: io::pipe().unwrap() })))
    }

    fn register(&self, range: Range<u64>) -> Result<FixedBuffer> {
        let slot =
            self.0.lock().unwrap().free.pop().ok_or_else(|| Error::system("pin", "no slot is free"))?;
        let buffer = FixedBuffer { state: self.0.clone(), slot, start: range.start };
        let filled = self.0.lock().unwrap().fill(slot, &range);
        filled.map(|()| buffer).map_err(|cause| Error::system("pin", cause))
    }

    fn fetch(&self, region: &FixedBuffer, address: u64) -> u64 {
        let State { ring, pipe, .. } = &mut *self.0.lock().unwrap();
        let write = opcode::WriteFixed::new(types::Fd(pipe.1.as_raw_fd()), address as _, 8, region.slot);
        // SAFETY: the region outlives the write, which is waited for.
        unsafe { ring.submission().push(&write.build()) }.unwrap();
        while ring.submit_and_wait(1).is_err_and(|cause| cause.kind() == io::ErrorKind::Interrupted) {}
        assert_eq!(ring.completion().next().unwrap().result(), 8);
        let mut word = [0; 8];
        pipe.0.read_exact(&mut word).unwrap();
        u64::from_ne_bytes(word)
    }
}
