//! Makes a heap in each medium.

use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::rand::{GetRandomFlags, getrandom};
use unisono_core::{Error, Result};

use super::books::Books;
use super::request::{Request, concur};
use super::{Inner, State, SymmetricHeap, file, gpu};
use crate::onesided::{Exposure, Parts};
use crate::{Team, Threading};

/// A heap's size is a multiple of this.
const UNIT: usize = 4096;

/// What a [`SymmetricHeap`] lies in. All members pass the same variant.
#[derive(Clone, Copy, Debug)]
pub enum Medium<'a> {
    /// Memory that the node's other members map. A page costs memory once it is touched, or a NIC has pinned it.
    Host,
    /// The memory of this member's GPU of that number. It takes puts, gets and collectives, and no atomics.
    Gpu(u32),
    /// A file for each member, which a later job opens again. The member's rank takes the place of `%r` in the path,
    /// or else follows it after a dot. If no member's file exists, they are made.
    File(&'a Path),
}

impl<M: Threading> Team<M> {
    /// Makes a heap of at least so many bytes on each member. All call it with the same size, and it fails on all if
    /// it fails on one. Files that exist keep their size, and with a size of zero they must exist.
    pub fn heap(&self, bytes: usize, medium: Medium<'_>) -> Result<SymmetricHeap<M>> {
        let name = match medium {
            Medium::Host => "host memory",
            Medium::Gpu(_) => "GPU memory",
            Medium::File(_) => "files",
        };
        let mut id = [0; 16];
        let request = match getrandom(&mut id, GetRandomFlags::empty()) {
            Err(cause) => Err(Error::system("draw a heap's identity", cause)),
            _ if bytes >= 1 << 56 => Err(Error::invalid(format_args!("no heap can have {bytes} bytes"))),
            _ => Ok(Request::Make { bytes, medium: name }),
        };
        concur(self, 0, request)?;
        let (id, capacity) = (self.gather_cards(id)?[0], bytes.max(1).next_multiple_of(UNIT));

        let (mut state, mut files) = (State { books: Books::new(capacity as u64), frontier: 0 }, None);
        let (parts, gpu) = match medium {
            Medium::Host => (Parts::host(self, capacity, capacity.next_power_of_two())?, None),
            Medium::Gpu(number) => {
                gpu::parts(self, number, capacity).map(|(parts, gpu)| (parts, Some(gpu)))?
            }
            Medium::File(pattern) => {
                let (store, books) = file::open(self, pattern, (bytes > 0).then_some(capacity as u64), id)?;
                let parts = file::parts(self, &store)?;
                // An earlier job may have written anywhere.
                let frontier = if store.header.identity == id { 0 } else { store.header.capacity };
                (state, files) = (State { books, frontier }, Some(store));
                (parts, None)
            }
        };
        let (exposure, id) = (Exposure::open(self, parts)?, u128::from_le_bytes(id));
        self.owner().atlas.add(Arc::clone(&exposure));
        let (courier, state, store) = (Arc::new(self.courier()), Mutex::new(state), Mutex::new(files));
        Ok(SymmetricHeap(Arc::new(Inner { courier, exposure, id, gpu, state, store, is_closed: false })))
    }
}
