//! One sender and its receivers, on a simulated clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use unisono_core::Datagrams;
use unisono_offload::seal::{Lane, Seal, Secret};
use unisono_offload::stream::{Counts, Receiver, Sender, Terms, sooner};

use crate::network::{Endpoint, Network, Weather};

const SENDER: u16 = 1000;

struct Listener {
    wire: Endpoint,
    receiver: Receiver,
    bodies: Vec<Vec<u8>>,
    /// It does not run before this.
    asleep_until: Instant,
}

struct Rig {
    network: Network,
    seal: Arc<Seal>,
    wire: Endpoint,
    sender: Sender,
    listeners: Vec<Listener>,
    terms: Terms,
    /// Whether receivers renew their credit as packets come.
    grants: bool,
    counts: Counts,
    pushed: Vec<Vec<u8>>,
}

impl Rig {
    fn new(weather: Weather, seed: u64, receivers: usize, has_group: bool, credit: u64) -> Self {
        let (network, seal) = (Network::new(weather, seed), Arc::new(Seal::new(7, &Secret([1; 16]))));
        let terms = Terms { longest: weather.longest, depth: weather.depth, credit, receivers };
        let (wire, mut group) = (network.endpoint(), None);
        let listen = |from| {
            let receiver = Receiver::new(seal.clone(), Lane { from, to: SENDER }, wire.address(), terms);
            let mut wire = network.endpoint();
            group = wire.join(1).ok().filter(|_| has_group);
            Listener { wire, receiver, bodies: Vec::new(), asleep_until: network.now() }
        };
        let listeners: Vec<_> = (0..receivers as u16).map(listen).collect();
        let addresses = listeners.iter().map(|listener| listener.wire.address());
        let sender =
            Sender::new(seal.clone(), Lane { from: SENDER, to: Lane::EVERYONE }, addresses, group, terms);
        let (counts, pushed) = Default::default();
        Self { network, seal, wire, sender, listeners, terms, grants: true, counts, pushed }
    }

    fn push(&mut self, packets: usize) {
        for _ in 0..packets {
            let mut body = vec![0; self.terms.body()];
            Rng::with_seed(self.sender.pushed()).fill(&mut body);
            self.sender.push(&[&body]);
            self.pushed.push(body);
        }
    }

    /// Runs until the sender has settled or the time is up, and returns how long that took.
    fn run(&mut self, most: Duration) -> Duration {
        let start = self.network.now();
        loop {
            let now = self.network.now();
            self.wire.receive(&mut |_, packet| {
                if let Some((header, body)) = self.seal.open(packet) {
                    self.sender.accept(header.lane.from.into(), &header, body, now);
                }
            });
            let mut due = self.sender.flush(&mut self.wire, now, &mut self.counts);
            for Listener { wire, receiver, bodies, asleep_until } in &mut self.listeners {
                if now < *asleep_until {
                    due = sooner(due, Some(*asleep_until));
                    continue;
                }
                wire.receive(&mut |_, packet| {
                    if let Some((header, body)) = self.seal.open(packet) {
                        receiver.accept(&header, body, now, |body| bodies.push(body.to_vec()));
                    }
                });
                if self.grants {
                    receiver.grant(receiver.delivered().saturating_add(self.terms.credit), now);
                }
                due = sooner(due, receiver.flush(wire, now, &mut self.counts));
            }
            if self.sender.kept() == 0 || now >= start + most {
                return now - start;
            }
            assert!(self.network.advance(due), "the sender has not settled, and has no timer");
        }
    }

    fn deliver(&mut self, packets: usize) -> Duration {
        self.push(packets);
        let time = self.run(Duration::from_secs(600));
        assert!(self.sender.kept() == 0 && self.listeners.iter().all(|one| one.bodies == self.pushed));
        time
    }
}

#[test]
fn everything_arrives_once_and_in_order_in_any_weather() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let credit = [1, 3, 40, u64::MAX][rng.usize(..4)];
        let mut rig = Rig::new(Weather::draw(rng), seed, rng.usize(1..6), rng.bool(), credit);
        (0..3).for_each(|_| _ = rig.deliver(1 << rng.u32(..8)));
    }
}

