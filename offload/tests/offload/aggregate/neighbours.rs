//! One job must not crash, starve or disturb another, whatever it sends.

use std::time::Duration;

use fastrand::Rng;
use unisono_core::Datagrams;
use unisono_offload::aggregate::{Options, Quotas, Terms};

use super::calls::{Call, Shape};
use super::failures::assert_refused;
use super::world::{World, options};
use super::{PAIR, UNEVEN};
use crate::network::Weather;

const SMALL: Terms = Terms { chunk_bytes: 64, chunks: 8, openings: 16, contributors: 6 };

impl World {
    /// Opens a second job on [`UNEVEN`], and runs a call of it. `change` gets the kind and the body of each packet
    /// that one of its ranks sends. The ranks of the first job are then the only ones.
    fn run_changed(&mut self, rank: usize, mut change: impl FnMut(u8, &mut Vec<u8>)) {
        let first = self.open(UNEVEN.nearest, 1, 2, Some(SMALL)).unwrap();
        let (mut relay, aggregator) = (self.network.endpoint(), self.address(UNEVEN.nearest[rank]));
        let seal = self.ranks[first + rank].divert(relay.address());
        self.begin(first, &UNEVEN, Call::sum(0, 300, 100));
        // They take no results, since they may well be wrong.
        self.ranks[first..].iter_mut().for_each(|rank| rank.calls[0].take_nothing());
        for _ in 0..100 {
            self.run_for(Duration::from_micros(50));
            let mut packets = Vec::new();
            relay.receive(&mut |_, packet| {
                let (header, body) = seal.open(packet).unwrap();
                let (mut body, mut packet) = (body.to_vec(), Vec::new());
                change(header.kind, &mut body);
                seal.wrap(header.lane, header.kind, header.number, &[&body], &mut packet);
                packets.push(packet);
            });
            relay.send(&aggregator, &packets.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        self.ranks.truncate(first);
    }

    #[track_caller]
    fn check_first_job(&mut self, shape: &Shape) {
        self.begin(0, shape, Call::sum(0, 1000, 500));
        self.succeed();
    }
}

/// Small numbers and large ones find more than random ones do.
fn garble(rng: &mut Rng, bytes: &mut [u8]) {
    if let Some(byte) = bytes.get_mut(rng.usize(..bytes.len().max(1))) {
        *byte = [0, 1, 2, 3, 4, 128, 255, *byte ^ 1, rng.u8(..)][rng.usize(..9)];
    }
}

#[test]
fn garbled_messages_and_reports_harm_only_their_own_job() {
    for seed in 0..300 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::with_session(Weather::FAIR, &UNEVEN));
        world.run_changed(seed as usize % UNEVEN.nearest.len(), |_, body| match rng.u8(..16) {
            0 => body.resize(rng.usize(..2 * body.len() + 1), rng.u8(..)),
            1..4 => garble(&mut rng, body),
            _ => {}
        });
        world.check_first_job(&UNEVEN);
    }
}

#[test]
fn garbled_requests_harm_only_their_own_job() {
    for seed in 0..100 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::with_session(Weather::FAIR, &UNEVEN));
        world.forge = Box::new(move |letter| {
            // The head, the end of the berth, and the end of each hop.
            let fields = [0..4, 160..168, 240..256, 328..344, 416..432];
            garble(&mut rng.fork(), &mut bytemuck::bytes_of_mut(letter)[rng.choice(fields).unwrap()]);
        });
        _ = world.open(UNEVEN.nearest, 1, 2, None);
        world.ranks.truncate(UNEVEN.nearest.len());
        world.check_first_job(&UNEVEN);
    }
}

/// One that waits for its turn would take more memory than the session has reserved, and one from a parent
/// would not fit in a packet to a child.
#[test]
fn a_packet_that_is_longer_than_the_terms_allow_ends_its_session() {
    let mut world = World::with_session(Weather::FAIR, &UNEVEN);
    world.run_changed(1, |kind, body| body.resize(if kind <= 2 { 1000 } else { body.len() }, 0));
    assert!(world.log().contains("a child sent a longer packet than the terms allow"), "{}", world.log());
}

#[test]
fn a_job_or_a_key_has_the_same_share_of_the_sessions_as_of_the_memory() {
    let quotas = Quotas { memory: 8 << 30, memory_per_key: 4 << 30, memory_per_job: 2 << 30, sessions: 8 };
    let mut world = World::new(Weather::FAIR, 1, &[None], &Options { quotas, ..options() });
    let mut open = |tenant, job| world.open(PAIR.nearest, tenant, job, None);
    (0..2).for_each(|_| _ = open(0, 1).unwrap());
    assert_refused(open(0, 1), "this job has 2 sessions");
    (0..2).for_each(|_| _ = open(0, 2).unwrap());
    assert_refused(open(0, 3), "the jobs with this key have 4 sessions");
    open(1, 1).unwrap();
}

#[test]
fn a_stranger_who_repeats_a_stopped_ranks_letters_ends_nothing() {
    let mut world = World::with_session(Weather::FAIR, &PAIR);
    world.begin(0, &PAIR, Call::sum(0, 10, 10));
    world.ranks[1].is_stopped = true;
    world.network.record();
    world.run_for(Duration::from_secs(1));
    let letters = world.network.recorded();
    (world.ranks[0].is_stopped, world.ranks[1].is_stopped) = (true, false);
    let (mut stranger, aggregator) = (world.network.endpoint(), world.address(0));
    for _ in 0..50 {
        stranger.send(&aggregator, &letters.iter().map(Vec::as_slice).collect::<Vec<_>>());
        world.run_for(Duration::from_millis(200));
    }
    world.ranks[0].is_stopped = false;
    assert_eq!(world.sessions(), 1, "{}", world.log());
    world.succeed();
}
