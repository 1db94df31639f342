//! Tells a slow peer from one that is gone, and leaves in good order.
//!
//! Silence proves nothing, since a stopped process is silent too. Only the peer's kernel or device can say
//! that it has ended.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use unisono_core::{ContextRank, Envelope, Error, ErrorKind, Loss, PeerState};

use crate::frame::Frame;
use crate::hub::Hub;
use crate::sorter::Chore;

/// A peer that is waited for is left in peace this long.
const GRACE: Duration = Duration::from_millis(200);
const BETWEEN_QUERIES: Duration = Duration::from_secs(1);
/// A peer that has said farewell may yet need to hear that we have it.
const SEEING_OFF: Duration = Duration::from_secs(5);

pub enum Fate {
    Left,
    Dead,
    Unreachable(Error),
}

/// What has been asked of a silent peer, and what it has answered.
#[derive(Default)]
pub struct Vigil {
    /// The frame that was next from it at the last inquiry, and when it is next to be asked.
    silence: Option<(u32, Instant)>,
    owes_answer: bool,
    answer: Option<Option<Envelope>>,
}

impl Vigil {
    pub fn hear(&mut self, call: Option<Envelope>) {
        (self.owes_answer, self.answer) = (false, Some(call));
    }
}

/// The peers that have left, and when.
pub type Departed = VecDeque<(ContextRank, Instant)>;

impl Hub {
    pub fn inspect(&self, rank: ContextRank) -> PeerState {
        let Some(peer) = self.sorter.peers.get(rank) else { return PeerState::Silent };
        match peer.fate {
            Some(Fate::Dead) => PeerState::Dead,
            // Those who wait for one that is out of reach hear why from their next receive.
            Some(Fate::Left | Fate::Unreachable(_)) => PeerState::Left,
            None => peer.vigil.answer.map_or(PeerState::Silent, PeerState::Alive),
        }
    }

    /// Asks after a peer, if it has been silent for some time.
    pub fn inquire(&mut self, rank: ContextRank) {
        if self.is_due(rank) {
            self.ask(rank);
        }
    }

    pub fn ask(&mut self, rank: ContextRank) {
        // A stopped peer gets one query, however long it stays so.
        if !std::mem::replace(&mut self.peer(rank).vigil.owes_answer, true) {
            self.post(rank, Frame::Query, &[]);
        }
    }

    pub fn is_gone(&self, rank: ContextRank) -> bool {
        self.inspect(rank).is_gone()
    }

    /// An error if the peer is gone.
    pub fn require(&mut self, rank: ContextRank) -> Result<(), Error> {
        match &self.peer(rank).fate {
            None => Ok(()),
            Some(Fate::Left) => Err(Error::new(ErrorKind::PeerLost, "it has left the job")),
            Some(Fate::Dead) => Err(Error::new(ErrorKind::PeerLost, "it has died")),
            Some(Fate::Unreachable(error)) => Err(error.clone()),
        }
    }

    pub fn mourn(&mut self, rank: ContextRank, loss: Loss) {
        // Its farewell may have come by another wire.
        self.gather();
        let says_farewell =
            |(from, chore): &(_, Chore)| *from == rank && matches!(chore, Chore::Act(Frame::Farewell, _));
        if self.sorter.chores.iter().any(says_farewell) {
            return;
        }
        let peer = self.peer(rank);
        let fate = match loss {
            // One that leaves in good order says so only to those that it has talked to.
            Loss::Closed if peer.has_spoken => Fate::Dead,
            Loss::Closed => Fate::Unreachable(Error::new(ErrorKind::PeerLost, "it has ended")),
            Loss::Unreachable(error) => Fate::Unreachable(error),
        };
        self.give_up(rank, fate);
    }

    pub fn see_off(&mut self, rank: ContextRank) {
        self.seal(rank, Fate::Left);
        self.departed.push_back((rank, Instant::now()));
    }

    pub fn give_up(&mut self, rank: ContextRank, fate: Fate) {
        self.seal(rank, fate);
        self.forget(rank);
    }

    pub fn forget_departed(&mut self) {
        while let Some(&(rank, _)) = self.departed.front().filter(|(_, when)| when.elapsed() >= SEEING_OFF) {
            self.departed.pop_front();
            self.forget(rank);
        }
    }

    /// Says farewell, and waits until all that was sent has arrived or can no longer.
    pub fn leave(&mut self) {
        let (start, mut told, me) = (Instant::now(), 0, self.options.me);
        let mut unsettled = Vec::new();
        loop {
            self.poll_all();
            while let Some(&rank) = self.sorter.peers.known.get(told) {
                told += 1;
                if rank != me {
                    self.freeze(rank);
                    self.post(rank, Frame::Farewell, &[]);
                    unsettled.push(rank);
                }
            }
            unsettled.retain(|&rank| !self.is_settled(rank));
            unsettled.iter().for_each(|&rank| _ = self.is_due(rank));
            if unsettled.is_empty() || start.elapsed() >= self.options.linger {
                return;
            }
            std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(5)));
        }
    }

    fn is_settled(&mut self, rank: ContextRank) -> bool {
        // Asking also hurries the wire's acknowledgements, which a peer that is leaving waits for.
        let on_base = self.wires.base.is_settled(rank);
        let on_circuit = !self.peer(rank).circuit.exists() || self.circuits().is_settled(rank);
        let peer = self.peer(rank);
        peer.fate.is_some() || on_base && on_circuit && peer.backlog.is_empty()
    }

    /// Whether it is time to ask after a silent peer again. If so, its node is asked too.
    fn is_due(&mut self, rank: ContextRank) -> bool {
        let (peer, now) = (self.sorter.peers.of(rank), Instant::now());
        match peer.vigil.silence {
            _ if peer.fate.is_some() => false,
            Some((expected, due)) if expected == peer.expected && now >= due => {
                peer.vigil.silence = Some((expected, now + BETWEEN_QUERIES));
                self.wires.lifeline.as_mut().unwrap_or(&mut self.wires.base).watch(rank);
                true
            }
            Some((expected, _)) if expected == peer.expected => false,
            _ => {
                peer.vigil.silence = Some((peer.expected, now + GRACE));
                false
            }
        }
    }

    fn seal(&mut self, rank: ContextRank, fate: Fate) {
        self.freeze(rank);
        self.lent.write_off(rank);
        let peer = self.peer(rank);
        peer.fate.get_or_insert(fate);
        peer.backlog.clear();
    }

    fn forget(&mut self, rank: ContextRank) {
        // The gap before these will never close.
        std::mem::take(&mut self.peer(rank).early).into_values().for_each(|(_, payload)| self.free(payload));
        self.disconnect(rank);
        self.wires.base.forget(rank);
        self.wires.lifeline.iter_mut().for_each(|lifeline| lifeline.forget(rank));
    }
}
