//! Both ends of the protocol, on a simulated network with a simulated clock.

#[path = "../../../tests/common/frames.rs"]
mod frames;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use self::frames::{Inbox, count, frame};
use super::timer::{ACK_DELAY, LONGEST_TIMEOUT, MILLISECOND, SHORTEST_TIMEOUT};
use super::*;

const STEP: Time = MILLISECOND / 4;
/// The sequence numbers wrap after a few packets.
const TOKEN: u64 = 0x1234_5678_ffff_fff0;

/// Chances in a hundred, and delays in steps.
#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    loss: u32,
    doubling: u32,
    no_room: u32,
    garbage: u32,
    delay: u32,
    jitter: u32,
}

struct Fabric {
    now: Time,
    weather: Weather,
    random: TestRng,
    /// Each with its time of arrival.
    packets: Vec<(Time, ContextRank, Vec<u8>)>,
    garbage: u64,
}

impl Fabric {
    fn below(&mut self, limit: u32) -> u32 {
        self.random.next_u32() % limit
    }

    /// A packet that its receiver must refuse, whatever its state.
    fn damage(&mut self, packet: &[u8]) -> Vec<u8> {
        let mut packet = packet.to_vec();
        let header = Header::of(&mut packet);
        match self.below(10) {
            0 => header.token ^= 1 << self.below(64),
            1 => header.from = u32::MAX - self.below(1 << 30),
            2 => header.acknowledged = header.acknowledged.wrapping_add(1 << 20),
            3 => header.sequence = header.sequence.wrapping_add(1 << 20),
            4 => header.frame_bytes = FRAME_BYTES as u16 + 1,
            5 => header.part = u8::MAX,
            6 => header.selective |= 1,
            7 => packet.truncate(packet.len() - 1),
            8 => packet.push(0),
            _ => packet = (0..self.below(200)).map(|_| self.below(256) as u8).collect(),
        }
        packet
    }
}

impl Network for Fabric {
    fn now(&self) -> Time {
        self.now
    }

    fn stage(&mut self, to: ContextRank, packet: &[u8]) -> bool {
        let weather = self.weather;
        if self.below(100) < weather.no_room {
            return false;
        }
        if self.below(100) < weather.garbage {
            let damaged = self.damage(packet);
            self.packets.push((self.now, to, damaged));
            self.garbage += 1;
        }
        for _ in 0..1 + u32::from(self.below(100) < weather.doubling) {
            let delay = Time::from(weather.delay + self.below(weather.jitter + 1)) * STEP;
            if self.below(100) >= weather.loss {
                self.packets.push((self.now + delay, to, packet.to_vec()));
            }
        }
        true
    }

    fn flush(&mut self) {}

    fn send_at_once(&mut self, to: ContextRank, prefix: &[u8], payload: &[u8]) -> bool {
        self.stage(to, &[prefix, payload].concat())
    }
}

struct World {
    fabric: Fabric,
    ranks: Vec<(Protocol, Inbox)>,
    /// The ranks from this one on are stopped, and what comes for them waits.
    running: usize,
    frames: u64,
}

impl World {
    fn new(job: Job, weather: Weather, seed: [u8; 32]) -> Self {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let rank = |rank| (Protocol::new(job, ContextRank(rank)), Inbox::default());
        Self {
            fabric: Fabric { now: MILLISECOND, weather, random, packets: Vec::new(), garbage: 0 },
            ranks: (0..job.ranks as u32).map(rank).collect(),
            running: job.ranks,
            frames: 0,
        }
    }

    fn calm(ranks: usize) -> Self {
        Self::new(Job { token: TOKEN, ranks, mtu: 4096, window: WINDOW }, Weather::default(), [0; 32])
    }

    fn try_send(&mut self, from: usize, to: usize, len: usize) -> bool {
        let (head, payload) = frame(self.frames, len);
        let is_taken = self.ranks[from].0.send(ContextRank(to as u32), &head, &payload, &mut self.fabric);
        self.frames += u64::from(is_taken);
        is_taken
    }

    fn send(&mut self, from: usize, to: usize, len: usize) {
        self.run_until(|world| world.try_send(from, to, len));
    }

    fn step(&mut self) {
        self.fabric.now += STEP;
        let now = self.fabric.now;
        let has_come =
            |(time, to, _): &mut (Time, ContextRank, _)| *time <= now && (to.0 as usize) < self.running;
        for (_, to, packet) in self.fabric.packets.extract_if(.., has_come) {
            let (protocol, inbox) = &mut self.ranks[to.0 as usize];
            protocol.receive(&packet, |_| true, now, inbox);
        }
        self.ranks[..self.running].iter_mut().for_each(|(protocol, _)| protocol.poll(&mut self.fabric));
    }

    fn run_for(&mut self, time: Time) {
        (0..time / STEP).for_each(|_| self.step());
    }

