//! Ranks on one fabric, all driven by the test's thread, and checked streams of messages between them.

use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use unisono_core::{Arrival, ContextRank, Envelope, Form, Key, Loan, Transport};
use unisono_net::{Network, Options, Wires};

use crate::fabric::{CAPABILITIES, Dice, FRAME, Fabric, Node};

pub const SHORTEST_LOAN: usize = 2 * FRAME;
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub enum Wiring {
    BaseOnly,
    AtMost(u32),
    CircuitsOnly,
}

pub struct Cluster {
    networks: Vec<Option<Network>>,
    pub fabric: Fabric,
    pub dice: Dice,
}

impl Cluster {
    pub fn new(seed: u64, ranks: u32, wiring: Wiring) -> Self {
        let fabric = Fabric::new(seed, ranks);
        let start = |me| {
            let circuits = (!matches!(wiring, Wiring::BaseOnly)).then(|| fabric.circuits(me));
            let options = Options {
                me,
                ranks,
                link: CAPABILITIES.link,
                most_circuits: if let Wiring::AtMost(most) = wiring { Some(most) } else { None },
                shortest_loan: SHORTEST_LOAN,
                linger: PATIENCE,
                last_call: Box::new(move || Some(envelope(me.0))),
            };
            Some(Network::new(Wires { base: fabric.base(me), circuits, lifeline: None }, options).unwrap())
        };
        Self { networks: (0..ranks).map(ContextRank).map(start).collect(), fabric, dice: Dice(!seed) }
    }

    pub fn node<R>(&self, rank: ContextRank, look: impl FnOnce(&mut Node) -> R) -> R {
        look(self.fabric.lock().node(rank))
    }

    /// Repeats the step until it has an answer. Ranks that it leaves alone are served by their agents.
    #[track_caller]
    pub fn wait<R>(&mut self, mut step: impl FnMut(&mut Self) -> Option<R>) -> R {
        let start = Instant::now();
        loop {
            let answer = step(self);
            assert!(
                !self.fabric.was_misused() && start.elapsed() < PATIENCE,
                "a wire was misused, or it hangs"
            );
            match answer {
                Some(answer) => return answer,
                None => std::thread::yield_now(),
            }
        }
    }

    /// Repeats the step, and lets a rank poll in between.
    #[track_caller]
    pub fn until(&mut self, mut step: impl FnMut(&mut Self) -> bool) {
        self.wait(|cluster| {
            let rank = cluster.dice.below(cluster.networks.len());
            cluster.networks[rank].iter_mut().for_each(|network| network.senders(&mut Vec::new()));
            step(cluster).then_some(())
        });
    }

    /// Takes the flows, in any order, until all that they are to send has been received.
    #[track_caller]
    pub fn run(&mut self, flows: &mut [Flow]) {
        self.until(|cluster| {
            for _ in 0..2 * flows.len() {
                flows[cluster.dice.below(flows.len())].step(cluster);
            }
            flows.iter().all(Flow::is_done)
        });
    }

    #[track_caller]
    pub fn send(&mut self, from: ContextRank, to: ContextRank, number: u32, payload: &[u8]) {
        // SAFETY: the payload is borrowed.
        self.until(|cluster| unsafe { cluster[from].send(&[to], &envelope(number), payload) }.is_some());
    }

    #[track_caller]
    pub fn receive(&mut self, from: ContextRank, to: ContextRank) -> Arrival {
        self.wait(|cluster| cluster[to].receive(from).unwrap())
    }

    /// Sends and receives messages until both have their circuit.
    pub fn connect(&mut self, one: ContextRank, other: ContextRank) {
        let is_up = |cluster: &Self, at, to| cluster.node(at, |node| node.has_circuit_to(to));
        self.until(|cluster| {
            cluster.run(&mut [Flow::new(one, other, 4)]);
            is_up(cluster, one, other) && is_up(cluster, other, one)
        });
    }

    pub fn leave(&mut self, rank: ContextRank) {
        self.networks[rank.index()] = None;
    }

    pub fn kill(&mut self, rank: ContextRank) {
        drop(self.networks[rank.index()].take().map(Network::into_wires));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        (0..self.networks.len() as u32).for_each(|rank| self.kill(ContextRank(rank)));
    }
}

impl Index<ContextRank> for Cluster {
    type Output = Network;

    fn index(&self, rank: ContextRank) -> &Network {
        self.networks[rank.index()].as_ref().unwrap()
    }
}

impl IndexMut<ContextRank> for Cluster {
    fn index_mut(&mut self, rank: ContextRank) -> &mut Network {
        self.networks[rank.index()].as_mut().unwrap()
    }
}

pub fn envelope(number: u32) -> Envelope {
    Envelope { key: Key { sequence: number, ..Key::default() }, ..Envelope::default() }
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut dice = Dice(seed);
    (0..len).map(|_| dice.below(256) as u8).collect()
}

