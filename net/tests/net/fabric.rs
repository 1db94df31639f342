//! Wires in memory that do the worst that their traits allow, and panic where they are misused.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use unisono_core::{
    Action, Alarm, Capabilities, Channel, Circuits, ContextRank, Error, Head, Keys, Lease, Link, Loss,
    MemoryKind, Purpose, Region, Result, Sink, Ticket, Traffic, Transfer, Wire,
};

pub const FRAME: usize = 1 << 10;
pub const CAPABILITIES: Capabilities = Capabilities {
    name: "fabric",
    memory: &[MemoryKind::Host],
    fragment_bytes: FRAME,
    buffered_bytes: 8 * FRAME,
    link: Link { latency_ns: 1.0, overhead_ns: 1.0, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 },
};
/// The most polls, of any rank, that a frame takes.
const LONGEST_DELAY: usize = 60;

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = Channel(self.0).derive(1).0;
        self.0 as usize % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }
}

struct Packet {
    from: ContextRank,
    head: Head,
    payload: Vec<u8>,
    due: usize,
}

#[derive(Default)]
struct Half {
    id: u64,
    theirs: Option<u64>,
    is_confirmed: bool,
    has_failed: bool,
}

struct Moving {
    peer: ContextRank,
    transfer: Transfer,
    done: usize,
    outcome: Option<Result<()>>,
}

/// One rank's device. A test sets and reads the public fields.
#[derive(Default)]
pub struct Node {
    /// How many more frames the base wire takes, if that is limited.
    pub room: Option<usize>,
    /// The base wire refuses nothing and holds everything back until a poll.
    pub always_holds_back: bool,
    /// What comes by circuit does not arrive yet.
    pub circuits_lag: bool,
    pub refuses_to_register: bool,
    pub most_circuits: usize,
    pub ended_circuits: usize,
    pub transfers: usize,
    pub leases: BTreeMap<u32, Vec<u8>>,
    pub regions: BTreeMap<u32, (Range<u64>, Purpose)>,

    by_base: Vec<Packet>,
    /// The frames that are coming in parts, and how much of each has come.
    open: BTreeMap<ContextRank, (Packet, usize)>,
    held: BTreeMap<ContextRank, Packet>,
    by_circuit: Vec<Packet>,
    halves: BTreeMap<ContextRank, Half>,
    moving: BTreeMap<u64, Moving>,
    /// The peers whose ends have closed, and that it has yet to be told of.
    closed: Vec<ContextRank>,
    has_ended: bool,
    /// Rings for the base wire only, like a device whose short frames wake nobody.
    bell: Option<UnixStream>,
    is_armed: bool,
}

pub struct State {
    pub dice: Dice,
    nodes: Vec<Node>,
    clock: usize,
    serial: u32,
}

#[derive(Clone)]
pub struct Fabric(Arc<Mutex<State>>);

