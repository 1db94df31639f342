//! All the state of the network, and how frames go out and come in.

use std::ptr::slice_from_raw_parts;
use std::time::Duration;

use unisono_core::{Circuits, ContextRank, Envelope, Form, Key, Link, Result, Wire};

use crate::bounce::Bounce;
use crate::frame::{Frame, Header, SEQUENCES};
use crate::liveness::{Departed, Fate};
use crate::loans::Lent;
use crate::parts::Parts;
use crate::peer::{Peer, Piece, cost};
use crate::pool::Payload;
use crate::sorter::{Chore, Sorter};
use crate::switchboard::Switchboard;
use crate::tallies::Retired;
use crate::windows::Windows;

/// What all peers together may have in flight to one rank, unless that leaves each less than a few frames.
const CREDIT_IN_ALL: usize = 256 << 20;

/// The wires of one rank. All ranks of a job have the same kinds.
pub struct Wires {
    /// It reaches every peer.
    pub base: Box<dyn Wire>,
    /// For the peers that this rank talks to most.
    pub circuits: Option<Box<dyn Circuits>>,
    /// It carries nothing, but knows a dead peer from a stopped one, where the base wire cannot.
    pub lifeline: Option<Box<dyn Wire>>,
}

impl Wires {
    /// The wire that carries the most.
    pub fn fastest(&self) -> &dyn Wire {
        self.circuits.as_deref().map_or(&*self.base, |circuits| circuits)
    }

    pub(crate) fn each(&mut self) -> impl Iterator<Item = &mut (dyn Wire + 'static)> {
        let circuits = self.circuits.as_deref_mut().map(|circuits| circuits as &mut dyn Wire);
        [&mut *self.base].into_iter().chain(circuits).chain(self.lifeline.as_deref_mut())
    }
}

/// How a [`Network`](crate::Network) is to behave.
pub struct Options {
    /// This rank.
    pub me: ContextRank,
    /// The ranks of the job.
    pub ranks: u32,
    /// What all ranks agree to take the network's speed for.
    pub link: Link,
    /// How many peers may have a circuit. `None` if every message must wait for one.
    pub most_circuits: Option<u32>,
    /// The shortest buffer that a device reads or writes where it lies.
    pub shortest_loan: usize,
    /// How long closing may wait for a peer to take what was sent.
    pub linger: Duration,
    /// This rank's latest call, for peers that ask.
    pub last_call: Box<dyn Fn() -> Option<Envelope> + Send>,
}

pub struct Hub {
    /// First, so that the devices let go of memory before that is freed.
    pub wires: Wires,
    pub sorter: Sorter,
    pub options: Options,
    /// The longest payload of a frame on any wire.
    pub frame_bytes: usize,
    /// The credit that each peer starts with, and the most that it is asked for at once.
    pub window: u32,
    /// The peers that have a backlog.
    backlogged: Vec<ContextRank>,
    pub switchboard: Switchboard,
    pub bounce: Bounce,
    pub lent: Lent,
    pub windows: Windows,
    pub parts: Parts,
    pub retired: Retired,
    pub departed: Departed,
}

// SAFETY: its pointers lead to memory that it owns or has been promised, and that belongs to no thread.
unsafe impl Send for Hub {}

impl Hub {
    pub fn new(mut wires: Wires, options: Options) -> Self {
        wires.base.only_watch(false);
        wires.lifeline.iter_mut().for_each(|lifeline| lifeline.only_watch(true));
        let base = wires.base.capabilities();
        let frame_bytes = base.fragment_bytes.min(wires.fastest().capabilities().fragment_bytes);
        let share = (CREDIT_IN_ALL / options.ranks as usize).min(base.buffered_bytes);
        let (backlogged, switchboard, bounce, lent, windows, parts, retired, departed) = Default::default();
        Self {
            window: (share as u32).max(2 * cost(frame_bytes)),
            sorter: Sorter::new(options.ranks),
            wires,
            options,
            frame_bytes,
            backlogged,
            switchboard,
            bounce,
            lent,
            windows,
            parts,
            retired,
            departed,
        }
    }

    #[inline(always)]
    pub fn peer(&mut self, rank: ContextRank) -> &mut Peer {
        self.sorter.peers.of(rank)
    }

