//! Gives circuits to the peers that this rank talks to most, and takes them from those that have gone cold.
//!
//! Either side proposes, and the other proposes back or declines. Each says `Ready` when it has joined the
//! halves, and sends on the circuit once it has heard that. To end one, each says `HangUp` when nothing of
//! its own is left on it. Frames are numbered above the wires, so no order is lost in a change.

use std::time::{Duration, Instant};

use unisono_core::{ContextRank, Error, Result};

use crate::frame::Frame;
use crate::hub::Hub;
use crate::liveness::Fate;
use crate::peer::cost;

/// A peer earns a circuit with about this many short frames, or one long one.
const EARNING_FRAMES: u32 = 16;
/// A peer that could not have one is thought of again after this many frames.
const FRAMES_BETWEEN_TRIES: u32 = 64;
/// How many times hotter a peer must be than the one whose circuit it takes.
const ADVANTAGE: u64 = 4;
/// Connecting takes a real device about a millisecond.
const BETWEEN_REPLACEMENTS: Duration = Duration::from_millis(100);
const HALF_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Absent,
    Proposed,
    Joined,
    Up,
    /// Nothing new starts on it, but for reads of the peer's loans.
    Ending {
        has_hung_up: bool,
        has_heard: bool,
    },
}

#[derive(Default)]
pub struct Circuit {
    state: State,
    /// The cost of recent traffic, both ways.
    heat: u64,
    frames_until_try: u32,
    /// Our loans and transfers that need it.
    pub users: u32,
}

impl Circuit {
    #[inline(always)]
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up)
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        !matches!(self.state, State::Absent)
    }

    /// Counts a frame on the base wire. False if it is time to think of a circuit again.
    #[inline(always)]
    pub fn lets_pass(&mut self) -> bool {
        self.frames_until_try.checked_sub(1).map(|left| self.frames_until_try = left).is_some()
    }

    /// Whether the peer's loans can be read on it.
    pub fn is_readable(&self) -> bool {
        matches!(self.state, State::Up | State::Ending { .. })
    }

    pub fn has_hung_up(&self) -> bool {
        matches!(self.state, State::Ending { has_hung_up: true, .. })
    }

    #[inline(always)]
    pub fn warm(&mut self, cost: u32) {
        self.heat += u64::from(cost);
    }
}

pub struct Switchboard {
    /// The peers whose circuits exist.
    pub holders: Vec<ContextRank>,
    ending: Vec<ContextRank>,
    cooled: Instant,
    replaced: Instant,
}

impl Default for Switchboard {
    fn default() -> Self {
        Self { holders: Vec::new(), ending: Vec::new(), cooled: Instant::now(), replaced: Instant::now() }
    }
}

impl Switchboard {
    pub fn is_changing(&self) -> bool {
        !self.ending.is_empty()
    }
}

impl Hub {
    /// Notes that there is data for the peer. False if that must wait for a circuit.
    pub fn may_carry(&mut self, to: ContextRank) -> bool {
        let has_circuits = self.wires.circuits.is_some();
        if has_circuits && self.options.most_circuits.is_none() {
            return self.insist(to);
        }
        let peer = self.sorter.peers.of(to);
        let (is_gone, circuit) = (peer.fate.is_some(), &mut peer.circuit);
        let is_cold = has_circuits && circuit.heat < u64::from(EARNING_FRAMES * cost(0));
        if !(is_gone || is_cold || circuit.exists() || circuit.lets_pass()) {
            circuit.frames_until_try = FRAMES_BETWEEN_TRIES;
            // Without a circuit, the base wire serves on.
            (has_circuits && self.make_room(to)).then(|| self.propose(to, false));
        }
        true
    }

    /// Whether the circuit is up. If there is none, one is made, even beyond the usual number.
    pub fn insist(&mut self, to: ContextRank) -> bool {
        let peer = self.peer(to);
        if !peer.circuit.exists()
            && peer.fate.is_none()
            && let Err(error) = self.propose(to, true)
        {
            self.give_up(to, Fate::Unreachable(error));
        }
        self.peer(to).circuit.is_up()
    }

    pub fn hear_proposal(&mut self, from: ContextRank, insists: bool, half: &[u8]) {
        let state = self.peer(from).circuit.state;
        let is_welcome = match state {
            _ if self.wires.circuits.is_none() => return,
            State::Absent => insists || self.make_room(from),
            State::Proposed => true,
            State::Joined | State::Up | State::Ending { .. } => return,
        };
        match is_welcome.then(|| self.join(from, insists, half)) {
            Some(Ok(())) => self.post(from, Frame::Ready, &[]),
            failed => {
                self.disconnect(from);
                self.post(from, Frame::Decline, &[]);
                if let Some(Err(error)) = failed.filter(|_| insists) {
                    self.give_up(from, Fate::Unreachable(error));
                }
            }
        }
    }

