//! Frames that arrive exactly once, over datagrams that may be lost, doubled or overtaken. No I/O.
//!
//! Packets are numbered for each peer, and each says what has come from it. It never gives up on a peer.

mod packet;
mod pool;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;
mod timer;

use std::collections::VecDeque;

use unisono_core::{ContextRank, Head, Sink, Traffic};

pub use packet::{FRAME_BYTES, WINDOW};
use packet::{Format, Header, PREFIX_BYTES, Prefix};
use pool::Pool;
use receiver::{AT_ONCE, Receiver};
use sender::{LEAST_WINDOW, Sender};
use timer::NEVER;
pub use timer::Time;

pub const NAME: &str = "ud";
/// The most packets of all peers that are kept for coming early. Others are dropped, and come again.
const MOST_EARLY: usize = 1024;

/// Where packets go, and the clock.
pub trait Network {
    fn now(&self) -> Time;

    /// Adds a copy of the packet to a batch, or returns false if there is no room just now.
    fn stage(&mut self, to: ContextRank, packet: &[u8]) -> bool;

    /// Sends the batch.
    fn flush(&mut self);

    /// A shortcut for one short packet in two pieces, while there is no batch. It may always decline.
    fn send_at_once(&mut self, to: ContextRank, prefix: &[u8], payload: &[u8]) -> bool;
}

/// What all ranks of a job agree on.
#[derive(Clone, Copy)]
pub struct Job {
    /// In every packet. Its low half is also the first sequence number.
    pub token: u64,
    pub ranks: usize,
    /// At least 256.
    pub mtu: usize,
    /// The most packets that a rank can take from one peer without looking.
    pub window: usize,
}

struct Connection {
    peer: ContextRank,
    sender: Sender,
    receiver: Receiver,
    is_watched: bool,
    is_ready: bool,
    /// It then only repeats its last acknowledgement, for a peer that has missed it and wants to leave.
    is_forgotten: bool,
}

impl Connection {
    fn deadline(&self) -> Time {
        self.sender.deadline().min(self.receiver.answer_by)
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    packets: u64,
    bytes: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, bytes: usize) {
        self.packets += 1;
        self.bytes += bytes as u64;
    }
}

/// One rank's connections.
pub struct Protocol {
    /// The fields that all our packets share.
    blank: Header,
    format: Format,
    window: usize,
    /// For each rank, 0 or one more than the index of its connection.
    numbers: Vec<u32>,
    connections: Vec<Connection>,
    /// The connections that may have a deadline.
    watched: Vec<usize>,
    /// Those that may have something to send now.
    ready: VecDeque<usize>,
    last_tick: Time,
    pool: Pool,
    early: usize,
    datagrams: Tally,
    resent: Tally,
    acks: Tally,
    refused: Tally,
}

impl Protocol {
    pub fn new(job: Job, me: ContextRank) -> Self {
        let format = Format { mtu: job.mtu };
        Self {
            blank: Header { token: job.token, from: me.0, ..Header::default() },
            format,
            window: job.window.clamp(LEAST_WINDOW, WINDOW),
            numbers: vec![0; job.ranks],
            connections: Vec::new(),
            watched: Vec::new(),
            ready: VecDeque::new(),
            last_tick: 0,
            pool: Pool::new(format),
            early: 0,
            datagrams: Tally::default(),
            resent: Tally::default(),
            acks: Tally::default(),
            refused: Tally::default(),
        }
    }

    /// The index of the connection with a peer, if there is one, and else one that is out of range.
    #[inline]
    fn index(&self, peer: ContextRank) -> usize {
        self.numbers.get(peer.0 as usize).map_or(0, |&number| number as usize).wrapping_sub(1)
    }

    /// The index of the connection with a rank of the job.
    #[inline]
    fn connect(&mut self, peer: ContextRank) -> Option<usize> {
        Some(match *self.numbers.get(peer.0 as usize)? {
            0 => self.add_connection(peer),
            number => number as usize - 1,
        })
    }

    #[cold]
    fn add_connection(&mut self, peer: ContextRank) -> usize {
        let first_sequence = self.blank.token as u32;
        self.connections.push(Connection {
            peer,
            sender: Sender::new(first_sequence, self.window),
            receiver: Receiver::new(first_sequence),
            is_watched: false,
            is_ready: false,
            is_forgotten: false,
        });
        self.numbers[peer.0 as usize] = self.connections.len() as u32;
        self.connections.len() - 1
    }

    /// Puts a connection that has changed on the lists where it belongs.
    #[inline]
    fn review(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        if !connection.is_watched && connection.deadline() != NEVER {
            connection.is_watched = true;
            self.watched.push(index);
        }
        let has_work = connection.receiver.answer_by == AT_ONCE || connection.sender.next().is_some();
        if has_work && !connection.is_ready {
            connection.is_ready = true;
            self.ready.push_back(index);
        }
    }

