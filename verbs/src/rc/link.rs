//! The connection to one peer: a lane on each rail, and the rings for short frames.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use bytemuck::{Pod, Zeroable};
use unisono_core::settings::MAX_RAILS;
use unisono_core::{ContextRank, Error, Head, Result, Sink, Ticket};

use super::lane::{Health, Held, Lane};
use super::rail::{Prefix, Rail};
use super::ring::{self, Image, Ring};
use crate::{Buffers, RemoteHalf, sys};

/// Frames from this length take the rails in turn.
const SHORTEST_STRIPED: usize = 8 << 10;
/// A send from a buffer asks for a completion at least this often, since the buffers are few.
const BUFFERS_FOR_A_SIGNAL: u32 = 4;

/// What one end tells the other.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Half {
    ring: u64,
    random: u64,
    ring_key: u32,
    rails: u32,
    pairs: [RemoteHalf; MAX_RAILS],
}

pub struct Link {
    /// Before the ring's memory, so that the device lets go of that before it is freed.
    pub lanes: Vec<Lane>,
    ring: Ring,
    memory: Buffers,
    ours: Half,
    /// Payloads shorter than this go by the ring.
    ring_limit: usize,
    peers_ring: u64,
    /// The write to the peer's ring, with all that never changes filled in.
    write: sys::SendWr,
    entry: sys::Sge,
    next_lane: usize,
    /// The transfers that have more to post, in order.
    pub waiting: VecDeque<Ticket>,
}

impl Link {
    pub fn new(rails: &[Rail], peer: ContextRank) -> Result<Self> {
        let access = sys::ACCESS_LOCAL_WRITE | sys::ACCESS_REMOTE_WRITE;
        let memory = Buffers::new(&rails[0].port.device, 1, ring::BYTES, access)?;
        let lanes = rails.iter().map(|rail| Lane::new(rail, peer)).collect::<Result<Vec<_>>>()?;
        // A random first packet number keeps out the late packets of an earlier pair with the same number.
        let random = RandomState::new().hash_one(peer);
        let (ring, ring_key) = (memory.slot(0) as u64, memory.region().rkey());
        let mut ours = Half { ring, random, ring_key, rails: lanes.len() as u32, ..Half::default() };
        ours.pairs.iter_mut().zip(&lanes).for_each(|(half, lane)| *half = lane.pair.half(random as u32));
        Ok(Self {
            // SAFETY: the memory is new, and is kept beside it.
            ring: unsafe { Ring::new(memory.slot(0), 0) },
            lanes,
            memory,
            ours,
            ring_limit: 0,
            peers_ring: 0,
            write: sys::SendWr { opcode: sys::WR_RDMA_WRITE, num_sge: 1, ..<_>::default() },
            entry: sys::Sge::default(),
            next_lane: 0,
            waiting: VecDeque::new(),
        })
    }