    pub fn hear_ready(&mut self, from: ContextRank) {
        if self.peer(from).circuit.state == State::Joined {
            self.circuits().confirm(from);
            self.peer(from).circuit.state = State::Up;
        }
    }

    pub fn hear_decline(&mut self, from: ContextRank) {
        if matches!(self.peer(from).circuit.state, State::Proposed | State::Joined) {
            self.disconnect(from);
            if self.options.most_circuits.is_none() {
                let cause = "it could not make a queue pair; add `ud` to UNISONO_TRANSPORTS";
                self.give_up(from, Fate::Unreachable(Error::system("connect to it", cause)));
            }
        }
    }

    pub fn hear_hang_up(&mut self, from: ContextRank) {
        self.begin_to_end(from);
        if let State::Ending { has_heard, .. } = &mut self.peer(from).circuit.state {
            *has_heard = true;
        }
        self.tend_circuits();
    }

    /// Takes the circuits that are ending as far as they go.
    pub fn tend_circuits(&mut self) {
        for index in (0..self.switchboard.ending.len()).rev() {
            let peer = self.switchboard.ending[index];
            let Circuit { state: State::Ending { mut has_hung_up, has_heard }, users, .. } =
                self.peer(peer).circuit
            else {
                continue;
            };
            if !has_hung_up && users == 0 && self.circuits().is_settled(peer) {
                has_hung_up = true;
                self.peer(peer).circuit.state = State::Ending { has_hung_up, has_heard };
                self.post(peer, Frame::HangUp, &[]);
            }
            if has_hung_up && has_heard {
                self.disconnect(peer);
            }
        }
    }

    pub fn cool_down(&mut self) {
        if self.switchboard.holders.is_empty() || self.switchboard.cooled.elapsed() < HALF_LIFE {
            return;
        }
        self.switchboard.cooled = Instant::now();
        for index in 0..self.sorter.peers.known.len() {
            self.peer(self.sorter.peers.known[index]).circuit.heat /= 2;
        }
    }

    /// Starts nothing more on the peer's circuit.
    pub fn freeze(&mut self, peer: ContextRank) {
        self.switchboard.ending.retain(|&ending| ending != peer);
        self.peer(peer).circuit.frames_until_try = 0;
        if self.peer(peer).circuit.exists() {
            self.peer(peer).circuit.state = State::Ending { has_hung_up: true, has_heard: false };
        }
    }

    /// Frees the peer's circuit, whatever is on it.
    pub fn disconnect(&mut self, peer: ContextRank) {
        if std::mem::take(&mut self.peer(peer).circuit.state) != State::Absent {
            self.circuits().forget(peer);
            self.switchboard.holders.retain(|&holder| holder != peer);
            self.switchboard.ending.retain(|&ending| ending != peer);
        }
    }

    fn propose(&mut self, to: ContextRank, insists: bool) -> Result<()> {
        let half = self.circuits().open(to)?;
        self.peer(to).circuit.state = State::Proposed;
        self.switchboard.holders.push(to);
        if to == self.options.me {
            return self.join(to, insists, &half).map(|()| self.hear_ready(to));
        }
        self.post(to, Frame::Propose { insists }, &half);
        Ok(())
    }

    fn join(&mut self, peer: ContextRank, insists: bool, half: &[u8]) -> Result<()> {
        if !self.peer(peer).circuit.exists() {
            self.propose(peer, insists)?;
        }
        self.circuits().join(peer, half)?;
        self.peer(peer).circuit.state = State::Joined;
        Ok(())
    }

    /// Whether another circuit may be made now. If not, a much colder peer's may begin to end.
    fn make_room(&mut self, candidate: ContextRank) -> bool {
        let Self { switchboard, sorter, options, .. } = self;
        if options.most_circuits.is_none_or(|most| switchboard.holders.len() < most as usize) {
            return true;
        }
        let circuit = |rank: ContextRank| sorter.peers.get(rank).map(|peer| &peer.circuit);
        let others = switchboard.holders.iter().filter(|&&holder| holder != options.me);
        let up = others.filter_map(|&holder| Some((circuit(holder).filter(|its| its.is_up())?.heat, holder)));
        if let Some((heat, coldest)) = up.min()
            && circuit(candidate).is_some_and(|its| its.heat > ADVANTAGE * heat)
            && switchboard.replaced.elapsed() >= BETWEEN_REPLACEMENTS
        {
            switchboard.replaced = Instant::now();
            self.begin_to_end(coldest);
        }
        false
    }

    fn begin_to_end(&mut self, peer: ContextRank) {
        let circuit = &mut self.peer(peer).circuit;
        if circuit.is_up() {
            circuit.state = State::Ending { has_hung_up: false, has_heard: false };
            // Or its next frame would take back the place that it is giving up.
            circuit.frames_until_try = FRAMES_BETWEEN_TRIES;
            self.switchboard.ending.push(peer);
        }
    }
}