    /// Takes a whole frame if there is room, and sends what it can of it. One for a forgotten peer is dropped.
    #[inline]
    pub fn send(&mut self, to: ContextRank, head: &Head, payload: &[u8], network: &mut impl Network) -> bool {
        let index = self.index(to);
        if let Some(Connection { sender, receiver, is_forgotten: false, .. }) = self.connections.get(index)
            && sender.is_open()
            && payload.len() <= self.format.part_bytes()
            && !self.pool.is_tight()
        {
            let mut prefix = self.prefix(sender, head, payload);
            prefix.header.urgent = sender.is_urgent(sender.kept()).into();
            receiver.report(&mut prefix.header);
            if network.send_at_once(to, bytemuck::bytes_of(&prefix), payload) {
                self.keep_sent(index, &prefix, payload, network.now());
                return true;
            }
        }
        self.send_in_turn(to, head, payload, network)
    }

    /// That of a new frame's first packet.
    #[inline]
    fn prefix(&self, sender: &Sender, head: &Head, payload: &[u8]) -> Prefix {
        let (sequence, frame_bytes) = (sender.sequence(sender.kept()), payload.len() as u16);
        let Header { token, from, .. } = self.blank;
        Prefix { header: Header { token, from, sequence, frame_bytes, ..Header::default() }, head: *head }
    }

    /// The bookkeeping of the shortcut, which is done while the packet is on its way.
    #[inline(never)]
    fn keep_sent(&mut self, index: usize, prefix: &Prefix, payload: &[u8], now: Time) {
        let Connection { sender, receiver, .. } = &mut self.connections[index];
        sender.push(self.pool.packet(prefix, payload));
        sender.note_sent(sender.kept() - 1, now);
        receiver.answer_by = NEVER;
        self.datagrams.add(payload.len());
        self.review(index);
    }

    #[inline(never)]
    fn send_in_turn(
        &mut self,
        to: ContextRank,
        head: &Head,
        payload: &[u8],
        network: &mut impl Network,
    ) -> bool {
        assert!(payload.len() <= FRAME_BYTES, "a frame is longer than fragment_bytes");
        let Some(index) = self.connect(to) else { return false };
        let Connection { sender, is_forgotten, .. } = &self.connections[index];
        if *is_forgotten || !self.pool.admits(sender.kept()) {
            return *is_forgotten;
        }
        let mut prefix = self.prefix(sender, head, payload);
        while let Some(range) = self.format.range(payload.len(), prefix.header.part) {
            self.connections[index].sender.push(self.pool.packet(&prefix, &payload[range]));
            prefix.header.sequence = prefix.header.sequence.wrapping_add(1);
            prefix.header.part += 1;
        }
        self.review(index);
        self.transmit(network);
        true
    }

    /// Takes a packet that has come. `is_source` says whether it can be from a given rank of the job.
    #[inline]
    pub fn receive(
        &mut self,
        packet: &[u8],
        is_source: impl FnOnce(ContextRank) -> bool,
        now: Time,
        sink: &mut dyn Sink,
    ) {
        if self.accept(packet, is_source, now, sink).is_none() {
            self.refused.add(packet.len());
        }
    }

    #[inline]
    fn accept(
        &mut self,
        packet: &[u8],
        is_source: impl FnOnce(ContextRank) -> bool,
        now: Time,
        sink: &mut dyn Sink,
    ) -> Option<()> {
        let (header, part) = self.format.parse(packet)?;
        let from = ContextRank(header.from);
        if header.token != self.blank.token || !is_source(from) {
            return None;
        }
        let index = self.connect(from)?;
        let Connection { sender, receiver, is_forgotten, .. } = &mut self.connections[index];
        let is_plausible = sender.is_plausible(header.acknowledged, header.selective)
            && part.as_ref().is_none_or(|part| receiver.is_plausible(header.sequence, part));
        if !is_plausible && !*is_forgotten {
            return None;
        }
        if let Some(part) = &part {
            let gap = receiver.gap(header.sequence).filter(|_| !*is_forgotten);
            match gap {
                Some(0) => receiver.take(from, part, now, sink),
                Some(gap) if self.early < MOST_EARLY => self.early += usize::from(receiver.keep(gap, packet)),
                _ => {}
            }
            if header.urgent != 0 || gap != Some(0) {
                receiver.answer_by = AT_ONCE;
            }
            while let Some(kept) = receiver.next_kept() {
                self.early -= 1;
                match self
                    .format
                    .parse(&kept)
                    .and_then(|(_, part)| part)
                    .filter(|part| receiver.is_next(part))
                {
                    Some(part) => receiver.take(from, &part, now, sink),
                    None => self.refused.add(kept.len()),
                }
            }
        }
        if !*is_forgotten {
            sender.acknowledge(header.acknowledged, header.selective, now, &mut self.pool);
        }
        self.review(index);
        Some(())
    }