impl Fabric {
    pub fn new(seed: u64, ranks: u32) -> Self {
        let nodes = (0..ranks).map(|_| Node::default()).collect();
        Self(Arc::new(Mutex::new(State { dice: Dice(seed), nodes, clock: 0, serial: 0 })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a wire has panicked, perhaps on an agent's thread.
    pub fn was_misused(&self) -> bool {
        self.0.is_poisoned()
    }

    pub fn base(&self, me: ContextRank) -> Box<dyn Wire> {
        let (ear, bell) = UnixStream::pair().unwrap();
        ear.set_nonblocking(true).unwrap();
        self.lock().node(me).bell = Some(bell);
        Box::new(Base { fabric: self.clone(), me, ear })
    }

    pub fn circuits(&self, me: ContextRank) -> Box<dyn Circuits> {
        Box::new(Device { fabric: self.clone(), me })
    }
}

impl Node {
    pub fn has_circuit_to(&self, peer: ContextRank) -> bool {
        self.halves.get(&peer).is_some_and(|half| half.is_confirmed)
    }

    pub fn awaits_base(&self, from: ContextRank) -> bool {
        self.by_base.iter().any(|packet| packet.from == from) || self.open.contains_key(&from)
    }

    fn ring(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            self.bell.as_ref().unwrap().write_all(&[0]).ok();
        }
    }

    fn check(&self, (address, keys): (u64, Keys), len: usize, purposes: &[Purpose]) {
        let (range, purpose) = self.regions.get(&keys[0]).expect("a transfer's memory is still registered");
        assert!(range.start <= address && address + len as u64 <= range.end && purposes.contains(purpose));
    }

    fn end_circuit(&mut self, peer: ContextRank) -> Option<Half> {
        self.by_circuit.retain(|packet| packet.from != peer);
        for moving in self.moving.values_mut().filter(|moving| moving.peer == peer) {
            moving.outcome.get_or_insert_with(|| Err(broken()));
        }
        self.halves.remove(&peer).inspect(|half| self.ended_circuits += usize::from(half.is_confirmed))
    }
}

impl State {
    pub fn node(&mut self, rank: ContextRank) -> &mut Node {
        &mut self.nodes[rank.index()]
    }

    /// Puts a frame on the base wire, whatever it says.
    pub fn inject(&mut self, from: ContextRank, to: ContextRank, head: Head, payload: &[u8]) {
        let packet = self.packet(from, &head, payload);
        self.launch(to, packet);
    }

    fn packet(&mut self, from: ContextRank, head: &Head, payload: *const [u8]) -> Packet {
        assert!(payload.len() <= FRAME);
        // SAFETY: the sender's promise.
        let payload = if payload.is_empty() { Vec::new() } else { unsafe { (*payload).to_vec() } };
        Packet { from, head: *head, payload, due: self.clock + self.dice.below(LONGEST_DELAY) }
    }

    fn launch(&mut self, to: ContextRank, packet: Packet) {
        self.node(to).by_base.push(packet);
        self.node(to).ring();
    }

    fn hand_on(&mut self, from: ContextRank, to: ContextRank) {
        self.node(from).held.remove(&to).into_iter().for_each(|packet| self.launch(to, packet));
    }

    /// The frames on the rank's circuits that were due before this have arrived.
    fn clock_of_circuits(&self, rank: ContextRank) -> usize {
        if self.nodes[rank.index()].circuits_lag { 0 } else { self.clock }
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn is_joined(&self, one: ContextRank, other: ContextRank) -> bool {
        let half = |at: ContextRank, to| self.nodes[at.index()].halves.get(&to);
        half(one, other)
            .zip(half(other, one))
            .is_some_and(|(ours, theirs)| ours.theirs == Some(theirs.id) && theirs.theirs == Some(ours.id))
    }

    /// Moves a few more bytes of a transfer.
    fn advance(&mut self, me: ContextRank, moving: &mut Moving) {
        let Transfer { action, local, remote, len } = moving.transfer;
        if !self.is_joined(me, moving.peer) {
            moving.outcome = Some(Err(broken()));
            return;
        }
        let (ours, theirs): (&[_], &[_]) = match action {
            Action::Read => (&[Purpose::Destination], &[Purpose::Loan, Purpose::Window]),
            Action::Write => (&[Purpose::Source, Purpose::Destination], &[Purpose::Window]),
            Action::Atomic(_) => (&[Purpose::Destination], &[Purpose::Window]),
        };
        self.node(me).check(local, len, ours);
        self.node(moving.peer).check(remote, len, theirs);
        let part = (8 + self.dice.below(FRAME)).min(len - moving.done);
        let [here, there] = [local.0, remote.0]
            .map(|address| std::ptr::with_exposed_provenance_mut::<u8>(address as usize + moving.done));
        // SAFETY: both ranges are registered, and the tests free no memory that is.
        unsafe {
            match action {
                Action::Read => here.copy_from(there, part),
                Action::Write => here.copy_to(there, part),
                Action::Atomic(atomic) => unisono_net::Update::from(atomic)
                    .apply(std::ptr::slice_from_raw_parts_mut(there, 8), here),
            }
        }
        moving.done += part;
        moving.outcome = (moving.done == len).then_some(Ok(()));
    }
}

fn broken() -> Error {
    Error::system("transfer", "the circuit has ended")
}

struct Base {
    fabric: Fabric,
    me: ContextRank,
    ear: UnixStream,
}

impl Wire for Base {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        let mut state = self.fabric.lock();
        let (packet, luck) = (state.packet(self.me, head, payload), state.dice.below(5));
        let node = state.node(self.me);
        if node.held.contains_key(&to) || node.room == Some(0) || luck == 0 && !node.always_holds_back {
            return false;
        }
        node.room = node.room.map(|room| room - 1);
        match luck == 1 || node.always_holds_back {
            true => drop(node.held.insert(to, packet)),
            false => state.launch(to, packet),
        }
        true
    }

    fn holds_back(&self, to: ContextRank) -> bool {
        self.fabric.lock().node(self.me).held.contains_key(&to)
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        let state = &mut *self.fabric.lock();
        state.clock += 1;
        for to in Vec::from_iter(state.node(self.me).held.keys().copied()) {
            state.dice.one_in(3).then(|| state.hand_on(self.me, to));
        }
        let (node, dice) = (&mut state.nodes[self.me.index()], &mut state.dice);
        for packet in std::mem::take(&mut node.by_base) {
            if packet.due > state.clock || node.open.contains_key(&packet.from) {
                node.by_base.push(packet);
            } else if packet.payload.len() > 1 && dice.one_in(2) {
                node.open.insert(packet.from, (packet, 0));
            } else {
                sink.deliver(packet.from, &packet.head, &packet.payload, None);
            }
        }
        node.open.retain(|&from, (Packet { head, payload, .. }, done)| {
            let part = &payload[*done..][..1 + dice.below(payload.len() - *done)];
            // SAFETY: the sink gives room for the whole payload.
            unsafe { sink.place(from, head, payload.len()).add(*done).copy_from(part.as_ptr(), part.len()) };
            *done += part.len();
            (*done == payload.len()).then(|| sink.complete(from)).is_none()
        });
        for peer in std::mem::take(&mut node.closed) {
            match node.awaits_base(peer) {
                true => node.closed.push(peer),
                false => sink.lose(peer, Loss::Closed),
            }
        }
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        let mut state = self.fabric.lock();
        state.node(to).has_ended
            || !state.node(self.me).held.contains_key(&to) && !state.node(to).awaits_base(self.me)
    }

    fn forget(&mut self, peer: ContextRank) {
        self.fabric.lock().node(self.me).held.remove(&peer);
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        let mut state = self.fabric.lock();
        let node = state.node(self.me);
        node.is_armed = true;
        alarm.descriptors.push(self.ear.as_raw_fd());
        if node.by_base.len() + node.open.len() + node.held.len() + node.closed.len() > 0 {
            alarm.within(Duration::from_micros(50));
        }
    }

    fn disarm(&mut self) {
        _ = self.ear.read(&mut [0; 64]);
    }

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        let mut state = self.fabric.lock();
        let node = state.node(self.me);
        (node.has_ended, node.halves) = (true, BTreeMap::new());
        for node in state.nodes.iter_mut().filter(|node| !node.has_ended) {
            node.closed.push(self.me);
            node.ring();
        }
    }
}

struct Device {
    fabric: Fabric,
    me: ContextRank,
}

/// Keeps a region registered, and perhaps its memory.
struct Hold {
    device: Device,
    key: u32,
    _memory: Vec<u64>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.device.fabric.lock().node(self.device.me).regions.remove(&self.key);
    }
}