/// The payload of a piece that has not been released.
pub fn payload_of(arrival: &Arrival) -> Vec<u8> {
    // SAFETY: the transport keeps it.
    unsafe { (*arrival.payload).to_vec() }
}

pub fn loan_of(arrival: &Arrival) -> Loan {
    assert_eq!(arrival.form, Form::Loan);
    // SAFETY: the payload of such a piece is a loan.
    unsafe { arrival.payload.cast::<Loan>().read_unaligned() }
}

/// Messages of all sizes from one rank to another, sent and received as the executor does.
pub struct Flow {
    from: ContextRank,
    to: ContextRank,
    pub count: u32,

    sent: u32,
    /// The message that is going, and how much of it has gone.
    outgoing: Option<(Vec<u8>, usize)>,
    lent: Vec<(Loan, Vec<u8>)>,

    received: u32,
    incoming: Option<(Vec<u8>, usize)>,
    borrowed: Option<Loan>,
}

impl Flow {
    pub fn new(from: ContextRank, to: ContextRank, count: u32) -> Self {
        let (sent, outgoing, lent, received, incoming, borrowed) = Default::default();
        Self { from, to, count, sent, outgoing, lent, received, incoming, borrowed }
    }

    pub fn is_done(&self) -> bool {
        (self.sent, self.received, self.lent.len()) == (self.count, self.count, 0)
    }

    pub fn step(&mut self, cluster: &mut Cluster) {
        match cluster.dice.one_in(2) {
            true => self.send(&mut cluster[self.from]),
            false => self.receive(cluster.dice.one_in(2), &mut cluster[self.to]),
        }
    }

    fn message(&self, number: u32) -> Vec<u8> {
        let mut dice = Dice(u64::from(self.from.0) << 48 | u64::from(self.to.0) << 32 | u64::from(number));
        let len = [1, 64, FRAME + 1, 5 * FRAME][dice.below(4)];
        let len = dice.below(len);
        pattern(dice.0, len)
    }

    fn send(&mut self, network: &mut Network) {
        let to = self.to;
        self.lent
            .retain(|(loan, _)| network.is_returned(to, loan).then(|| network.end_loan(to, loan)).is_none());
        if self.sent == self.count {
            return;
        }
        let (message, mut done) = self.outgoing.take().unwrap_or_else(|| (self.message(self.sent), 0));
        let (envelope, mut loans) = (envelope(self.sent), Vec::new());
        // SAFETY: a lent message is kept until its loan has ended.
        if done == 0 && unsafe { network.lend(&[to], &envelope, &*message, false, &mut loans) } {
            self.lent.push((loans[0].1, message));
            self.sent += 1;
            return;
        }
        // SAFETY: the message is ours.
        let taken = unsafe { network.send(&[to], &envelope, &message[done..]) };
        done += taken.unwrap_or(0);
        match taken.is_some() && done == message.len() {
            true => self.sent += 1,
            false => self.outgoing = Some((message, done)),
        }
    }

    fn receive(&mut self, makes_offer: bool, network: &mut Network) {
        if self.received == self.count {
            return;
        }
        let (from, envelope) = (self.from, envelope(self.received));
        let (mut buffer, mut done) = self.incoming.take().unwrap_or_else(|| {
            let mut buffer = vec![0; self.message(self.received).len()];
            // SAFETY: the offer is withdrawn before the buffer is dropped.
            makes_offer.then(|| unsafe { network.offer(from, &envelope, &raw mut *buffer) });
            (buffer, 0)
        });
        let is_whole = match self.borrowed {
            Some(loan) => {
                let end = buffer.len().min(done + FRAME);
                // SAFETY: the buffer is kept until the loan is returned.
                let (is_read, end) = unsafe {
                    match network.read_whole(from, &loan, &raw mut *buffer) {
                        Some(is_read) => (is_read, buffer.len()),
                        None => (network.read(from, &loan, done, &mut buffer[done..end]), end),
                    }
                };
                done = if is_read.unwrap() { end } else { done };
                assert!(network.confirm(from, &loan));
                done == buffer.len()
            }
            None => network.receive(from).unwrap().is_some_and(|arrival| {
                assert_eq!(arrival.envelope, envelope);
                if arrival.form == Form::Loan {
                    assert_eq!(done, 0, "a message is sent or lent, not both");
                    self.borrowed = Some(loan_of(&arrival));
                } else {
                    let payload = payload_of(&arrival);
                    buffer[done..][..payload.len()].copy_from_slice(&payload);
                    done += payload.len();
                }
                network.release(from);
                arrival.form == Form::Last
            }),
        };
        if !is_whole {
            self.incoming = Some((buffer, done));
            return;
        }
        network.withdraw(from, &envelope.key);
        self.borrowed.take().inspect(|loan| network.return_loan(from, loan));
        assert!(buffer == self.message(self.received), "message {} is corrupt", self.received);
        self.received += 1;
    }
}
