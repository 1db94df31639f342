//! The pieces that one origin has given, and this member has yet to take.
//!
//! Calls are taken in any order, so packets are never refused. An inbox that has grown too large asks its
//! origin to hold back all calls but those that wait here. One long message that nobody takes then neither
//! fills the memory nor holds up the others.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use unisono_core::{Envelope, Key};

/// What an empty piece counts as.
const BOOKKEEPING_BYTES: usize = 128;
/// A length from the network reserves no more than this before its bytes come.
const LONGEST_RESERVATION: usize = 512 << 10;
const MOST_SPARES: usize = 8;

/// A piece begins a packet, with this.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub envelope: [u64; 4],
    pub len: u64,
}

/// A call's bit in a note that holds calls back. Calls that follow one another have different bits.
pub fn bit_of(call: &Key) -> u64 {
    1 << (call.channel.0.wrapping_add(call.sequence.into()) % u64::from(u64::BITS))
}

pub struct Parcel {
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
}

/// Buffers that the inboxes of a member use again.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    pub fn put(&mut self, buffer: Vec<u8>) {
        if self.0.len() < MOST_SPARES {
            self.0.push(buffer);
        }
    }

    fn get(&mut self, len: usize) -> Vec<u8> {
        // A short piece in a long buffer would keep more memory than it counts as.
        let fits = |buffer: &Vec<u8>| (len..=2 * len + BOOKKEEPING_BYTES).contains(&buffer.capacity());
        let Some(at) = self.0.iter().position(fits) else {
            self.0.truncate(MOST_SPARES - 1);
            return Vec::with_capacity(len);
        };
        let mut buffer = self.0.swap_remove(at);
        buffer.clear();
        buffer
    }
}

#[derive(Default)]
pub struct Inbox {
    /// By call, and then in order of arrival.
    parcels: BTreeMap<(u64, u32, u64), Parcel>,
    arrivals: u64,
    /// The piece whose packets are coming, and its length.
    coming: Option<(Parcel, usize)>,
    unread_bytes: usize,
    is_crowded: bool,
    /// The calls that wait for a piece.
    starved: Vec<Key>,
}

impl Inbox {
    /// Takes the stream's next body, and returns the envelope of the piece that it begins, if any.
    pub fn add(&mut self, mut body: &[u8], spares: &mut Spares) -> Option<Envelope> {
        let mut begun = None;
        if self.coming.is_none() {
            let head;
            (head, body) = body.split_at_checked(size_of::<Head>())?;
            let Head { envelope, len } = bytemuck::pod_read_unaligned(head);
            let (envelope, len) = (Envelope::from_words(envelope), len as usize);
            self.coming = Some((Parcel { envelope, bytes: spares.get(len.min(LONGEST_RESERVATION)) }, len));
            begun = Some(envelope);
        }
        self.coming.as_mut()?.0.bytes.extend_from_slice(body);
        if let Some((parcel, _)) = self.coming.take_if(|(parcel, len)| parcel.bytes.len() >= *len) {
            let call = parcel.envelope.key;
            self.starved.retain(|starved| *starved != call);
            self.unread_bytes += parcel.bytes.len() + BOOKKEEPING_BYTES;
            self.arrivals += 1;
            self.parcels.insert((call.channel.0, call.sequence, self.arrivals), parcel);
        }
        begun
    }

    /// The call's next piece. Without one, the call counts as waiting until it comes.
    pub fn take(&mut self, call: &Key) -> Option<Parcel> {
        let parcel = self.first(call).and_then(|place| self.parcels.remove(&place));
        match &parcel {
            Some(parcel) => self.unread_bytes -= parcel.bytes.len() + BOOKKEEPING_BYTES,
            None if self.starved.contains(call) => {}
            None => self.starved.push(*call),
        }
        parcel
    }

    pub fn has_some_of(&self, call: &Key) -> bool {
        self.first(call).is_some() || self.coming.as_ref().is_some_and(|(it, _)| it.envelope.key == *call)
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread_bytes
    }

    /// The [bits](bit_of) of the calls that the origin should hold back, if it may keep so many bytes.
    /// Each of the `gathers` counts as waiting while it has no piece here.
    pub fn note(&mut self, most_bytes: usize, gathers: &[Key]) -> u64 {
        self.is_crowded = self.unread_bytes > if self.is_crowded { most_bytes / 2 } else { most_bytes };
        if !self.is_crowded {
            return 0;
        }
        let waiting = self.starved.iter().chain(gathers.iter().filter(|call| self.first(call).is_none()));
        waiting.fold(u64::MAX, |note, call| note & !bit_of(call))
    }

    fn first(&self, call: &Key) -> Option<(u64, u32, u64)> {
        let place = |arrival| (call.channel.0, call.sequence, arrival);
        self.parcels.range(place(0)..=place(u64::MAX)).next().map(|(place, _)| *place)
    }
}
