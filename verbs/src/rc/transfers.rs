//! Reads, writes and atomics: cut into chunks, spread over the rails, and posted in batches.

use std::collections::HashMap;

use unisono_core::settings::MAX_RAILS;
use unisono_core::{Action, Atomic, ContextRank, Error, Result, Ticket, Transfer};

use super::lane::{Health, Held};
use super::link::Link;
use super::rail::Rail;
use crate::sys;

/// Long enough to cost the device little, and short enough to share out among rails of unequal speed.
const CHUNK_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=256 << 10;
/// Enough to fill a long link. An abort waits for these.
const CHUNKS_IN_FLIGHT: u32 = 8;

struct Moving {
    peer: ContextRank,
    transfer: Transfer,
    posted: usize,
    in_flight: u32,
    failure: Option<Error>,
}

#[derive(Default)]
pub struct Transfers {
    moving: HashMap<Ticket, Moving>,
    serial: u64,
    batches: [Vec<(sys::SendWr, sys::Sge)>; MAX_RAILS],
}

impl Transfers {
    pub fn add(&mut self, peer: ContextRank, transfer: Transfer) -> Ticket {
        self.serial += 1;
        self.moving
            .insert(Ticket(self.serial), Moving { peer, transfer, posted: 0, in_flight: 0, failure: None });
        Ticket(self.serial)
    }

    pub fn curtail(&mut self, ticket: Ticket) {
        self.moving.entry(ticket).and_modify(|moving| moving.posted = moving.transfer.len);
    }

    pub fn outcome(&mut self, ticket: Ticket) -> Option<Result<()>> {
        self.moving
            .get(&ticket)
            .filter(|moving| moving.posted == moving.transfer.len && moving.in_flight == 0)?;
        self.moving.remove(&ticket).map(|moving| moving.failure.map_or(Ok(()), Err))
    }

    pub fn complete_chunk(&mut self, ticket: Ticket) {
        self.moving.entry(ticket).and_modify(|moving| moving.in_flight -= 1);
    }

    /// Ends the unfinished transfers of a peer whose queue pairs are gone.
    pub fn fail(&mut self, peer: ContextRank, error: &Error) {
        for moving in self.moving.values_mut().filter(|moving| moving.peer == peer) {
            if moving.posted < moving.transfer.len || moving.in_flight > 0 {
                (moving.posted, moving.in_flight, moving.failure) =
                    (moving.transfer.len, 0, Some(error.clone()));
            }
        }
    }

    /// Posts as much as there is room for, in one call for each rail.
    pub fn pump(&mut self, link: &mut Link, rails: &mut [Rail]) {
        let working = link.lanes.iter().filter(|lane| lane.health == Health::Working).count().max(1);
        while let Some(&ticket) = link.waiting.front() {
            let Some(moving) =
                self.moving.get_mut(&ticket).filter(|moving| moving.posted < moving.transfer.len)
            else {
                link.waiting.pop_front();
                continue;
            };
            // Writes and atomics keep to the first rail, so that one device orders them.
            let choices = if moving.transfer.action == Action::Read { MAX_RAILS } else { 1 };
            let lanes = link.lanes.iter_mut().enumerate().take(choices);
            let open = lanes.filter(|(_, lane)| {
                lane.health == Health::Working && lane.has_room() && lane.chunks < CHUNKS_IN_FLIGHT
            });
            let Some((rail, lane)) = open.min_by_key(|(_, lane)| lane.chunks) else { break };
            let share = moving
                .transfer
                .len
                .div_ceil(working.min(choices))
                .clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
            let len = share
                .min(moving.transfer.len - moving.posted)
                .min(rails[rail].port.max_message_bytes as usize);
            let (mut request, entry) = chunk(&moving.transfer, rail, moving.posted as u64, len);
            if moving.transfer.action == Action::Write && len <= lane.pair.inline_bytes() {
                request.send_flags = sys::SEND_INLINE;
            }
            lane.number(&mut request, lane.chunks + 1 == CHUNKS_IN_FLIGHT / 2);
            lane.hold(Held::Chunk(ticket));
            (moving.posted, moving.in_flight) = (moving.posted + len, moving.in_flight + 1);
            rails[rail].count(len);
            self.batches[rail].push((request, entry));
        }
        for (lane, batch) in link.lanes.iter_mut().zip(&mut self.batches) {
            let Some((last, _)) = batch.last_mut() else { continue };
            lane.signal(last);
            let mut next = std::ptr::null_mut();
            for (request, entry) in batch.iter_mut().rev() {
                (request.next, request.sg_list) = (next, entry);
                next = request;
            }
            // SAFETY: the chain was just built, and those who started the transfers vouch for their memory.
            unsafe { lane.post(&mut *next) };
            batch.clear();
        }
    }
}

fn chunk(transfer: &Transfer, rail: usize, offset: u64, len: usize) -> (sys::SendWr, sys::Sge) {
    let (remote_addr, rkey) = (transfer.remote.0.wrapping_add(offset), transfer.remote.1[rail]);
    let atomic =
        |compare_add, swap| sys::Target { atomic: sys::Atomic { remote_addr, compare_add, swap, rkey } };
    let plain = sys::Target { rdma: sys::Rdma { remote_addr, rkey } };
    let (opcode, wr) = match transfer.action {
        Action::Read => (sys::WR_RDMA_READ, plain),
        Action::Write => (sys::WR_RDMA_WRITE, plain),
        Action::Atomic(Atomic::Add(addend)) => (sys::WR_ATOMIC_FETCH_AND_ADD, atomic(addend, 0)),
        Action::Atomic(Atomic::CompareSwap(expected, new)) => {
            (sys::WR_ATOMIC_CMP_AND_SWP, atomic(expected, new))
        }
    };
    let entry =
        sys::Sge { addr: transfer.local.0 + offset, length: len as u32, lkey: transfer.local.1[rail] };
    (sys::SendWr { opcode, wr, num_sge: 1, ..<_>::default() }, entry)
}