impl Device {
    fn region(&self, base: *mut u8, len: usize, purpose: Purpose, _memory: Vec<u64>) -> Region {
        let mut state = self.fabric.lock();
        let (key, start) = (state.next_serial(), base.expose_provenance() as u64);
        state.node(self.me).regions.insert(key, (start..start + len as u64, purpose));
        let hold = Hold { device: Self { fabric: self.fabric.clone(), me: self.me }, key, _memory };
        Region { base, local: [key; _], remote: [key; _], hold: Box::new(hold) }
    }
}

impl Wire for Device {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        let mut state = self.fabric.lock();
        assert!(state.node(self.me).has_circuit_to(to), "a frame goes only on a confirmed circuit");
        let (packet, has_room) = (state.packet(self.me, head, payload), !state.dice.one_in(5));
        if has_room && state.is_joined(self.me, to) {
            state.node(to).by_circuit.push(packet);
        }
        has_room
    }

    fn holds_back(&self, _: ContextRank) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        let state = &mut *self.fabric.lock();
        state.clock += 1;
        let (clock, node) = (state.clock_of_circuits(self.me), state.node(self.me));
        let shows = |packet: &mut Packet| packet.due < clock;
        for Packet { from, head, payload, .. } in Vec::from_iter(node.by_circuit.extract_if(.., shows)) {
            let lease = state.dice.one_in(2).then(|| state.next_serial());
            if sink.deliver(from, &head, &payload, lease.map(Lease)) {
                state.node(self.me).leases.insert(lease.expect("only a lease is kept"), payload);
            }
        }
        let mut all = std::mem::take(&mut state.node(self.me).moving);
        for moving in all.values_mut().filter(|moving| moving.outcome.is_none()) {
            state.dice.one_in(3).then(|| state.advance(self.me, moving));
        }
        let node = state.node(self.me);
        node.moving = all;
        // A device gives up only after the base wire has had time to deliver.
        let is_given_up = |node: &Node, peer| node.halves[&peer].has_failed && !node.awaits_base(peer);
        while let Some(peer) = node.halves.keys().copied().find(|&peer| is_given_up(node, peer)) {
            // What has come stays readable.
            let arrived = Vec::from_iter(node.by_circuit.extract_if(.., |packet| packet.from == peer));
            arrived.iter().for_each(|packet| _ = sink.deliver(peer, &packet.head, &packet.payload, None));
            node.end_circuit(peer);
            sink.lose(peer, Loss::Unreachable(broken()));
        }
    }

    fn give_back(&mut self, Lease(lease): Lease) {
        let mut state = self.fabric.lock();
        state.node(self.me).leases.remove(&lease).expect("a lease is given back once").fill(0xee);
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        let mut state = self.fabric.lock();
        let clock = state.clock_of_circuits(to);
        state.node(to).by_circuit.iter().all(|packet| packet.from != self.me || packet.due < clock)
            && state.node(self.me).moving.values().all(|moving| moving.peer != to || moving.outcome.is_some())
    }

    fn forget(&mut self, peer: ContextRank) {
        let mut state = self.fabric.lock();
        let clock = state.clock_of_circuits(peer);
        // A write of the peer's, which acknowledges frames, may yet find our half gone.
        if state.is_joined(self.me, peer) {
            state.node(peer).halves.entry(self.me).and_modify(|half| half.has_failed = half.is_confirmed);
        }
        state.node(peer).by_circuit.retain(|packet| packet.from != self.me || packet.due < clock);
        state.node(self.me).end_circuit(peer);
    }

    fn arm(&mut self, _: &mut Alarm) {}

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}

