//! Trials, fallbacks and offloaded calls.

use std::rc::Rc;
use std::time::Duration;

use unisono_core::Kind::*;
use unisono_core::Offload::*;
use unisono_core::settings::LogLevel;
use unisono_core::{Channel, ContextRank, ErrorKind, Kind, Link, Offload, Offloader, RankMap};

use super::nodes::{FOUR_THREE_TWO, THREE_TWO_ONE};
use super::switch::{FAST, Plug, Switch};
use super::{Job, LONG, SHORT};
use crate::engine::Offloads;

const ONE_EACH: &[u32] = &[0, 1, 2, 3, 4];
const SERVED: [(Offload, &[Kind]); 3] = [
    (Multicast, &[Broadcast, Allgather, Allreduce]),
    (Aggregate, &[Allreduce, Reduce]),
    (Sharp, &[Allreduce, Broadcast]),
];

impl Job {
    fn with<const N: usize>(mut self, switches: [(Offload, &Rc<Switch>); N]) -> Self {
        for (engine, _) in &mut self.ranks {
            engine.settings.log = LogLevel::Off;
            engine.offloads = Offloads::new(|offload| {
                let (_, switch) = switches.iter().find(|(its, _)| *its == offload).ok_or("it is absent")?;
                Ok(Rc::new(Plug(Rc::clone(switch), self.time.clone())) as Rc<dyn Offloader>)
            });
        }
        self
    }

    fn with_all(self, switch: &Rc<Switch>) -> Self {
        self.with([Multicast, Aggregate, Sharp].map(|offload| (offload, switch)))
    }

    fn sum(&mut self) {
        (0..3).for_each(|_| _ = self.assert_results(Allreduce, SHORT, 0, ""));
    }
}

fn failing_on(rank: u32) -> Rc<Switch> {
    Rc::new(Switch { fails_on: Some(ContextRank(rank)), ..Switch::default() })
}

fn every_route() -> impl Iterator<Item = (String, &'static [Kind])> {
    SERVED
        .into_iter()
        .flat_map(|(name, kinds)| ["", "leaders/", "rails/"].map(|level| (format!("{level}{name}"), kinds)))
}

#[test]
fn every_offloaded_route_gives_right_results_after_one_trial() {
    for (route, kinds) in every_route() {
        let switch = Rc::default();
        let mut job = Job::spread(FOUR_THREE_TWO, &route, 1).with_all(&switch);
        for (&kind, count) in kinds.iter().flat_map(|kind| [(kind, SHORT), (kind, LONG)]) {
            for root in 0..if kind.is_rooted() { 9 } else { 1 } {
                job.assert_results(kind, count, root, &format!("with root {root} on route {route}"));
            }
        }
        let gates =
            [("leaders", 3), ("rails", 6), ("", 9)].into_iter().find(|(level, _)| route.starts_with(level));
        assert_eq!(switch.openings.get(), gates.unwrap().1);
        assert_eq!(job.routes(), [route]);
    }
}

#[test]
fn a_failure_on_one_rank_moves_all_to_the_next_offload_and_then_to_the_hosts() {
    for (seed, rank) in (0..20).zip((0..5).cycle()) {
        let (broken, sound) = (failing_on(rank), Rc::default());
        let mut job = Job::spread(ONE_EACH, "auto", seed).with([(Aggregate, &broken), (Sharp, &sound)]);
        job.sum();
        assert_eq!((job.routes(), broken.openings.get()), (vec!["sharp".to_owned()], 5));
        let reason = format!("on rank {rank} of the job, the switch drops it");
        for (engine, _) in &job.ranks {
            assert_eq!(
                Vec::from_iter(engine.stats().declined),
                [(("aggregate".to_owned(), reason.clone()), 1)]
            );
        }

        let [mut job, mut without] = [(); 2].map(|()| Job::spread(ONE_EACH, "auto", seed));
        job = job.with_all(&broken);
        [&mut job, &mut without].into_iter().for_each(Job::sum);
        assert_eq!(job.routes(), without.routes());
    }
}

#[test]
fn an_offload_that_proves_slow_keeps_only_the_calls_that_it_still_wins() {
    let switch = Rc::new(Switch { found: Link { bytes_per_ns: 1e-4, ..FAST }, ..Switch::default() });
    for (count, is_offloaded) in [(SHORT, true), (LONG, false)] {
        let mut job = Job::spread(ONE_EACH, "auto", 1).with([(Aggregate, &switch)]);
        job.assert_results(Allreduce, count, 0, "");
        assert_eq!((job.routes() == ["aggregate"], switch.openings.take()), (is_offloaded, 5));
    }
}

#[test]
fn a_forced_offload_that_fails_is_an_error_on_all_and_harms_nothing() {
    let mut job = Job::spread(THREE_TWO_ONE, "allreduce=leaders/aggregate", 1).with_all(&failing_on(2));
    for outcome in [job.run(Allreduce, SHORT, 0), job.run(Allreduce, LONG, 0)].concat() {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("leaders/aggregate cannot serve this call: on rank 2"), "{error}");
    }
    assert!(job.routes().is_empty());
    job.assert_results(Gather, SHORT, 0, "");
}

#[test]
fn new_teams_try_again_unless_the_failure_was_slow_to_find() {
    for (millis, openings) in [(1, 10), (600, 5)] {
        let delay = Duration::from_millis(millis);
        let switch = Rc::new(Switch { delay, fails_on: Some(ContextRank(1)), ..Switch::default() });
        let mut job = Job::spread(ONE_EACH, "auto", 1).with([(Aggregate, &switch)]);
        job.sum();
        for (engine, team) in &mut job.ranks {
            engine.close_team(team);
            *team = engine.make_team("next".into(), RankMap::whole(5), Channel(1)).unwrap();
        }
        job.sum();
        assert_eq!(switch.openings.get(), openings);
    }
}

#[test]
fn a_rank_that_dies_before_or_after_the_trial_is_named() {
    for ((route, _), is_tried) in every_route().flat_map(|route| [(route.clone(), false), (route, true)]) {
        for victim in 0..6 {
            let mut job = Job::spread(THREE_TWO_ONE, &route, victim.into()).with_all(&Rc::default());
            is_tried.then(|| job.sum());
            job.network.borrow_mut().dead = Some(ContextRank(victim));
            for outcome in job.run(Allreduce, SHORT, 0) {
                let error = outcome.unwrap_err();
                assert_eq!((error.kind(), error.rank().unwrap().0), (ErrorKind::PeerLost, victim), "{error}");
            }
        }
    }
}

#[test]
fn ranks_on_devices_learn_through_an_offload_whether_all_are() {
    for ((offload, kinds), seed) in
        SERVED.into_iter().flat_map(|served| (0..8).map(move |seed| (served, seed)))
    {
        // On a forced route they would stage without asking.
        let nodes = [ONE_EACH, FOUR_THREE_TWO][seed as usize % 2];
        let mut job = Job::spread(nodes, "auto", seed).with([(offload, &Rc::default())]);
        job.mix_ranks_on_devices(kinds, seed);
        for &kind in kinds {
            let mut rows =
                job.ranks[0].0.stats().routes.into_iter().filter(|row| row.kind == kind && row.calls > 0);
            assert!(rows.any(|row| row.route.ends_with(&offload.to_string())), "{kind} never took {offload}");
        }
    }
}
