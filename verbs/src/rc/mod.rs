//! The RC wire: a reliable connection for each of a few peers, with one-sided operations.
//!
//! A short frame is written inline to a ring that the peer polls. A longer one is sent to the peer's shared
//! receive queue, on each rail in turn.

mod lane;
mod link;
mod rail;
mod ring;
mod transfers;

use std::mem::MaybeUninit;
use std::sync::Arc;

use unisono_core::settings::MAX_RAILS;
use unisono_core::{
    Action, Alarm, Capabilities, Circuits, ContextRank, DeviceMemory, Error, ErrorKind, Head, Lease, Loss,
    MemoryKind, Purpose, Region, Result, Sink, Ticket, Traffic, Transfer, Wire,
};
use unisono_memory::RegistrationCache;

use crate::register::{GpuRegistrar, Registrar};
use crate::{Port, status_text, sys};
use lane::{Health, Held, Lane};
use link::Link;
use rail::{FRAME_BYTES, Prefix, RECEIVE, Rail};
use transfers::Transfers;

/// A shorter frame is copied out of its buffer, which the device then has back at once.
const SHORTEST_LEASE: usize = 2 << 10;
const SLOT_BITS: u32 = 24;
const RAIL_NAMES: [&str; MAX_RAILS] = ["rail0", "rail1", "rail2", "rail3"];

#[derive(Clone, Copy)]
enum Counter {
    Eager,
    Send,
    Read,
    Write,
    Atomic,
    Connections,
    Disconnections,
}

const COUNTER_NAMES: [&str; 7] =
    ["eager", "send", "read", "write", "atomic", "connections", "disconnections"];

/// One rank's end of the RC wire.
pub struct Rc {
    /// By peer. They go before the rails, whose buffers their queue pairs use.
    links: Box<[Option<Box<Link>>]>,
    linked: Vec<ContextRank>,
    rails: Vec<Rail>,
    transfers: Transfers,
    /// The links that a poll has found broken, and why.
    broken: Vec<(ContextRank, Error)>,
    registrar: Registrar,
    gpus: Option<GpuRegistrar>,
    me: ContextRank,
    capabilities: Capabilities,
    counters: [[u64; 2]; COUNTER_NAMES.len()],
}

// SAFETY: its pointers lead to memory that it owns, which belongs to no thread.
unsafe impl Send for Rc {}

impl Rc {
    /// Its name in `UNISONO_TRANSPORTS`.
    pub const NAME: &str = "rc";

    /// What is typical of real devices, on rails of that speed in all.
    pub fn link(bytes_per_ns: f64) -> unisono_core::Link {
        unisono_core::Link {
            latency_ns: 1500.0,
            overhead_ns: 100.0,
            bytes_per_ns,
            multicast: false,
            crowding: 1.0,
        }
    }

    /// What it offers on such rails.
    pub fn capabilities_at(bytes_per_ns: f64) -> Capabilities {
        Capabilities {
            name: Self::NAME,
            memory: &[MemoryKind::Host],
            fragment_bytes: FRAME_BYTES,
            buffered_bytes: 1 << 20,
            link: Self::link(bytes_per_ns),
        }
    }

    /// Makes the queues and buffers of each rail, and no connection. There is at least one port.
    pub fn new(ports: &[Port], me: ContextRank, ranks: u32, cache: Arc<RegistrationCache>) -> Result<Self> {
        Ok(Self {
            links: (0..ranks).map(|_| None).collect(),
            linked: Vec::new(),
            rails: ports.iter().cloned().map(Rail::new).collect::<Result<_>>()?,
            transfers: Transfers::default(),
            broken: Vec::new(),
            registrar: Registrar {
                devices: ports.iter().map(|port| Arc::clone(&port.device)).collect(),
                cache,
            },
            gpus: None,
            me,
            capabilities: Self::capabilities_at(ports.iter().map(|port| port.bytes_per_ns).sum()),
            counters: Default::default(),
        })
    }

    /// Lets it register that memory too.
    pub fn reach(&mut self, memory: Box<dyn DeviceMemory>) {
        self.gpus = Some(GpuRegistrar::new(memory));
    }

    #[inline(always)]
    fn count(&mut self, counter: Counter, bytes: usize) {
        let [messages, total] = &mut self.counters[counter as usize];
        (*messages, *total) = (*messages + 1, *total + bytes as u64);
    }

    /// # Safety
    /// As for [`Wire::send`].
    #[inline(never)]
    unsafe fn send_to_queue(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        assert!(payload.len() <= FRAME_BYTES);
        let Some(link) = &mut self.links[to.index()] else { return false };
        // SAFETY: the caller's promise.
        let is_sent =
            unsafe { link.send_frame(&mut self.rails, Prefix { head: *head, sender: self.me.0 }, payload) };
        is_sent.then(|| self.count(Counter::Send, payload.len())).is_some()
    }

