//! A network in memory, on a clock of its own, that loses, repeats and reorders packets as a seed says.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use unisono_core::{Address, Alarm, Datagrams, Error, Link, Result};

/// What Ethernet, IP and UDP add to a packet.
const FRAME_BYTES: usize = 42;
const GROUP: u8 = 1;

/// How the network treats packets. Chances are in percent, for each receiver of each packet.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub longest: usize,
    /// What has come beyond so many packets, and has not been received, is dropped.
    pub depth: usize,
    pub latency: Duration,
    pub loss: u32,
    /// A loss takes up to so many more packets to that receiver with it.
    pub burst: u32,
    pub duplication: u32,
    pub reordering: u32,
    /// The chance that a cut or altered copy comes too.
    pub damage: u32,
    /// The time that a byte takes on each endpoint's link, and how long a queue grows before it drops.
    pub shaping: Option<(Duration, Duration)>,
    /// The groups that an endpoint can join.
    pub most_groups: usize,
    /// An endpoint to which the switch passes no multicast, but for packets up to that length.
    pub deaf: Option<(usize, usize)>,
    /// An endpoint that has broken.
    pub broken: Option<usize>,
}

impl Weather {
    pub const FAIR: Self = Self {
        longest: 1472,
        depth: 2048,
        latency: Duration::from_micros(20),
        loss: 0,
        burst: 0,
        duplication: 0,
        reordering: 0,
        damage: 0,
        shaping: None,
        most_groups: usize::MAX,
        deaf: None,
        broken: None,
    };

    /// Some mixture of troubles, with short packets.
    pub fn draw(rng: &mut Rng) -> Self {
        let mut one_of = |all: &[u32]| all[rng.usize(..all.len())];
        Self {
            longest: one_of(&[96, 128, 200]) as usize,
            depth: one_of(&[4, 64, 2048]) as usize,
            loss: one_of(&[0, 1, 10]),
            burst: one_of(&[0, 0, 5]),
            duplication: one_of(&[0, 5]),
            reordering: one_of(&[0, 20]),
            damage: one_of(&[0, 0, 3]),
            ..Self::FAIR
        }
    }
}

#[derive(Default)]
struct Port {
    arrived: VecDeque<(usize, Vec<u8>)>,
    groups: Vec<u32>,
    sent_bytes: usize,
    busy_until: Option<Instant>,
    to_lose: u32,
    is_unshaped: bool,
}

struct State {
    weather: Weather,
    rng: Rng,
    now: Instant,
    ports: Vec<Port>,
    /// By time of arrival and order of sending: the sender, the receiver and the packet.
    flying: BTreeMap<(Instant, u64), (usize, usize, Vec<u8>)>,
    launched: u64,
    tape: Option<Vec<Vec<u8>>>,
    is_in_real_time: bool,
}

