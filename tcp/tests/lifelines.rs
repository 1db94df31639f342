//! TCP beside RDMA, where it only tells who has ended.

use std::fs;

use unisono_core::{ContextRank, Head, Lease, Loss, Settings, Sink, Wire};
use unisono_tcp::Tcp;

const WATCHERS: u32 = 70;
const STRAGGLER: ContextRank = ContextRank(0);

#[derive(Default)]
struct Losses(Vec<(ContextRank, Loss)>);

impl Sink for Losses {
    fn deliver(&mut self, _: ContextRank, _: &Head, _: &[u8], _: Option<Lease>) -> bool {
        unreachable!("a lifeline carries nothing")
    }

    fn place(&mut self, _: ContextRank, _: &Head, _: usize) -> *mut u8 {
        unreachable!("a lifeline carries nothing")
    }

    fn complete(&mut self, _: ContextRank) {}

    fn lose(&mut self, peer: ContextRank, loss: Loss) {
        self.0.push((peer, loss));
    }
}

fn lifelines(ranks: u32) -> Vec<Tcp> {
    lifelines_with(ranks, &Settings::default())
}

fn lifelines_with(ranks: u32, settings: &Settings) -> Vec<Tcp> {
    let listen = |mut link| {
        let settings = settings.clone();
        std::thread::spawn(move || Tcp::listen(&mut link, &settings, 0).unwrap())
    };
    let threads: Vec<_> = unisono_launch::in_process(ranks).unwrap().into_iter().map(listen).collect();
    let mut wires: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    wires.iter_mut().for_each(|wire| wire.only_watch(true));
    wires
}

/// How many sockets the wire watches.
fn sockets(wire: &mut Tcp) -> usize {
    let mut alarm = unisono_core::Alarm::default();
    wire.arm(&mut alarm);
    fs::read_to_string(format!("/proc/self/fdinfo/{}", alarm.descriptors[0])).unwrap().matches("tfd:").count()
}

#[test]
fn a_crowd_that_waits_for_one_rank_costs_it_few_sockets_and_all_notice_its_end() {
    let (mut wires, mut losses) = (lifelines(1 + WATCHERS), Losses::default());
    for _ in 0..20 {
        wires[1..].iter_mut().for_each(|wire| wire.watch(STRAGGLER));
        (0..4).for_each(|_| wires.iter_mut().for_each(|wire| wire.poll(&mut losses)));
    }
    assert_eq!(losses.0, []);
    assert!((60..=65).contains(&sockets(&mut wires[0])));

    wires.remove(0);
    while losses.0.len() < wires.len() {
        for wire in &mut wires {
            wire.watch(STRAGGLER);
            wire.poll(&mut losses);
        }
    }
    assert_eq!(losses.0, vec![(STRAGGLER, Loss::Closed); wires.len()]);
}

#[test]
fn a_rank_that_was_given_up_is_told_so() {
    let (mut wires, mut losses) = (lifelines(2), Losses::default());
    wires[0].forget(ContextRank(1));
    while losses.0.is_empty() {
        wires[1].watch(STRAGGLER);
        wires.iter_mut().for_each(|wire| wire.poll(&mut losses));
    }
    let [(STRAGGLER, Loss::Unreachable(error))] = &losses.0[..] else { panic!("{:?}", losses.0) };
    assert!(error.to_string().contains("it has lost this rank"), "{error}");
}

#[test]
fn connections_from_start_up_count_against_the_limit() {
    let (mut wires, mut losses) = (lifelines(1 + WATCHERS), Losses::default());
    wires[0].only_watch(false);
    wires[1..].iter_mut().for_each(|wire| wire.watch(STRAGGLER));
    (0..8).for_each(|_| wires.iter_mut().for_each(|wire| wire.poll(&mut losses)));
    assert!(sockets(&mut wires[0]) > 65);
    wires[0].only_watch(true);
    assert_eq!(sockets(&mut wires[0]), 65);
}

#[test]
fn an_end_is_noticed_although_another_job_has_taken_the_port() {
    let (mut settings, mut losses) = (Settings::default(), Losses::default());
    // Below those that the kernel hands out. A listener takes the first that is free.
    settings.set("UNISONO_TCP_PORTS", "23100-23199").unwrap();
    let mut survivor = lifelines_with(2, &settings).remove(1);
    let mut others = lifelines_with(1, &settings);
    while losses.0.is_empty() {
        survivor.watch(STRAGGLER);
        [&mut survivor, &mut others[0]].into_iter().for_each(|wire| wire.poll(&mut losses));
    }
    assert_eq!(losses.0, [(STRAGGLER, Loss::Closed)]);
    assert!(others[0].traffic().iter().any(|row| row.mechanism == "refused" && row.messages == 1));
}
