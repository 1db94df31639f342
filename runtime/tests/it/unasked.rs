//! Offloads that the selector chooses by itself must change nothing for a program.

use std::fs;

use unisono::{Collective, Context, ErrorKind, Event, Kind, Offload, Op, Persistent, Single, Team};

use crate::harness::aggregator::Aggregator;
use crate::harness::{Job, Traffic, assert_fails, calls, duplicate, faults, rank, signals, team_of};
use crate::model::hash;

const FLAT: [u32; 4] = [0, 1, 2, 3];
const NESTED: [u32; 6] = [0, 1, 2, 3, 1, 0];

/// So slow a link that the selector wants the offloads.
fn job(nodes: &[u32]) -> Job {
    Job::on_nodes(nodes).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_LINK_RATE", "100Mbit")
}

/// A call in place, whose every choice is drawn from its seed.
#[derive(Clone, Copy)]
struct Drawn(u64);

impl Drawn {
    fn below(self, what: &str, bound: u64) -> u64 {
        hash(&Vec::from_iter(what.bytes().map(u64::from).chain([self.0]))) % bound
    }

    /// A choice that each rank makes for itself.
    fn own(self) -> Self {
        Self(hash(&[self.0, rank().into()]))
    }

    fn tag(self) -> Option<u32> {
        (self.below("is tagged", 3) == 0).then_some(self.0 as u32)
    }

    fn may_be_held(self) -> bool {
        self.below("may be held", 3) == 0
    }

    /// The call, and what its buffer must hold afterwards.
    fn on(self, team: &Team) -> (Persistent<Vec<u32>, Single>, Vec<u32>) {
        let longest = [2, 100, 5000, 5000, 150_000][self.below("class", 5) as usize];
        let (len, root) = (self.below("len", longest) as u32, self.below("root", team.size().into()) as u32);
        let block = |member: u32| (0..len).map(move |at| (self.0 as u16 as u32 + at) * (member + 1));
        let (me, all, kind) = (team.rank(), 0..team.size(), self.below("kind", 7));
        let (mine, wanted) = match kind {
            0..2 => (block(me).collect(), block(root).collect()),
            2..4 => (all.clone().flat_map(|_| block(me)).collect(), all.flat_map(block).collect()),
            4..6 => {
                let factor: u32 = all.map(|member| member + 1).sum();
                (block(me).collect(), block(0).map(|item| item * factor).collect())
            }
            _ => (Vec::new(), Vec::new()),
        };
        let call = team.persistent(mine, move |items: &mut Vec<u32>| {
            let call = match kind {
                0..2 => Collective::broadcast(items, root),
                2..4 => Collective::allgather_in_place(items),
                4..6 => Collective::allreduce_in_place(items, Op::Sum),
                _ => Collective::barrier(),
            };
            Ok(self.tag().into_iter().fold(call, Collective::tag))
        });
        (call, wanted)
    }
}

/// Some calls block, some have tags and begin in any order, and some are held back until the rest have ended.
fn run_round(teams: &[Option<Team>], round: Drawn) {
    let mut draws = Vec::from_iter((0..=round.below("calls", 8)).map(|at| Drawn(hash(&[round.0, at]))));
    draws.sort_by_key(|draw| draw.tag().map_or(1, |_| 2 * draw.own().below("place", 9).saturating_sub(4)));
    let (go, mut running) = ([Event::new()], Vec::new());
    for draw in draws {
        let Some(team) = &teams[draw.below("team", teams.len() as u64) as usize] else { continue };
        let (mut call, wanted) = draw.on(team);
        let is_odd = draw.own().below("is odd", 2) == 0;
        call.start_after(if draw.may_be_held() && is_odd { &go } else { &[] }).unwrap();
        if is_odd && !draw.may_be_held() && draw.tag().is_none() {
            call.wait().unwrap();
        }
        running.push((draw, call, wanted));
    }
    running.sort_by_key(|(draw, ..)| draw.may_be_held());
    for (draw, mut call, wanted) in running {
        draw.may_be_held().then(|| go[0].signal());
        assert!(*call.wait().unwrap() == wanted, "call {} of round {}", draw.0, round.0);
    }
}

fn mix(context: &Context) {
    let number = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let size = context.world().size();
    let lists = [Vec::from_iter(0..size), Vec::from_iter((0..size).rev()), Vec::from_iter(1..size)];
    let make = |at: usize| lists[at].contains(&rank()).then(|| team_of(context, &lists[at]));
    let mut teams = [0, 1, 2].map(make);
    for round in (0..number("TEST_ROUNDS", 12)).map(|at| Drawn(hash(&[number("TEST_SEED", 0), at]))) {
        let at = round.below("team", 3) as usize;
        match round.below("change", 6) {
            0 | 1 => teams[at] = make(at),
            2 => teams[at].iter().for_each(|team| team.force_route(Some("multicast")).unwrap()),
            3 => teams[at].iter().for_each(|team| team.force_route(None).unwrap()),
            _ => {}
        }
        run_round(&teams, round);
    }
}

#[test]
fn a_mix_of_calls_runs_on_multicast() {
    for nodes in [&FLAT[..], &NESTED] {
        job(nodes).run(|context| {
            mix(context);
            Traffic::of(context).assert_used(&["multicast/sent"]);
        });
    }
}