    /// Runs the timers, and sends what is due. What has come should be received first.
    #[inline]
    pub fn poll(&mut self, network: &mut impl Network) {
        if !self.watched.is_empty() {
            let now = network.now();
            if now != self.last_tick {
                self.tick(now, now);
            }
        }
        self.transmit(network);
    }

    /// Sends all acknowledgements that were waiting for data to ride on.
    pub fn answer_now(&mut self, network: &mut impl Network) {
        // Without receiving first, a timeout would mean nothing, so time stands still for the senders.
        self.tick(self.last_tick, NEVER - 1);
        self.transmit(network);
    }

    /// Also hurries the acknowledgements that are due by `horizon`.
    fn tick(&mut self, now: Time, horizon: Time) {
        self.last_tick = now;
        let mut watched = std::mem::take(&mut self.watched);
        watched.retain(|&index| {
            let connection = &mut self.connections[index];
            connection.sender.tick(now);
            if connection.receiver.answer_by <= horizon {
                connection.receiver.answer_by = AT_ONCE;
            }
            let is_watched = connection.deadline() != NEVER;
            connection.is_watched = is_watched;
            self.review(index);
            is_watched
        });
        self.watched = watched;
    }

    /// Sends what may go, as far as the network has room. Connections take turns when it has too little.
    #[inline]
    pub fn transmit(&mut self, network: &mut impl Network) {
        if self.ready.is_empty() {
            return;
        }
        let now = network.now();
        while let Some(index) = self.ready.pop_front() {
            self.connections[index].is_ready = false;
            let is_done = self.stage(index, now, network);
            self.review(index);
            if !is_done {
                break;
            }
        }
        network.flush();
    }

    fn stage(&mut self, index: usize, now: Time, network: &mut impl Network) -> bool {
        let Connection { peer, sender, receiver, .. } = &mut self.connections[index];
        while let Some(place) = sender.next() {
            let tally = if sender.has_gone(place) { &mut self.resent } else { &mut self.datagrams };
            let is_urgent = sender.is_urgent(place) || self.pool.is_tight();
            let packet = sender.packet(place);
            Header::of(packet).urgent = is_urgent.into();
            receiver.report(Header::of(packet));
            if !network.stage(*peer, packet) {
                return false;
            }
            tally.add(packet.len() - PREFIX_BYTES);
            sender.note_sent(place, now);
            receiver.answer_by = NEVER;
        }
        if receiver.answer_by == AT_ONCE {
            let mut header = self.blank;
            receiver.report(&mut header);
            if !network.stage(*peer, bytemuck::bytes_of(&header)) {
                return false;
            }
            self.acks.add(0);
            receiver.answer_by = NEVER;
        }
        true
    }

    /// Whether something waits only for room in the network.
    pub fn is_blocked(&self) -> bool {
        !self.ready.is_empty()
    }

    /// When a timer is next due.
    pub fn deadline(&self) -> Option<Time> {
        self.watched
            .iter()
            .map(|&index| self.connections[index].deadline())
            .min()
            .filter(|&time| time != NEVER)
    }

    #[inline]
    pub fn holds_back(&self, to: ContextRank) -> bool {
        self.connections.get(self.index(to)).is_some_and(|connection| connection.sender.holds_back())
    }

    pub fn is_settled(&self, to: ContextRank) -> bool {
        self.connections.get(self.index(to)).is_none_or(|connection| connection.sender.kept() == 0)
    }

    /// Drops all packets to and from the peer, now and later. Returns false if that was so already.
    pub fn forget(&mut self, peer: ContextRank) -> bool {
        let Some(index) = self.connect(peer) else { return false };
        let connection = &mut self.connections[index];
        connection.sender.clear(&mut self.pool);
        self.early -= connection.receiver.clear();
        !std::mem::replace(&mut connection.is_forgotten, true)
    }

    /// The ranks that have been talked to and not forgotten.
    pub fn peers(&self) -> impl Iterator<Item = ContextRank> {
        self.connections
            .iter()
            .filter(|connection| !connection.is_forgotten)
            .map(|connection| connection.peer)
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        [
            ("datagrams", self.datagrams),
            ("resent", self.resent),
            ("acks", self.acks),
            ("refused", self.refused),
        ]
        .map(|(mechanism, Tally { packets, bytes })| Traffic {
            transport: NAME,
            mechanism,
            messages: packets,
            bytes,
        })
        .into()
    }
}