    fn poll_rails(&mut self, sink: &mut dyn Sink) {
        let mut room = [MaybeUninit::uninit(); 16];
        for rail in 0..self.rails.len() {
            loop {
                let completions = self.rails[rail].completions.poll(&mut room);
                for completion in completions {
                    match completion.wr_id & RECEIVE {
                        0 => self.complete_send(rail, completion),
                        _ => self.complete_receive(rail, completion, sink),
                    }
                }
                if completions.len() < room.len() {
                    break;
                }
            }
            self.rails[rail].restock();
        }
    }

    /// The link whose lane on that rail has that queue pair. A completion may outlast its link.
    fn owner(
        links: &mut [Option<Box<Link>>],
        peer: ContextRank,
        rail: usize,
        pair: u32,
    ) -> Option<&mut Link> {
        links
            .get_mut(peer.index())?
            .as_deref_mut()
            .filter(|link| link.lanes.get(rail).is_some_and(|lane| lane.pair.number() == pair))
    }

    fn complete_send(&mut self, rail: usize, completion: &sys::Wc) {
        let peer = Lane::peer_of(completion.wr_id);
        let Some(link) = Self::owner(&mut self.links, peer, rail, completion.qp_num) else { return };
        let lane = &mut link.lanes[rail];
        if completion.status != sys::WC_SUCCESS {
            if lane.health == Health::Working {
                lane.health = Health::Failed;
                self.broken.push((peer, failure(&self.rails[rail].port, status_text(completion.status))));
            }
            return;
        }
        if lane.health == Health::Unproved {
            lane.health = Health::Working;
        }
        while let Some(held) = lane.release(completion.wr_id) {
            match held {
                Held::Buffer(slot) => self.rails[rail].idle.push(slot),
                Held::Chunk(ticket) => self.transfers.complete_chunk(ticket),
            }
        }
        if !link.waiting.is_empty() {
            self.transfers.pump(link, &mut self.rails);
        }
    }

    fn complete_receive(&mut self, index: usize, completion: &sys::Wc, sink: &mut dyn Sink) {
        let (rail, slot) = (&mut self.rails[index], completion.wr_id as u32);
        let len = (completion.byte_len as usize).checked_sub(size_of::<Prefix>());
        let is_kept = len.filter(|_| completion.status == sys::WC_SUCCESS).is_some_and(|len| {
            let buffer = rail.incoming.slot(slot).cast::<Prefix>();
            // SAFETY: the device has filled that much of the slot, and has done with it.
            let (prefix, payload) =
                unsafe { (&*buffer, std::slice::from_raw_parts(buffer.add(1).cast(), len)) };
            let sender = ContextRank(prefix.sender);
            let lease = (len >= SHORTEST_LEASE && rail.may_lease())
                .then_some(Lease((index as u32) << SLOT_BITS | slot));
            Self::owner(&mut self.links, sender, index, completion.qp_num).is_some()
                && sink.deliver(sender, &prefix.head, payload, lease)
        });
        match is_kept {
            true => rail.leased += 1,
            false => rail.emptied.push(slot),
        }
    }

    /// Destroys the peer's queue pairs, after which the device touches none of the memory that they named.
    fn destroy(&mut self, peer: ContextRank, cause: &Error) {
        if let Some(mut link) = self.links[peer.index()].take() {
            for (lane, rail) in link.lanes.iter_mut().zip(&mut self.rails) {
                while let Some(held) = lane.pop() {
                    if let Held::Buffer(slot) = held {
                        rail.idle.push(slot);
                    }
                }
            }
            self.linked.retain(|&linked| linked != peer);
            self.count(Counter::Disconnections, 0);
        }
        self.transfers.fail(peer, cause);
    }
}

fn failure(port: &Port, status: impl std::fmt::Display) -> Error {
    let remedy = "it has ended, or the link is down; `unisono probe` under the same launcher tests the links";
    Error::new(ErrorKind::PeerLost, format_args!("RC on {} reports \"{status}\": {remedy}", port.name))
}

fn ended() -> Error {
    Error::new(ErrorKind::PeerLost, "the connection to it has ended")
}

