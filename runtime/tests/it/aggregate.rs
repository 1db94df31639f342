//! Route `aggregate` on loopback, with real aggregators.

use proptest::prelude::*;
use unisono::{Collective, Context, ErrorKind, Kind, Offload, Op};

use crate::harness::aggregator::Aggregator;
use crate::harness::endings::assert_all_report;
use crate::harness::{Job, Suite, Traffic, assert_fails, assert_sums, assert_works, calls, duplicate, rank};
use crate::model::hash;

fn job(nodes: &[u32]) -> Job {
    Job::on_nodes(nodes).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_OFFLOADS", "aggregate")
}

fn forced(nodes: &[u32]) -> Job {
    job(nodes).env("UNISONO_ROUTE", "allreduce=aggregate")
}

/// So slow a link that the selector wants an aggregator.
fn eager(nodes: &[u32]) -> Job {
    job(nodes).env("UNISONO_LINK_RATE", "100Mbit")
}

fn conform(context: &Context) {
    Suite::new(context)
        .on_offload(Offload::Aggregate, 4, |_| prop_oneof![1..600_usize, 1..1_200_000_usize].boxed());
    Traffic::of(context).assert_used(&["aggregate/sent"]);
}

/// The team does without the aggregator, for a reason with those words, which a forced route gives as its error.
#[track_caller]
fn assert_falls_back(context: &Context, words: &[&str]) {
    let team = duplicate(&context.world());
    let before = calls(context, Kind::Allreduce, Some("aggregate"));
    assert_sums(&team, 1 << 16);
    assert_eq!(calls(context, Kind::Allreduce, Some("aggregate")), before);
    let reasons = format!("{:?}", context.stats().declined);
    assert!(words.iter().all(|word| reasons.contains(word)), "{reasons}");
    team.force_route(Some("aggregate")).unwrap();
    assert_fails(team.barrier(), ErrorKind::Unsupported, words);
}

#[test]
fn every_aggregated_route_conforms_and_its_sessions_close() {
    let aggregator = Aggregator::start();
    aggregator.serve(job(&[0, 1, 0, 2, 1, 2])).run(conform);
    aggregator.await_log("closed", aggregator.log().matches("opened").count().max(1));
}

#[test]
fn an_uneven_tree_conforms() {
    let top = Aggregator::start();
    let middle = Aggregator::plan().parent(&top).start();
    let leaf = Aggregator::plan().parent(&middle).options(|options| options.rate = Some(0.25)).start();
    let nearest = [&leaf, &top, &middle, &leaf, &middle];
    Aggregator::serve_by_node(job(&[0, 1, 2, 3, 4]), |node| nearest[node as usize]).run(|context| {
        let tender = context.world().test_offload(Offload::Aggregate).unwrap();
        assert_eq!((tender.fan_in, tender.combiner_bytes_per_ns), (3, 0.25));
        conform(context);
        let line = unisono::Aggregator::probe(&unisono::settings_from_environment().unwrap()).unwrap();
        assert_eq!(line.contains("a tree of 3 levels"), rank().is_multiple_of(3), "{line}");
    });
    top.await_log("session 1 closed", 1);
}

#[test]
fn tagged_calls_may_begin_in_any_order_in_several_jobs_at_once() {
    let aggregator = Aggregator::start();
    let job = aggregator.serve(forced(&[0, 1, 2, 3]));
    let body = |context: &Context| {
        let world = context.world();
        let len = |tag: u32| if tag.is_multiple_of(10) { 150_000 } else { tag as usize };
        let mut posts: Vec<_> = (0..100).map(|tag| (tag, vec![tag + rank(); len(tag)])).collect();
        posts.sort_by_key(|&(tag, _)| hash(&[rank().into(), tag.into()]));
        let posted = context.scope(|scope| {
            posts.iter_mut().try_for_each(|(tag, values)| {
                scope.post(&world, Collective::allreduce_in_place(values, Op::Sum).tag(*tag)).map(drop)
            })
        });
        posted.unwrap();
        assert!(posts.iter().all(|(tag, sums)| *sums == vec![4 * tag + 6; len(*tag)]));
        assert_eq!(calls(context, Kind::Allreduce, Some("aggregate")), 100);
        Traffic::of(context).assert_used(&["aggregate/sent"]);
    };
    job.clone().run_beside(job, body);
}