impl Circuits for Device {
    fn open(&mut self, peer: ContextRank) -> Result<Vec<u8>> {
        let mut state = self.fabric.lock();
        let (id, node) = (u64::from(state.next_serial()), state.node(self.me));
        assert!(node.halves.insert(peer, Half { id, ..Half::default() }).is_none(), "one circuit to a peer");
        node.most_circuits = node.most_circuits.max(node.halves.len());
        Ok(id.to_ne_bytes().to_vec())
    }

    fn join(&mut self, peer: ContextRank, theirs: &[u8]) -> Result<()> {
        let theirs = u64::from_ne_bytes(theirs.try_into().map_err(|_| broken())?);
        self.fabric.lock().node(self.me).halves.get_mut(&peer).unwrap().theirs = Some(theirs);
        Ok(())
    }

    fn confirm(&mut self, peer: ContextRank) {
        self.fabric.lock().node(self.me).halves.get_mut(&peer).unwrap().is_confirmed = true;
    }

    fn has_atomics(&self) -> bool {
        true
    }

    fn register(&mut self, memory: *const [u8], purpose: Purpose) -> Result<Region> {
        if self.fabric.lock().node(self.me).refuses_to_register {
            return Err(Error::unsupported("it may not be registered"));
        }
        Ok(self.region(memory.cast_mut().cast(), memory.len(), purpose, Vec::new()))
    }

    fn allocate(&mut self, len: usize, purpose: Purpose) -> Result<Region> {
        let mut memory = vec![0_u64; len.div_ceil(8)];
        Ok(self.region(memory.as_mut_ptr().cast(), len, purpose, memory))
    }

    unsafe fn start(&mut self, peer: ContextRank, transfer: Transfer) -> Ticket {
        let mut state = self.fabric.lock();
        let (ticket, node) = (u64::from(state.next_serial()), state.node(self.me));
        assert!(node.has_circuit_to(peer) && transfer.len > 0, "a transfer needs a circuit, and bytes");
        node.transfers += 1;
        node.moving.insert(ticket, Moving { peer, transfer, done: 0, outcome: None });
        Ticket(ticket)
    }

    fn curtail(&mut self, Ticket(ticket): Ticket) {
        let mut state = self.fabric.lock();
        let Moving { transfer, done, .. } = state.node(self.me).moving.get_mut(&ticket).unwrap();
        transfer.len = transfer.len.min(*done + FRAME);
    }

    fn outcome(&mut self, Ticket(ticket): Ticket) -> Option<Result<()>> {
        let mut state = self.fabric.lock();
        let moving = &mut state.node(self.me).moving;
        moving[&ticket].outcome.as_ref()?;
        moving.remove(&ticket)?.outcome
    }
}
