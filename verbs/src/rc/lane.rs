//! One connection's queue pair on one rail, and what its sends hold until they complete.

use std::collections::VecDeque;

use unisono_core::{ContextRank, Result, Ticket};

use super::rail::Rail;
use crate::{QueuePair, Queues, sys};

const DEPTH: u32 = 128;
/// A completion stands for all sends before it, so only one in this many asks for one.
const SIGNAL_EVERY: u32 = 32;

/// What a send keeps until it completes.
#[derive(Clone, Copy)]
pub enum Held {
    Buffer(u32),
    Chunk(Ticket),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// Nothing has crossed it yet. Two rails that are paired may be on networks that do not meet.
    Unproved,
    Working,
    Failed,
}

pub struct Lane {
    pub pair: QueuePair,
    pub health: Health,
    /// The peer, above the count of sends posted, which wraps. It is the `wr_id` of the last of them.
    id: u64,
    completed: u32,
    /// The last send that asked for a completion.
    signalled: u32,
    /// With the number of the send.
    held: VecDeque<(u32, Held)>,
    pub buffers: u32,
    pub chunks: u32,
}

impl Lane {
    pub fn new(rail: &Rail, peer: ContextRank) -> Result<Self> {
        let completions = &rail.completions;
        let queues = Queues {
            sent: completions,
            received: completions,
            send_depth: DEPTH,
            send_entries: 1,
            receive_depth: 0,
        };
        let access = sys::ACCESS_REMOTE_READ | sys::ACCESS_REMOTE_WRITE | sys::ACCESS_REMOTE_ATOMIC;
        Ok(Self {
            pair: QueuePair::reliable(&rail.port, queues, Some(&rail.queue), access)?,
            health: Health::Unproved,
            id: u64::from(peer.0) << 32,
            completed: 0,
            signalled: 0,
            held: VecDeque::new(),
            buffers: 0,
            chunks: 0,
        })
    }

    /// The peer that a send's `wr_id` names.
    pub fn peer_of(id: u64) -> ContextRank {
        ContextRank((id >> 32) as u32)
    }

    /// One place is kept for [`Lane::ask_for_completion`].
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.posted().wrapping_sub(self.completed) < DEPTH - 1
    }

    pub fn is_idle(&self) -> bool {
        self.posted() == self.completed
    }

    /// How many sends since the last that asked for a completion.
    #[inline(always)]
    pub fn unsignalled(&self) -> u32 {
        self.posted().wrapping_sub(self.signalled)
    }

    /// Numbers a send that is about to be posted.
    #[inline(always)]
    pub fn number(&mut self, request: &mut sys::SendWr, must_signal: bool) {
        self.id = self.id >> 32 << 32 | u64::from(self.posted().wrapping_add(1));
        request.wr_id = self.id;
        if must_signal || self.unsignalled() >= SIGNAL_EVERY {
            self.signal(request);
        }
    }

    /// Makes the send that was numbered last ask for a completion.
    #[inline(always)]
    pub fn signal(&mut self, request: &mut sys::SendWr) {
        (request.send_flags, self.signalled) = (request.send_flags | sys::SEND_SIGNALED, self.posted());
    }

    /// Notes what the send that was numbered last keeps.
    pub fn hold(&mut self, held: Held) {
        *self.tally(held) += 1;
        self.held.push_back((self.posted(), held));
    }

    /// Posts numbered sends. If the device refuses them, the lane has failed.
    ///
    /// # Safety
    /// As for [`QueuePair::post`].
    #[inline(always)]
    pub unsafe fn post(&mut self, first: &mut sys::SendWr) {
        // SAFETY: the caller's promise.
        if unsafe { self.pair.post(first) }.is_err() {
            self.health = Health::Failed;
        }
    }

    /// Posts a write of nothing, whose completion shows that all before it has arrived.
    pub fn ask_for_completion(&mut self) {
        let mut request = sys::SendWr { opcode: sys::WR_RDMA_WRITE, ..<_>::default() };
        self.number(&mut request, true);
        // SAFETY: it names no memory.
        unsafe { self.post(&mut request) };
    }

    /// The next thing that is free, now that the send with this `wr_id` has completed.
    pub fn release(&mut self, id: u64) -> Option<Held> {
        self.completed = id as u32;
        let (number, _) = self.held.front()?;
        (self.completed.wrapping_sub(*number) < DEPTH).then(|| self.pop())?
    }

    /// The oldest thing that is held.
    pub fn pop(&mut self) -> Option<Held> {
        let (_, held) = self.held.pop_front()?;
        *self.tally(held) -= 1;
        Some(held)
    }

    #[inline(always)]
    fn posted(&self) -> u32 {
        self.id as u32
    }

    fn tally(&mut self, held: Held) -> &mut u32 {
        match held {
            Held::Buffer(_) => &mut self.buffers,
            Held::Chunk(_) => &mut self.chunks,
        }
    }
}