#[test]
fn different_calls_are_reported_and_never_summed() {
    let aggregator = Aggregator::start();
    aggregator.serve(job(&[0, 1, 2])).run(|context| {
        for count in [2, 100_000] {
            assert_all_report(context, &["(sum)", "(max)"], |team, is_odd| {
                team.force_route(Some("aggregate"))?;
                team.allreduce_in_place(&mut vec![1.0_f32; count], if is_odd { Op::Max } else { Op::Sum })
            });
        }
    });
}

#[test]
fn a_team_beyond_the_quota_falls_back_and_the_first_goes_on() {
    let aggregator = Aggregator::plan().options(|options| options.memory_per_job = Some(12 << 20)).start();
    aggregator.serve(eager(&[0, 1, 2, 3])).run(|context| {
        assert_sums(&context.world(), 1 << 16);
        assert_falls_back(context, &["has no room", "--memory-per-job"]);
        assert_sums(&context.world(), 1 << 16);
        assert_eq!(calls(context, Kind::Allreduce, Some("aggregate")), 2);
    });
    aggregator.await_log("refused job", 1);
}

#[test]
fn a_wrong_key_or_two_tops_are_reasons_to_fall_back() {
    let (one, other) =
        (Aggregator::start(), Aggregator::plan().key("a key that only the other aggregator has").start());
    let job = one.serve(eager(&[0, 1, 2, 3]));
    job.clone().env_of(2, "UNISONO_AGGREGATOR_KEY", &other.key_file().display().to_string()).run(|context| {
        assert_falls_back(context, &["rank 2", "does not have this job's key"]);
    });
    job.env_of(1, "UNISONO_AGGREGATOR_KEY", "").run(|context| {
        assert_falls_back(context, &["rank 1", "UNISONO_AGGREGATOR_KEY names no key"]);
    });
    Aggregator::serve_by_node(eager(&[0, 1, 2, 3]), |node| if node < 3 { &one } else { &other }).run(
        |context| {
            assert_falls_back(context, &["ranks 0 and 3 have no common top"]);
        },
    );
}

#[test]
fn a_killed_aggregator_is_an_error_that_names_it() {
    let top = Aggregator::start();
    let leaf = Aggregator::plan().parent(&top).start();
    let job = Aggregator::serve_by_node(forced(&[0, 1, 2]), |node| if node == 0 { &top } else { &leaf });
    job.env("TEST_TOP", top.address()).run(|context| {
        let world = context.world();
        assert_works(&world);
        world.barrier().unwrap();
        if rank() == 0 {
            Aggregator::kill_mine();
        }
        let name = format!("at {} ", std::env::var("TEST_TOP").unwrap());
        let error = (0..1000).find_map(|_| world.allreduce_in_place(&mut [1_u32], Op::Sum).err());
        assert_fails(error.map_or(Ok(()), Err), ErrorKind::System, &[&name, "does not answer"]);
    });
}

#[test]
fn the_session_of_a_killed_rank_is_reclaimed() {
    let aggregator = Aggregator::start();
    aggregator.serve(forced(&[0, 1])).losing(1, libc::SIGKILL).run(|context| {
        let world = context.world();
        assert_works(&world);
        world.barrier().ok();
        if rank() == 1 {
            // SAFETY: it takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        assert_fails(world.allreduce_in_place(&mut [1_u32], Op::Sum), ErrorKind::PeerLost, &["rank 1"]);
    });
    aggregator.await_log("session 1 reclaimed", 1);
}
