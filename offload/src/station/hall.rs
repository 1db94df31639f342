//! The endpoint and its tenants: whose packet is whose, and whose timer is next.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unisono_core::{Datagrams, Error, Offload, Result};

use super::{Group, IsGone, Tenant};
use crate::seal::Header;
use crate::stream::{Count, Counts, sooner};

/// How often a closed tenant that has not settled looks for ranks that have gone.
const ROLL_CALL: Duration = Duration::from_millis(20);
/// How long it tries at most. A rank that has been stopped may take far longer than the linger time.
const LAST_HOPE: Duration = Duration::from_secs(3600);

struct Room {
    tenant: Box<dyn Tenant>,
    offload: Offload,
    due: Option<Instant>,
    has_news: bool,
    /// Once it has closed: when that was, and when it next looks for ranks that have gone.
    closing: Option<(Instant, Instant)>,
}

impl Room {
    /// When it is forgotten, if it has closed. Once it has settled, it stays only to answer late probes.
    fn end(&self, linger: Duration) -> Option<Instant> {
        let (closed, _) = self.closing?;
        Some(closed + if self.tenant.is_settled() { linger } else { linger.max(LAST_HOPE) })
    }
}

pub struct Hall {
    pub wire: Box<dyn Datagrams>,
    is_gone: IsGone,
    linger: Duration,
    rooms: FxHashMap<u64, Room>,
    groups: Vec<Arc<Group>>,
    /// The conduits that have had packets since their last flush.
    stirred: Vec<u64>,
    /// No tenant is due before this.
    pub due: Option<Instant>,
    counts: [Counts; Offload::ALL.len()],
    strays: Count,
    /// When the thread will wake by itself, while it sleeps on the endpoint.
    pub agent_sleeps_until: Option<Option<Instant>>,
}

impl Hall {
    pub fn new(wire: Box<dyn Datagrams>, is_gone: IsGone, linger: Duration) -> Self {
        let (rooms, groups, stirred, counts, strays) = Default::default();
        Self {
            wire,
            is_gone,
            linger,
            rooms,
            groups,
            stirred,
            due: None,
            counts,
            strays,
            agent_sleeps_until: None,
        }
    }

    pub fn admit(
        &mut self,
        offload: Offload,
        conduit: u64,
        tenant: Box<dyn Tenant>,
        now: Instant,
    ) -> Result<()> {
        let Entry::Vacant(room) = self.rooms.entry(conduit) else {
            return Err(Error::invalid(format_args!("conduit {conduit:#x} has been opened before")));
        };
        room.insert(Room { tenant, offload, due: None, has_news: false, closing: None });
        self.flush(conduit, now);
        Ok(())
    }

    pub fn tenant(&mut self, conduit: u64) -> &mut dyn Tenant {
        &mut *self.room(conduit).tenant
    }

    pub fn take_news(&mut self, conduit: u64) -> bool {
        std::mem::take(&mut self.room(conduit).has_news)
    }

    pub fn counts(&self, offload: Offload) -> Counts {
        let mut counts = self.counts[offload as usize];
        counts.ignored.packets += self.strays.packets;
        counts.ignored.bytes += self.strays.bytes;
        counts
    }

    /// Receives, and flushes the tenants that have had packets or are due. True if more may be waiting.
    pub fn poll(&mut self, now: Instant) -> bool {
        // All that waits is read first, so that a probe does not overtake data in another of its queues.
        let mut allowance = 2 * self.wire.depth();
        while let count @ 1.. = self.receive(now) {
            allowance = allowance.saturating_sub(count);
            if allowance == 0 {
                break;
            }
        }
        if self.due.is_some_and(|due| due <= now) {
            self.rooms.retain(|_, room| room.end(self.linger).is_none_or(|end| now < end));
            self.leave_unused_groups();
            let is_due = |room: &Room| room.due.is_some_and(|due| due <= now);
            self.stirred
                .extend(self.rooms.iter().filter(|(_, room)| is_due(room)).map(|(conduit, _)| conduit));
            self.due = self.rooms.values().filter(|room| !is_due(room)).filter_map(|room| room.due).min();
        }
        while let Some(conduit) = self.stirred.pop() {
            self.flush(conduit, now);
        }
        allowance == 0
    }

    fn receive(&mut self, now: Instant) -> usize {
        self.wire.receive(&mut |from, packet| {
            let conduit = Header::peek(packet).map(|header| header.conduit);
            let Some((conduit, room)) = conduit.and_then(|id| Some((id, self.rooms.get_mut(&id)?))) else {
                return self.strays.add(packet.len());
            };
            if !room.tenant.receive(from, packet, now) {
                return self.counts[room.offload as usize].ignored.add(packet.len());
            }
            room.has_news = true;
            if self.stirred.last() != Some(&conduit) {
                self.stirred.push(conduit);
            }
        })
    }

    pub fn flush(&mut self, conduit: u64, now: Instant) {
        let Some(room) = self.rooms.get_mut(&conduit) else { return };
        if let Some((_, roll_call)) = room.closing.as_mut().filter(|(_, roll_call)| *roll_call <= now) {
            room.tenant.give_up_on(&self.is_gone);
            *roll_call = now + ROLL_CALL;
        }
        let due = room.tenant.flush(&mut *self.wire, now, &mut self.counts[room.offload as usize]);
        let chore = room.closing.filter(|_| !room.tenant.is_settled()).map(|(_, roll_call)| roll_call);
        room.due = sooner(due, chore.or(room.end(self.linger)));
        self.due = sooner(self.due, room.due);
        if room.closing.is_some() {
            self.leave_unused_groups();
        }
    }

    pub fn close(&mut self, conduit: u64, now: Instant) {
        if let Some(room) = self.rooms.get_mut(&conduit).filter(|room| room.closing.is_none()) {
            room.closing = Some((now, now + ROLL_CALL));
            room.tenant.close(now);
            self.flush(conduit, now);
        }
    }

    /// Closes every tenant, and waits until all have settled, or for the linger time.
    pub fn leave(&mut self) {
        let (start, conduits) = (Instant::now(), self.rooms.keys().copied().collect::<Vec<_>>());
        conduits.into_iter().for_each(|conduit| self.close(conduit, start));
        while start.elapsed() < self.linger && self.rooms.values().any(|room| !room.tenant.is_settled()) {
            std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(1)));
            self.poll(Instant::now());
        }
    }

    pub fn join(&mut self, number: u32, members: usize) -> Result<Arc<Group>> {
        if let Some(group) = self.groups.iter().find(|group| group.number == number) {
            return Ok(group.clone());
        }
        let group = Arc::new(Group { number, address: self.wire.join(number)?, members });
        self.groups.push(group.clone());
        Ok(group)
    }

    /// Returns those that remain.
    pub fn leave_unused_groups(&mut self) -> &[Arc<Group>] {
        let unused = self.groups.extract_if(.., |group| Arc::strong_count(group) == 1);
        unused.for_each(|group| self.wire.leave(group.number));
        &self.groups
    }

    fn room(&mut self, conduit: u64) -> &mut Room {
        self.rooms.get_mut(&conduit).expect("a tenant stays while it is leased")
    }
}