/// Packets arrive only when the test moves the clock.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn new(weather: Weather, seed: u64) -> Self {
        let (ports, flying, launched, is_in_real_time) = Default::default();
        let state = State {
            weather,
            rng: Rng::with_seed(seed),
            now: Instant::now(),
            ports,
            flying,
            launched,
            tape: None,
            is_in_real_time,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    /// One whose clock moves by itself, for stations.
    pub fn in_real_time(weather: Weather) -> Self {
        let network = Self::new(weather, 0);
        network.state().is_in_real_time = true;
        network
    }

    /// A new endpoint. They are numbered from 0.
    pub fn endpoint(&self) -> Endpoint {
        let ports = &mut self.state().ports;
        ports.push(Port::default());
        Endpoint { network: self.clone(), number: ports.len() - 1 }
    }

    /// An endpoint with the address of an earlier one, as after a restart.
    pub fn reopen(&self, number: usize) -> Endpoint {
        Endpoint { network: self.clone(), number }
    }

    /// Keeps a copy of each packet that is sent, until they are [fetched](Self::recorded).
    pub fn record(&self) {
        self.state().tape = Some(Vec::new());
    }

    pub fn recorded(&self) -> Vec<Vec<u8>> {
        self.state().tape.take().unwrap_or_default()
    }

    pub fn now(&self) -> Instant {
        self.state().now
    }

    /// Exempts an endpoint's link from [`Weather::shaping`].
    pub fn unshape(&self, endpoint: usize) {
        self.state().ports[endpoint].is_unshaped = true;
    }

    pub fn set_weather(&self, weather: Weather) {
        self.state().weather = weather;
    }

    /// Moves the clock to the next arrival or to the deadline, whichever is first. False if there is neither.
    pub fn advance(&self, deadline: Option<Instant>) -> bool {
        let arrival = self.state().flying.first_key_value().map(|((time, _), _)| *time);
        arrival.into_iter().chain(deadline).min().inspect(|&time| self.advance_to(time)).is_some()
    }

    pub fn advance_to(&self, time: Instant) {
        let state = &mut *self.state();
        state.now = state.now.max(time);
        while let Some(flight) = state.flying.first_entry().filter(|flight| flight.key().0 <= state.now) {
            let (from, to, packet) = flight.remove();
            if state.ports[to].arrived.len() < state.weather.depth {
                state.ports[to].arrived.push_back((from, packet));
            }
        }
    }

    /// What an endpoint's interface counter would show.
    pub fn sent_bytes(&self, endpoint: usize) -> usize {
        self.state().ports[endpoint].sent_bytes
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl State {
    fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.rng.u32(..100) < percent
    }

    /// When the packet has left its sender's link, unless the queue is full.
    fn depart(&mut self, from: usize, len: usize) -> Option<Instant> {
        let port = &mut self.ports[from];
        let (per_byte, queue) = self.weather.shaping.filter(|_| !port.is_unshaped).unwrap_or_default();
        let start = port.busy_until.map_or(self.now, |busy| busy.max(self.now));
        (start <= self.now + queue).then(|| {
            port.sent_bytes += len + FRAME_BYTES;
            *port.busy_until.insert(start + per_byte * (len + FRAME_BYTES) as u32)
        })
    }

    fn carry(&mut self, from: usize, to: usize, packet: &[u8], departure: Instant) {
        let Weather { loss, burst, duplication, damage, .. } = self.weather;
        if self.ports[to].to_lose == 0 && self.chance(loss) {
            self.ports[to].to_lose = 1 + self.rng.u32(..=burst);
        }
        if let Some(left) = self.ports[to].to_lose.checked_sub(1) {
            return self.ports[to].to_lose = left;
        }
        if self.chance(damage) {
            let (mut copy, at) = (packet.to_vec(), self.rng.usize(..packet.len()));
            match self.rng.bool() {
                true => copy.truncate(at),
                false => copy[at] ^= 1 << self.rng.u8(..8),
            }
            self.launch(from, to, copy, departure);
        }
        for _ in 0..=u32::from(self.chance(duplication)) {
            self.launch(from, to, packet.to_vec(), departure);
        }
    }

    fn launch(&mut self, from: usize, to: usize, packet: Vec<u8>, departure: Instant) {
        let trips = if self.chance(self.weather.reordering) { 1 << self.rng.u32(1..8) } else { 1 };
        self.launched += 1;
        self.flying.insert((departure + self.weather.latency * trips, self.launched), (from, to, packet));
    }
}

pub struct Endpoint {
    network: Network,
    number: usize,
}

fn address(tag: u8, number: u32) -> Address {
    let mut address = Address([tag; 32]);
    address.0[..4].copy_from_slice(&number.to_le_bytes());
    address
}

impl Datagrams for Endpoint {
    fn name(&self) -> &'static str {
        "udp"
    }

    fn address(&self) -> Address {
        address(0, self.number as u32)
    }

    fn longest(&self) -> usize {
        self.network.state().weather.longest
    }

    fn depth(&self) -> usize {
        self.network.state().weather.depth
    }

    fn link(&self) -> Link {
        Link { latency_ns: 2e4, overhead_ns: 2e3, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 }
    }

    fn send(&mut self, to: &Address, packets: &[&[u8]]) -> usize {
        let state = &mut *self.network.state();
        let number: u32 = bytemuck::pod_read_unaligned(&to.0[..4]);
        for packet in packets {
            assert!(packet.len() <= state.weather.longest, "a packet of {} bytes is too long", packet.len());
            state.tape.iter_mut().for_each(|tape| tape.push(packet.to_vec()));
            let Some(departure) = state.depart(self.number, packet.len()) else { continue };
            for port in 0..state.ports.len() {
                let is_addressed = match to.0[4] {
                    GROUP => {
                        state.ports[port].groups.contains(&number)
                            && state
                                .weather
                                .deaf
                                .is_none_or(|(deaf, heard)| deaf != port || packet.len() <= heard)
                    }
                    _ => port == number as usize,
                };
                if is_addressed {
                    state.carry(self.number, port, packet, departure);
                }
            }
        }
        packets.len()
    }

    fn receive(&mut self, each: &mut dyn FnMut(Option<Address>, &mut [u8])) -> usize {
        if self.network.state().is_in_real_time {
            self.network.advance_to(Instant::now());
        }
        let arrived = std::mem::take(&mut self.network.state().ports[self.number].arrived);
        arrived.into_iter().map(|(from, mut packet)| each(Some(address(0, from as u32)), &mut packet)).count()
    }

    fn join(&mut self, group: u32) -> Result<Address> {
        let state = &mut *self.network.state();
        let groups = &mut state.ports[self.number].groups;
        if groups.len() >= state.weather.most_groups {
            return Err(Error::system("join a multicast group", "the adapter has no more"));
        }
        groups.push(group);
        Ok(address(GROUP, group))
    }

    fn leave(&mut self, group: u32) {
        let groups = &mut self.network.state().ports[self.number].groups;
        groups.remove(groups.iter().position(|&joined| joined == group).expect("it has joined"));
    }

    fn check(&self) -> Result<()> {
        let is_broken = self.network.state().weather.broken == Some(self.number);
        if is_broken { Err(Error::system("send", "the adapter has failed")) } else { Ok(()) }
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        alarm.within(Duration::from_millis(1));
    }
}