#[test]
fn a_stream_goes_on_beyond_what_a_bitmap_covers() {
    Rig::new(Weather { longest: 96, loss: 10, ..Weather::FAIR }, 1, 3, true, u64::MAX).deliver(5000);
}

#[test]
fn a_lost_last_packet_is_repaired_once() {
    let mut rig = Rig::new(Weather { deaf: Some((2, 0)), ..Weather::FAIR }, 0, 7, true, u64::MAX);
    assert!(rig.deliver(1) < Duration::from_millis(5));
    assert_eq!((rig.counts.sent.packets, rig.counts.repairs.packets), (1, 1));
}

#[test]
fn a_receiver_that_does_not_run_costs_probes_and_no_data() {
    let mut rig = Rig::new(Weather::FAIR, 0, 3, true, u64::MAX);
    rig.listeners[1].asleep_until += Duration::from_secs(10);
    rig.push(500);
    rig.run(Duration::from_secs(5));
    assert_eq!(rig.sender.awaited().collect::<Vec<_>>(), [1]);
    assert!((15..25).contains(&rig.sender.unanswered(1)) && rig.sender.unanswered(0) == 0);
    rig.deliver(0);
    assert_eq!((rig.counts.repairs.packets, rig.sender.unanswered(1)), (0, 0));
}

#[test]
fn a_sender_stops_at_its_credit() {
    let mut rig = Rig::new(Weather::FAIR, 0, 2, false, 10);
    rig.grants = false;
    rig.push(50);
    rig.run(Duration::from_secs(1));
    assert_eq!((rig.listeners[0].bodies.len(), rig.sender.unsent()), (10, 40));
    rig.grants = true;
    rig.deliver(0);
}

#[test]
fn a_sender_settles_without_receivers_that_have_closed_or_been_dropped() {
    let mut rig = Rig::new(Weather { loss: 100, ..Weather::FAIR }, 0, 3, true, u64::MAX);
    rig.listeners[0].receiver.close(rig.network.now());
    rig.listeners[1].asleep_until += Duration::from_secs(600);
    rig.push(300);
    rig.run(Duration::from_millis(10));
    rig.network.set_weather(Weather::FAIR);
    rig.sender.drop_receiver(1);
    rig.run(Duration::from_secs(5));
    assert!(rig.sender.kept() == 0 && rig.sender.has_closed(0) && rig.listeners[2].bodies == rig.pushed);
}

#[test]
fn a_shaped_link_is_kept_full_however_long_its_queue() {
    for (nanos, queue) in [(80, 5), (80, 50), (80, 1000), (20, 2), (20, 50)] {
        let shaping = Some((Duration::from_nanos(nanos), Duration::from_millis(queue)));
        let mut rig = Rig::new(Weather { shaping, ..Weather::FAIR }, 0, 3, true, u64::MAX);
        let time = rig.deliver(3000).as_nanos() as f64 / (3000 * 1514 * nanos) as f64;
        let counts = rig.counts;

        assert!(time < 1.08, "{nanos} ns a byte, a queue of {queue} ms: {time} times the least, {counts:?}");
    }
}

#[test]
fn heavy_loss_does_not_stall_a_stream() {
    let mut rig = Rig::new(Weather { loss: 10, ..Weather::FAIR }, 0, 7, true, u64::MAX);
    let (time, counts) = (rig.deliver(2000), rig.counts);

    assert!(time < Duration::from_millis(100) && counts.repairs.packets < 2000, "{time:?}, {counts:?}");
}

#[test]
fn only_the_sealed_bytes_open_and_only_under_their_secret() {
    let (seal, mut packet) = (Seal::new(7, &Secret::draw().unwrap()), Vec::new());
    seal.wrap(Lane { from: 1, to: 2 }, 20, 1 << 40, &[b"for this ", b"party alone"], &mut packet);
    assert!(!packet.windows(5).any(|bytes| bytes == b"party"));
    assert!(Seal::new(7, &Secret::draw().unwrap()).open(&mut packet.clone()).is_none());
    for bit in 0..8 * packet.len() {
        let mut altered = packet.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        assert!(seal.open(&mut altered).is_none() && seal.open(&mut packet.clone()[..bit / 8]).is_none());
    }
    let (header, body) = seal.open(&mut packet).unwrap();
    assert_eq!((header.kind, header.number, body), (20, 1 << 40, &b"for this party alone"[..]));
}