#[test]
fn a_mix_of_calls_runs_beside_an_aggregator() {
    let aggregator = Aggregator::start();
    aggregator.serve(job(&NESTED)).run(|context| {
        mix(context);
        Traffic::of(context).assert_used(&["multicast/sent", "aggregate/sent"]);
    });
}

#[test]
fn an_allgather_overtakes_long_broadcasts_that_its_members_hold_back() {
    job(&FLAT).run(|context| {
        let (world, go) = (context.world(), [Event::new()]);
        let gather = || world.allgather_in_place(&mut vec![0_u8; 4 << 16]).unwrap();
        world.force_route(Some("multicast")).unwrap();
        gather();
        let mut held = [0, 1].map(|root| {
            let mut call =
                world.persistent(vec![0_u8; 12 << 20], move |bytes| Ok(Collective::broadcast(bytes, root)));
            call.start_after(if root == rank() { &[] } else { &go }).unwrap();
            call
        });
        let sent = || context.stats().traffic.iter().find(|row| row.mechanism == "sent").unwrap().bytes;
        // A root has sent more than the others keep without asking it to wait.
        signals::until(|| {
            context.progress();
            (rank() > 1 || sent() > 9 << 19).then_some(())
        });
        signals::meet_progressing("crowded", context);
        (0..4).for_each(|_| gather());
        go[0].signal();
        held.iter_mut().for_each(|call| _ = call.wait().unwrap());
    });
}

/// As when its count is of another size class. Those who have what they need go on to the next call.
#[test]
fn a_member_that_alone_takes_or_shuns_the_offload_is_reported() {
    for nodes in [&FLAT[..], &NESTED] {
        job(nodes).run(|context| {
            let cases = (0..4).flat_map(|case| [0, 3, 4].map(|odd| (odd, case & 1 == 1, case & 2 == 2)));
            for (odd, is_tested, does_odd_shun) in cases.filter(|&(odd, ..)| odd < context.world().size()) {
                let team = duplicate(&context.world());
                let on = |is_offloaded| Some(if is_offloaded { "leaders/multicast" } else { "knomial:2" });
                let broadcast =
                    |route| team.force_route(route).and_then(|()| team.broadcast(&mut [0_u8; 8], 0));
                is_tested.then(|| broadcast(on(true)).unwrap());
                context.world().barrier().unwrap();
                let outcome = broadcast(on((rank() == odd) != does_odd_shun));
                let outcome = outcome.and_then(|()| team.run(Collective::barrier().on_any_route()));
                assert_fails(outcome, ErrorKind::Mismatch, &["route leaders/multicast", "route knomial:2"]);
                signals::meet_progressing(&format!("{odd}-{is_tested}-{does_odd_shun}"), context);
            }
        });
    }
}

#[test]
fn a_root_that_a_member_holds_up_says_so() {
    job(&FLAT).env("UNISONO_STALL_WARNING", "1s").run(|context| {
        let world = context.world();
        world.broadcast(&mut vec![0_u8; 1 << 20], 0).unwrap();
        if rank() == 3 {
            signals::until(|| signals::peek("0.stderr").filter(|text| text.contains("for rank 3")));
        }
        world.broadcast(&mut vec![0_u8; 12 << 20], 0).unwrap();
        assert_eq!(calls(context, Kind::Broadcast, Some("multicast")), 2);
    });
}

#[test]
fn a_failed_trial_blames_only_the_rank_at_fault() {
    let aggregator = Aggregator::start();
    aggregator.serve(job(&FLAT)).env_of(2, "UNISONO_AGGREGATOR_KEY", "").run(|context| {
        let reason = context.world().test_offload(Offload::Aggregate).unwrap_err().to_string();
        assert!(reason.contains("on rank 2") && !reason.contains("on rank 0"), "{reason}");
    });
}

#[test]
fn short_lived_teams_keep_no_descriptor_or_thread() {
    job(&FLAT).run(|context| {
        let cycle = |teams| {
            for team in (0..teams).map(|_| duplicate(&context.world())) {
                team.force_route(Some("multicast")).unwrap();
                team.broadcast(&mut [0_u8; 9999], 0).unwrap();
            }
            ["fd", "task"].map(|folder| fs::read_dir(format!("/proc/self/{folder}")).unwrap().count())
        };
        // Connections are made on first use, and the last team's group may not have been left yet.
        let (before, after) = (cycle(5), cycle(50));
        assert!(after[0] < before[0] + 10 && after[1] == before[1], "{before:?} became {after:?}");
        assert_eq!(calls(context, Kind::Broadcast, Some("multicast")), 55);
    });
}

#[test]
fn a_killed_rank_is_named_before_and_after_the_trial() {
    for (victim, is_tested) in [(0, false), (0, true), (3, false), (4, true)] {
        // A survivor that waited at its exit for what nobody wants would outlast the test.
        job(&NESTED).env("UNISONO_STALL_WARNING", "1000s").losing(victim, libc::SIGKILL).run(|context| {
            let (world, mut bytes) = (context.world(), vec![0_u8; 8 << 20]);
            is_tested.then(|| world.broadcast(&mut bytes, 0).unwrap());
            signals::meet_progressing("ready", context);
            (rank() == victim).then(faults::die);
            let outcome = world.broadcast(&mut bytes, 0).and_then(|()| world.barrier());
            assert_fails(outcome, ErrorKind::PeerLost, &[&format!("rank {victim} (")]);
        });
    }
}