impl Wire for Rc {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            if self.links[to.index()].as_mut().is_some_and(|link| link.write_frame(head, payload)) {
                self.count(Counter::Eager, payload.len());
                return true;
            }
            self.send_to_queue(to, head, payload)
        }
    }

    fn holds_back(&self, _: ContextRank) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.poll_rails(sink);
        self.gpus.iter_mut().for_each(GpuRegistrar::tend);
        for &peer in &self.linked {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            while link.read_ring(peer, sink) {}
            if link.has_failed() && self.broken.iter().all(|(known, _)| *known != peer) {
                self.broken.push((peer, failure(&self.rails[0].port, "the send was refused")));
            }
        }
        // Only now has all been taken that came before the failure.
        for (peer, cause) in std::mem::take(&mut self.broken) {
            if self.links[peer.index()].as_ref().is_some_and(|link| link.has_failed()) {
                self.destroy(peer, &cause);
                sink.lose(peer, Loss::Unreachable(cause));
            }
        }
    }

    fn poll_peer(&mut self, from: ContextRank, sink: &mut dyn Sink) {
        if !self.links[from.index()].as_mut().is_some_and(|link| link.read_ring(from, sink)) {
            self.poll_rails(sink);
        }
    }

    fn give_back(&mut self, Lease(lease): Lease) {
        let rail = &mut self.rails[(lease >> SLOT_BITS) as usize];
        rail.leased -= 1;
        rail.emptied.push(lease & ((1 << SLOT_BITS) - 1));
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        self.links[to.index()].as_mut().is_none_or(|link| link.is_settled())
    }

    fn forget(&mut self, peer: ContextRank) {
        self.destroy(peer, &ended());
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        if let Some(patience) = self.gpus.as_ref().and_then(GpuRegistrar::patience) {
            alarm.within(patience);
        }
        for rail in &self.rails {
            match rail.completions.arm() {
                true => alarm.descriptors.push(rail.completions.descriptor()),
                false => alarm.within(std::time::Duration::from_millis(1)),
            }
        }
    }

    fn disarm(&mut self) {
        self.rails.iter().for_each(|rail| rail.completions.acknowledge());
    }

    fn traffic(&self) -> Vec<Traffic> {
        let mut rails: Vec<_> = self.rails.iter().map(|rail| rail.carried).collect();
        // The rings are on the first rail, and are counted only once, for speed.
        rails[0] = [0, 1].map(|column| rails[0][column] + self.counters[Counter::Eager as usize][column]);
        let rows = COUNTER_NAMES.into_iter().zip(self.counters).chain(RAIL_NAMES.into_iter().zip(rails));
        rows.map(|(mechanism, [messages, bytes])| Traffic {
            transport: Self::NAME,
            mechanism,
            messages,
            bytes,
        })
        .collect()
    }
}

impl Circuits for Rc {
    fn open(&mut self, peer: ContextRank) -> Result<Vec<u8>> {
        let half = self.links[peer.index()].insert(Box::new(Link::new(&self.rails, peer)?)).half();
        self.linked.push(peer);
        self.count(Counter::Connections, 0);
        Ok(half)
    }

    fn join(&mut self, peer: ContextRank, theirs: &[u8]) -> Result<()> {
        self.links[peer.index()].as_mut().ok_or_else(ended)?.join(theirs)
    }

    fn confirm(&mut self, peer: ContextRank) {
        self.links[peer.index()].iter_mut().for_each(|link| link.prove_lanes());
    }

    fn has_atomics(&self) -> bool {
        self.rails[0].port.device.attributes().atomic_cap != sys::ATOMIC_NONE
    }

    fn register(&mut self, memory: *const [u8], purpose: Purpose) -> Result<Region> {
        self.registrar.register(memory, purpose)
    }

    fn register_on_device(&mut self, memory: *const [u8], purpose: Purpose) -> Result<Region> {
        let gpus = self.gpus.as_mut().ok_or_else(|| Error::unsupported("GPUDirect is switched off"))?;
        gpus.register(&self.registrar, memory, purpose)
    }

    fn allocate(&mut self, len: usize, purpose: Purpose) -> Result<Region> {
        self.registrar.allocate(len, purpose)
    }

    unsafe fn start(&mut self, peer: ContextRank, transfer: Transfer) -> Ticket {
        let counter = match transfer.action {
            Action::Read => Counter::Read,
            Action::Write => Counter::Write,
            Action::Atomic(_) => Counter::Atomic,
        };
        self.count(counter, transfer.len);
        let ticket = self.transfers.add(peer, transfer);
        match &mut self.links[peer.index()] {
            Some(link) => {
                link.waiting.push_back(ticket);
                self.transfers.pump(link, &mut self.rails);
            }
            None => self.transfers.fail(peer, &ended()),
        }
        ticket
    }

    fn curtail(&mut self, ticket: Ticket) {
        self.transfers.curtail(ticket);
    }

    fn outcome(&mut self, ticket: Ticket) -> Option<Result<()>> {
        self.transfers.outcome(ticket)
    }
}