    /// # Panics
    /// If there are none.
    pub fn circuits(&mut self) -> &mut dyn Circuits {
        self.wires.circuits.as_deref_mut().expect("only a hub with circuits gets here")
    }

    /// See [`Transport::send`](unisono_core::Transport::send).
    ///
    /// # Safety
    /// The payload is readable.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        to: ContextRank,
        envelope: &Envelope,
        payload: *const [u8],
    ) -> Option<usize> {
        let (peer, len) = (self.sorter.peers.of(to), payload.len());
        // The common case, a piece that goes at once with nothing to decide, is kept short.
        if !peer.was_refused && len <= self.frame_bytes && has_credit(peer, len, self.window) {
            let frame = Frame::Piece(Form::Last, *envelope);
            // SAFETY: the caller's promise.
            unsafe {
                if peer.circuit.is_up() {
                    if self
                        .wires
                        .circuits
                        .as_mut()
                        .is_some_and(|circuits| transmit(&mut **circuits, to, peer, frame, payload))
                    {
                        return Some(len);
                    }
                } else if peer.circuit.lets_pass()
                    && transmit(&mut *self.wires.base, to, peer, frame, payload)
                {
                    return self.conclude_send(to, &envelope.key, true).then_some(len);
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.send_in_full(to, envelope, payload) }
    }

    #[inline(never)]
    unsafe fn send_in_full(
        &mut self,
        to: ContextRank,
        envelope: &Envelope,
        payload: *const [u8],
    ) -> Option<usize> {
        if envelope.key.part.is_notice() && payload.len() <= self.frame_bytes {
            // SAFETY: the caller's promise.
            self.post(to, Frame::Piece(Form::Last, *envelope), unsafe { bytes(payload) });
            return Some(payload.len());
        }
        let len = payload.len().min(self.frame_bytes);
        let form = if len < payload.len() { Form::More } else { Form::Last };
        let held = self.peer(to).held_back.iter().position(|key| *key == envelope.key);
        let is_taken = match held {
            Some(held) => {
                self.peer(to).held_back.swap_remove(held);
                self.wires.base.flush(to);
                // A peer may have taken it, ended its own call and left.
                matches!(self.peer(to).fate, None | Some(Fate::Left))
            }
            // SAFETY: the caller's promise.
            None => unsafe { self.send_piece(to, form, envelope, slice_from_raw_parts(payload.cast(), len)) },
        };
        self.conclude_send(to, &envelope.key, is_taken).then_some(len)
    }

    /// Whether the caller may take its piece for sent. A call must not end while the wire holds its piece back,
    /// or the peer would wait for the agent.
    #[inline(never)]
    fn conclude_send(&mut self, to: ContextRank, key: &Key, is_taken: bool) -> bool {
        let is_held = is_taken && !key.part.is_notice() && self.wires.base.holds_back(to);
        let peer = self.sorter.peers.of(to);
        peer.held_back.extend(is_held.then_some(*key));
        peer.was_refused = !is_taken || !peer.held_back.is_empty();
        if is_taken && !is_held {
            return true;
        }
        // While the caller is receiving from the peer anyway, a poll would only take frames before they are wanted.
        if std::mem::replace(&mut peer.freed_at_refusal, peer.freed) == peer.freed {
            self.poll_peer(to);
            self.wires.circuits.is_some().then(|| self.poll_wires());
        }
        false
    }

    /// See [`Transport::is_behind`](unisono_core::Transport::is_behind). A piece that was only held back,
    /// and has since gone, waits for nobody.
    pub fn is_behind(&mut self, to: ContextRank) -> bool {
        let peer = self.sorter.peers.of(to);
        peer.was_refused && (peer.held_back.is_empty() || self.wires.base.holds_back(to))
    }

    /// False if there is no credit, no room, or no circuit where one is needed.
    ///
    /// # Safety
    /// The payload is readable, and fits in a frame.
    pub unsafe fn send_piece(
        &mut self,
        to: ContextRank,
        form: Form,
        envelope: &Envelope,
        payload: *const [u8],
    ) -> bool {
        has_credit(self.sorter.peers.of(to), payload.len(), self.window)
            && self.may_carry(to)
            // SAFETY: the caller's promise.
            && unsafe { self.try_send(to, Frame::Piece(form, *envelope), payload) }
    }

    /// Gives a frame to the wire that suits it. False if that has no room.
    ///
    /// # Safety
    /// The payload is readable, and fits in a frame.
    pub unsafe fn try_send(&mut self, to: ContextRank, frame: Frame, payload: *const [u8]) -> bool {
        let peer = self.sorter.peers.of(to);
        let wire: &mut dyn Wire = match &mut self.wires.circuits {
            Some(circuits) if peer.circuit.is_up() && !frame.must_wake() => &mut **circuits,
            _ => &mut *self.wires.base,
        };
        // SAFETY: the caller's promise.
        peer.fate.is_none() && unsafe { transmit(wire, to, peer, frame, payload) }
    }

    /// Sends a frame now, or as soon as there is room. Such frames keep their order.
    pub fn post(&mut self, to: ContextRank, frame: Frame, payload: &[u8]) {
        let is_first = self.peer(to).backlog.is_empty();
        // SAFETY: callers pass payloads that fit.
        if self.peer(to).fate.is_some() || is_first && unsafe { self.try_send(to, frame, payload) } {
            return;
        }
        self.peer(to).backlog.push_back((frame, payload.to_vec()));
        self.backlogged.extend(is_first.then_some(to));
    }

    /// The peer's next piece that has not been handed out.
    #[inline(always)]
    pub fn next_piece(&mut self, from: ContextRank) -> Result<Option<&Piece>> {
        if Some(self.peer(from)).is_some_and(|peer| peer.handed == peer.inbox.len()) {
            self.poll_peer(from);
        }
        let peer = self.peer(from);
        match (peer.inbox.get(peer.handed), &peer.fate) {
            (None, Some(Fate::Unreachable(error))) => Err(error.clone()),
            (piece, _) => Ok(piece),
        }
    }

    /// Frees the peer's oldest piece.
    #[inline(always)]
    pub fn release(&mut self, from: ContextRank) {
        let peer = self.sorter.peers.of(from);
        let piece = peer.inbox.pop_front().expect("only a received piece is released");
        (peer.handed, peer.freed) = (peer.handed - 1, peer.freed.wrapping_add(piece.cost));
        let owes_credit = peer.freed.wrapping_sub(peer.told) >= self.window / 4 && peer.backlog.is_empty();
        self.free(piece.payload);
        if owes_credit {
            self.post(from, Frame::Credit, &[]);
        }
    }

    #[inline(always)]
    pub fn free(&mut self, payload: Payload) {
        if let Some(lease) = self.sorter.pool.recycle(payload) {
            // Where there are circuits, the base wire makes no leases.
            match &mut self.wires.circuits {
                Some(circuits) => circuits.give_back(lease),
                None => self.wires.base.give_back(lease),
            }
        }
    }

    /// Looks where the peer's next frame will be.
    #[inline(always)]
    pub fn poll_peer(&mut self, from: ContextRank) {
        let peer = self.sorter.peers.of(from);
        let (has_circuit, needs_base) =
            (peer.circuit.exists(), !peer.circuit.is_up() || !peer.early.is_empty());
        if needs_base {
            self.wires.base.poll_peer(from, &mut self.sorter);
        }
        if has_circuit {
            self.with_circuits(|circuits, sorter| circuits.poll_peer(from, sorter));
        }
        self.catch_up();
    }

    /// Polls the wires that carry frames.
    pub fn poll_wires(&mut self) {
        self.gather();
        self.catch_up();
        self.reap_transfers();
        self.tend_circuits();
    }

    /// Does all that can be done without waiting.
    pub fn poll_all(&mut self) {
        if let Some(lifeline) = &mut self.wires.lifeline {
            lifeline.poll(&mut self.sorter);
        }
        self.poll_wires();
        self.announce_retirements();
        self.cool_down();
        self.forget_departed();
    }

    /// Takes what the wires have, and acts on none of it.
    pub fn gather(&mut self) {
        self.wires.base.poll(&mut self.sorter);
        self.with_circuits(|circuits, sorter| circuits.poll(sorter));
    }

    #[inline(always)]
    pub fn with_circuits(&mut self, poll: impl FnOnce(&mut dyn Circuits, &mut Sorter)) {
        if let Some(circuits) = &mut self.wires.circuits {
            self.sorter.polls_circuits = true;
            poll(&mut **circuits, &mut self.sorter);
            self.sorter.polls_circuits = false;
        }
    }

    /// Whether there is work that no wire will ring for.
    pub fn has_loose_ends(&self) -> bool {
        // A frame that has overtaken one on a circuit waits for that, which may wake nobody.
        let has_gap = |&holder| self.sorter.peers.get(holder).is_some_and(|peer| !peer.early.is_empty());
        !self.backlogged.is_empty()
            || self.switchboard.is_changing()
            || self.switchboard.holders.iter().any(has_gap)
    }

    #[inline(always)]
    fn catch_up(&mut self) {
        if !self.sorter.chores.is_empty() || !self.backlogged.is_empty() {
            self.do_chores();
            self.send_backlogs();
        }
    }

    fn do_chores(&mut self) {
        while let Some((from, chore)) = self.sorter.chores.pop_front() {
            match chore {
                Chore::Act(frame, payload) if self.peer(from).fate.is_none() => {
                    self.act(from, frame, payload.as_slice());
                    self.sorter.pool.recycle(payload);
                }
                Chore::Act(..) => {}
                Chore::Mourn(loss) => self.mourn(from, loss),
            }
        }
    }

    fn act(&mut self, from: ContextRank, frame: Frame, payload: &[u8]) {
        match frame {
            Frame::Piece(..) | Frame::Credit => {}
            Frame::Return(ticket) => self.take_back(from, ticket),
            Frame::Revoke(ticket) => self.give_up_loan(from, ticket),
            Frame::Propose { insists } => self.hear_proposal(from, insists, payload),
            Frame::Ready => self.hear_ready(from),
            Frame::Decline => self.hear_decline(from),
            Frame::HangUp => self.hear_hang_up(from),
            Frame::Query => self.post(from, Frame::Answer((self.options.last_call)()), &[]),
            Frame::Answer(call) => self.peer(from).vigil.hear(call),
            Frame::Farewell => self.see_off(from),
            Frame::Retire(name) => self.retired.hear(from, name),
            Frame::Put(place, receipt) => {
                self.windows.store(from, place, payload);
                self.give_receipt(from, receipt);
            }
            Frame::Update(place, receipt) => {
                self.windows.update_unseen(from, place, payload);
                self.give_receipt(from, receipt);
            }
            Frame::Receipt(number, is_stored) => self.hear_receipt(from, number, is_stored),
            Frame::Request(number, request) => self.serve(from, number, request, payload),
            Frame::Reply { number, is_served } => self.hear_reply(from, number, is_served.then_some(payload)),
        }
    }

    fn send_backlogs(&mut self) {
        let mut backlogged = std::mem::take(&mut self.backlogged);
        backlogged.retain(|&to| {
            while let Some((frame, payload)) = self.peer(to).backlog.pop_front() {
                // SAFETY: it was posted, and so fits.
                if !unsafe { self.try_send(to, frame, &*payload) } {
                    self.peer(to).backlog.push_front((frame, payload));
                    return true;
                }
            }
            // Credit that fell due behind the backlog went with its last frame.
            false
        });
        self.backlogged = backlogged;
    }
}

#[inline(always)]
fn has_credit(peer: &Peer, len: usize, window: u32) -> bool {
    peer.spent.wrapping_add(cost(len)).wrapping_sub(peer.credit) <= window
}

/// Numbers a frame, if the wire takes it.
///
/// # Safety
/// The payload is readable, and fits in a frame.
#[inline(always)]
unsafe fn transmit<W: Wire + ?Sized>(
    wire: &mut W,
    to: ContextRank,
    peer: &mut Peer,
    frame: Frame,
    payload: *const [u8],
) -> bool {
    let head = Header { frame, sequence: peer.sequence, credit: peer.freed }.encode();
    // SAFETY: the caller's promise.
    if !unsafe { wire.send(to, &head, payload) } {
        return false;
    }
    (peer.sequence, peer.told) = (peer.sequence.wrapping_add(1) % SEQUENCES, peer.freed);
    if let Frame::Piece(..) = frame {
        peer.spent = peer.spent.wrapping_add(cost(payload.len()));
        peer.circuit.warm(cost(payload.len()));
    }
    true
}

/// # Safety
/// The memory is readable. If it is empty, it may be null.
unsafe fn bytes<'a>(memory: *const [u8]) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if memory.is_empty() { &[] } else { unsafe { &*memory } }
}