    /// Returns the time that it took.
    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Time {
        let start = self.fabric.now;
        while !is_done(self) {
            assert!(self.fabric.now - start < 600 * LONGEST_TIMEOUT, "it hangs");
            self.step();
        }
        self.fabric.now - start
    }

    fn deliver(&mut self) -> Time {
        self.run_until(|world| {
            world.ranks.iter().map(|rank| rank.1.frames.len() as u64).sum::<u64>() == world.frames
        })
    }

    fn settle(&mut self) {
        self.deliver();
        self.run_until(|world| {
            world.fabric.packets.is_empty() && world.ranks.iter().all(|(protocol, _)| protocol.pool.is_idle())
        });
    }

    fn total(&self, mechanism: &str) -> u64 {
        self.ranks.iter().map(|(protocol, _)| count(&protocol.traffic(), mechanism)).sum()
    }
}

prop_compose! {
    fn weather()(loss in 0..30u32, doubling in 0..30u32, no_room in 0..30u32, garbage in 0..20u32,
                 delay in 0..8u32, jitter in prop_oneof![0..1u32, 0..200u32]) -> Weather {
        Weather { loss, doubling, no_room, garbage, delay, jitter }
    }
}

fn length() -> impl Strategy<Value = usize> {
    let edge = (1..4usize, 0..3usize).prop_map(|(parts, over)| parts * (4096 - PREFIX_BYTES) + over - 1);
    prop_oneof![0..64usize, 0..=FRAME_BYTES, Just(FRAME_BYTES), edge]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::with_cases(128)
    })]

    #[test]
    fn every_frame_arrives_once_in_any_weather(
        weather in weather(),
        seed: [u8; 32],
        mtu in prop::sample::select(vec![256, 1024, 4096]),
        window in 0..=WINDOW,
        sends in prop::collection::vec((0..3usize, 0..3usize, length(), 0..4u64), 1..40),
    ) {
        let mut world = World::new(Job { token: TOKEN, ranks: 3, mtu, window }, weather, seed);
        for (from, to, len, pause) in sends {
            world.send(from, to, len);
            world.run_for(pause.pow(3) * STEP);
        }
        world.settle();
        prop_assert_eq!(world.total("refused"), world.fabric.garbage);
        prop_assert!(world.ranks.iter().all(|(protocol, inbox)| protocol.early == 0 && inbox.losses.is_empty()));
    }

    /// Only a rank of the job could forge these. They may spoil its own frames, but write nowhere else.
    #[test]
    fn forged_parts_stay_inside_their_frame(
        forgeries in prop::collection::vec((0..6u32, 0..3u16, 0..4u8, -1..3i32, 0..8u64), 0..200),
    ) {
        #[derive(Default)]
        struct Fenced(Vec<u8>);
        impl Sink for Fenced {
            fn deliver(&mut self, _: ContextRank, _: &Head, _: &[u8], _: Option<unisono_core::Lease>) -> bool {
                assert!(self.0.is_empty(), "a frame is open");
                false
            }
            fn place(&mut self, _: ContextRank, _: &Head, len: usize) -> *mut u8 {
                assert!(self.0.is_empty() || self.0.len() == 2 * len, "another frame is open");
                self.0.resize(2 * len, 0);
                self.0.as_mut_ptr()
            }
            fn complete(&mut self, _: ContextRank) {
                let (frame, fence) = self.0.split_at(self.0.len() / 2);
                assert!(frame.iter().all(|&byte| byte == 1) && fence.iter().all(|&byte| byte == 0));
                self.0.clear();
            }
            fn lose(&mut self, _: ContextRank, _: unisono_core::Loss) {
                panic!("the protocol never gives up");
            }
        }
        let (mut world, mut sink) = (World::calm(2), Fenced::default());
        world.send(0, 1, FRAME_BYTES);
        let (protocol, mut header) = (&mut world.ranks[0].0, Header { token: TOKEN, from: 1, ..Header::default() });
        for (gap, size, part, acknowledged, selective) in forgeries {
            protocol.connections[0].receiver.report(&mut header);
            let forged = Header {
                sequence: header.acknowledged.wrapping_add(gap / 2),
                acknowledged: protocol.connections[0].sender.sequence(0).wrapping_add_signed(acknowledged / 2),
                frame_bytes: 3000 * (size + 1),
                part,
                selective: selective & !1,
                ..header
            };
            let len = protocol.format.range(forged.frame_bytes.into(), part).map_or(9, |range| range.len());
            let packet = [bytemuck::bytes_of(&forged), &vec![1; size_of::<Head>() + len]].concat();
            world.fabric.now += 8 * MILLISECOND;
            protocol.receive(&packet, |_| true, world.fabric.now, &mut sink);
            protocol.poll(&mut world.fabric);
        }
        protocol.forget(ContextRank(1));
        prop_assert!(protocol.pool.is_idle() && protocol.early == 0);
    }
}