    pub fn half(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.ours).to_vec()
    }

    pub fn join(&mut self, theirs: &[u8]) -> Result<()> {
        let theirs = bytemuck::try_pod_read_unaligned(theirs).ok().filter(|half: &Half| half.rails > 0);
        let theirs =
            theirs.ok_or_else(|| Error::system("connect a queue pair", "the peer's half is malformed"))?;
        let first_packet = self.ours.random as u32;
        self.lanes.truncate(theirs.rails as usize);
        self.lanes[0].pair.connect(first_packet, &theirs.pairs[0])?;
        self.lanes[0].health = Health::Working;
        for (lane, half) in self.lanes.iter_mut().zip(&theirs.pairs).skip(1) {
            if lane.pair.connect(first_packet, half).is_err() {
                lane.pair.halt().ok();
            }
        }
        // SAFETY: as in `new`, and the peer writes nothing before it hears that we have joined.
        self.ring = unsafe { Ring::new(self.memory.slot(0), self.ours.random.wrapping_add(theirs.random)) };
        self.ring_limit =
            (self.lanes[0].pair.inline_bytes().min(ring::SLOT_BYTES) + 1).saturating_sub(ring::PREFIX_BYTES);
        (self.peers_ring, self.write.wr.rdma.rkey) = (theirs.ring, theirs.ring_key);
        Ok(())
    }

    /// Tries the rails after the first.
    pub fn prove_lanes(&mut self) {
        for lane in &mut self.lanes[1..] {
            lane.ask_for_completion();
            // One that would not connect refuses even that, and just stays unused.
            lane.health = Health::Unproved;
        }
    }

    pub fn has_failed(&self) -> bool {
        self.lanes.iter().any(|lane| lane.health == Health::Failed)
    }

    /// Writes a short frame to the peer's ring. False if it is too long, or there is no room.
    ///
    /// # Safety
    /// The payload is readable.
    #[inline(always)]
    pub unsafe fn write_frame(&mut self, head: &Head, payload: *const [u8]) -> bool {
        if payload.len() >= self.ring_limit || !self.lanes[0].has_room() || !self.ring.has_room() {
            return false;
        }
        let mut image = Image::new();
        // SAFETY: the caller's promise, and the frame fits both in a slot and inline.
        unsafe {
            let offset = self.ring.compose(&mut image, head, payload);
            self.write_inline(offset, image.words().cast(), ring::PREFIX_BYTES + payload.len());
        }
        true
    }

    /// Sends a frame to the peer's shared receive queue. False if there is no room.
    ///
    /// # Safety
    /// The payload is readable, and fits in a buffer.
    pub unsafe fn send_frame(&mut self, rails: &mut [Rail], prefix: Prefix, payload: *const [u8]) -> bool {
        let count = if payload.len() < SHORTEST_STRIPED { 1 } else { self.lanes.len() };
        let has_room = |&index: &usize| {
            let (lane, rail) = (&self.lanes[index], &rails[index]);
            lane.health == Health::Working
                && lane.has_room()
                && lane.buffers < rail.share()
                && !rail.idle.is_empty()
        };
        let Some(index) = (0..count).map(|step| (self.next_lane + step) % count).find(has_room) else {
            return false;
        };
        if count > 1 {
            self.next_lane = index + 1;
        }
        let (lane, rail) = (&mut self.lanes[index], &mut rails[index]);
        let slot = rail.idle.pop().expect("the rail has room");
        let mut entry = rail.outgoing.entry(slot, size_of::<Prefix>() + payload.len());
        let mut request =
            sys::SendWr { opcode: sys::WR_SEND, sg_list: &mut entry, num_sge: 1, ..<_>::default() };
        if entry.length as usize <= lane.pair.inline_bytes() {
            request.send_flags = sys::SEND_INLINE;
            lane.number(&mut request, false);
            rail.idle.push(slot);
        } else {
            // A buffer that no completion will free is lost until this peer is sent more.
            let is_scarce =
                rail.idle.len() < rail.outgoing.count() as usize / 2 || lane.buffers + 1 >= rail.share();
            lane.number(&mut request, is_scarce || lane.unsignalled() + 1 >= BUFFERS_FOR_A_SIGNAL);
            lane.hold(Held::Buffer(slot));
        }
        rail.count(payload.len());
        // SAFETY: the slot is ours until the send completes, and has room for the caller's payload.
        unsafe {
            let buffer = rail.outgoing.slot(slot).cast::<Prefix>();
            buffer.write(prefix);
            buffer.add(1).cast::<u8>().copy_from_nonoverlapping(payload.cast(), payload.len());
            lane.post(&mut request);
        }
        true
    }

    /// Delivers the next frame in our ring. False if none has come.
    #[inline(always)]
    pub fn read_ring(&mut self, peer: ContextRank, sink: &mut dyn Sink) -> bool {
        let mut image = Image::new();
        let Some((head, payload)) = self.ring.take(&mut image) else { return false };
        sink.deliver(peer, head, payload, None);
        // If this cannot go, the peer sends to the receive queue until a frame of ours tells it.
        if self.ring.owes_count() && self.ring_limit > 0 && self.lanes[0].has_room() {
            let count = self.ring.tell_count();
            // SAFETY: the count is ours, and shorter than a frame.
            unsafe { self.write_inline(ring::COUNT_OFFSET, count.as_ptr().cast(), size_of_val(&count)) };
        }
        true
    }

    /// Whether all that was posted has arrived.
    pub fn is_settled(&mut self) -> bool {
        // A lane that has failed may have lost frames, which the next poll reports.
        let mut is_settled = self.waiting.is_empty() && !self.has_failed();
        for lane in self.lanes.iter_mut().filter(|lane| lane.health == Health::Working) {
            if lane.unsignalled() > 0 {
                lane.ask_for_completion();
            }
            is_settled &= lane.is_idle();
        }
        is_settled
    }

    /// # Safety
    /// The bytes are readable and fit inline, and the first lane has room.
    #[inline(always)]
    unsafe fn write_inline(&mut self, offset: usize, bytes: *const u8, len: usize) {
        let Self { lanes, write, entry, .. } = self;
        (entry.addr, entry.length) = (bytes.expose_provenance() as u64, len as u32);
        (write.sg_list, write.send_flags, write.wr.rdma.remote_addr) =
            (entry, sys::SEND_INLINE, self.peers_ring + offset as u64);
        lanes[0].number(write, false);
        // SAFETY: the caller's promise.
        unsafe { lanes[0].post(write) };
    }
}