#[test]
fn ping_pong_and_exchange_cost_no_acknowledgement() {
    let mut world = World::calm(2);
    for len in [0, 8, FRAME_BYTES] {
        for turn in 0..200 {
            world.send(turn % 2, 1 - turn % 2, len);
            world.deliver();
        }
    }
    for _ in 0..200 {
        world.send(0, 1, 8);
        world.send(1, 0, 8);
        world.deliver();
    }
    assert_eq!((world.total("acks"), world.total("resent")), (0, 0));
}

#[test]
fn a_lone_frame_is_acknowledged_late_unless_the_receiver_is_told_to_answer() {
    let mut world = World::calm(2);
    let is_settled = |world: &mut World| world.ranks[0].0.is_settled(ContextRank(1));
    world.send(0, 1, 8);
    assert!((ACK_DELAY..SHORTEST_TIMEOUT / 2).contains(&world.run_until(is_settled)));
    world.send(0, 1, 8);
    world.step();
    world.ranks[1].0.answer_now(&mut world.fabric);
    assert_eq!(world.run_until(is_settled), STEP);
    world.run_for(SHORTEST_TIMEOUT);
    assert_eq!((world.ranks[0].0.deadline(), world.ranks[0].0.watched.len()), (None, 0));
}

#[test]
fn a_stream_waits_for_no_timer_and_draws_few_acknowledgements() {
    let mut world = World::calm(2);
    (0..1000).for_each(|_| world.send(0, 1, 4000));
    world.deliver();
    let round_trips = (world.fabric.now - MILLISECOND) / (2 * STEP);
    assert!(round_trips <= 1000 / 24 && world.total("acks") <= 1000 / 16, "{round_trips} round trips");
}

#[test]
fn one_lost_packet_goes_again_alone_and_before_the_timer() {
    for lost in 0..8 {
        let mut world = World::calm(2);
        world.send(0, 1, FRAME_BYTES);
        world.fabric.packets.remove(lost);
        assert_eq!(world.deliver(), 3 * STEP);
        world.settle();
        assert_eq!(world.total("resent"), 1);
    }
}

#[test]
fn a_loss_halves_what_is_in_flight() {
    let burst = |loses: bool| {
        let mut world = World::calm(2);
        world.send(0, 1, FRAME_BYTES);
        world.fabric.packets.drain(..2 * usize::from(loses));
        world.settle();
        (0..WINDOW).for_each(|_| world.send(0, 1, 8));
        assert!(world.ranks[0].0.holds_back(ContextRank(1)));
        world.fabric.packets.len()
    };
    assert_eq!(burst(true), burst(false) / 2);
}

#[test]
fn a_whole_lost_window_costs_one_timeout() {
    let mut world = World::calm(2);
    (0..3).for_each(|_| world.send(0, 1, FRAME_BYTES));
    world.fabric.packets.clear();
    assert!((SHORTEST_TIMEOUT..SHORTEST_TIMEOUT + ACK_DELAY).contains(&world.deliver()));
}

#[test]
fn the_timer_learns_a_long_round_trip() {
    let mut world = World::calm(2);
    world.fabric.weather.delay = (25 * MILLISECOND / STEP) as u32;
    let mut resent_after = |frames| {
        for _ in 0..frames {
            world.send(0, 1, 8);
            world.settle();
        }
        world.total("resent")
    };
    assert_eq!(resent_after(20), resent_after(100));
}

#[test]
fn a_stopped_peer_is_asked_once_a_second_and_never_given_up() {
    let mut world = World::calm(2);
    world.running = 1;
    world.send(0, 1, 8);
    world.run_for(60 * LONGEST_TIMEOUT);
    assert!((60..70).contains(&world.total("resent")));
    world.running = 2;
    world.settle();
}

#[test]
fn silent_peers_leave_room_for_others_and_forgetting_frees_theirs() {
    let mut world = World::calm(40);
    world.running = 2;
    for silent in 2..40 {
        while world.try_send(0, silent, FRAME_BYTES) {}
    }
    (0..20).for_each(|_| world.send(0, 1, FRAME_BYTES));
    world.run_until(|world| {
        world.ranks[1].1.frames.len() == 20 && world.ranks[0].0.is_settled(ContextRank(1))
    });
    assert!((2..40).all(|silent| world.ranks[0].0.forget(ContextRank(silent))));
    assert!(world.ranks[0].0.pool.is_idle());
}

#[test]
fn a_forgotten_peer_still_hears_what_had_come_but_delivers_no_more() {
    let mut world = World::calm(2);
    world.send(0, 1, 8);
    world.deliver();
    world.ranks[1].0.forget(ContextRank(0));
    world.ranks[1].0.answer_now(&mut world.fabric);
    world.fabric.packets.clear();
    world.settle();
    world.send(0, 1, 8);
    world.run_for(LONGEST_TIMEOUT);
    assert_eq!(world.ranks[1].1.frames.len(), 1);
}
