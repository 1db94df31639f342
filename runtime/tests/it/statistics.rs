//! The statistics of a whole job, and the ranks that it waited for.

use std::thread;
use std::time::Duration;

use unisono::{Collective, Context, ErrorKind, JobStats, Kind, Op, RouteTotals};

use crate::harness::{Job, Output, assert_fails, assert_works, calls, faults, rank, signals, team_of};

/// Long beside what a crowded machine adds to a call.
const DELAY: Duration = Duration::from_millis(150);

fn row<'a>(stats: &'a JobStats, collective: &str) -> &'a RouteTotals {
    stats.routes.iter().find(|row| row.collective == collective).unwrap()
}

/// Rank 0's, with single spaces. No other rank may have printed one.
fn summary(outputs: &[Output]) -> String {
    assert!(outputs[1..].iter().all(|output| !output.stderr.contains("summary")));
    let lines = outputs[0].stderr.lines().filter_map(|line| line.strip_prefix("unisono: summary:"));
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn every_rank_gets_the_sums_of_all_counters() {
    Job::on_nodes(&[0, 0, 1])
        .env("UNISONO_TRANSPORTS", "shm,tcp")
        .env("UNISONO_ROUTE", "allreduce=ring")
        .run(|context| {
            let world = context.world();
            (0..5).for_each(|_| world.allreduce_in_place(&mut [1_u8; 300], Op::Max).unwrap());
            (0..rank()).for_each(|_| context.note_declined("scan", "a \"reason\""));
            let (own, stats) = (context.stats(), context.job_stats().unwrap());

            let RouteTotals { route, calls, bytes, time, .. } = row(&stats, "allreduce");
            assert_eq!(
                (&**route, *calls, *bytes, *time),
                ("ring", 15, 15 * own.routes[0].bytes / 5, Duration::ZERO)
            );
            assert_eq!((&*stats.declined[0].reason, stats.declined[0].calls), ("a \"reason\"", 3));
            for mechanism in ["ring", "stream"] {
                let mut sent = [own.traffic.iter().find(|row| row.mechanism == mechanism).unwrap().bytes];
                world.allreduce_in_place(&mut sent, Op::Sum).unwrap();
                assert_eq!(
                    stats.traffic.iter().find(|row| row.mechanism == mechanism).unwrap().bytes,
                    sent[0]
                );
                assert!(sent[0] > 0);
            }
            assert!(stats.retransmissions().any(|row| row.transport == "tcp"));
        });
}

#[test]
fn finishing_sends_nothing_if_no_rank_has_asked() {
    Job::new(2).run_and_check(
        |context| {
            let before = context.stats();
            if rank() == 0 {
                context.finish().unwrap();
            }
            signals::meet("finished", 2);
            assert_eq!(context.stats(), before);
        },
        |outputs| assert!(outputs.iter().all(|output| output.stderr.is_empty())),
    );
}

#[test]
fn the_summary_comes_once_however_the_ranks_end() {
    let endings: [fn(Context); 3] =
        [|context| (0..2).for_each(|_| context.finish().unwrap()), drop, |_context| std::process::exit(0)];
    for (end, nodes) in endings.into_iter().flat_map(|end| [(end, [0, 0, 0]), (end, [0, 1, 1])]) {
        let job = Job::on_nodes(&nodes).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_ROUTE", "direct");
        job.env_of(2, "UNISONO_STATS", "on").run_bare_and_check(
            || {
                let context = Context::new().unwrap();
                context.world().allreduce_in_place(&mut [0_u8; 1024], Op::Max).unwrap();
                context.note_declined("scan", "none\nof ours");
                end(context);
            },
            |outputs| {
                let summary = summary(outputs);
                assert_eq!(summary.matches("3 ranks on 1 host for ").count(), 1, "{summary}");
                assert!(summary.contains("allreduce direct 3 3.0 KiB "), "{summary}");
                assert!(summary.contains(r#"declined 3 calls of scan: "none\nof ours""#), "{summary}");
                assert_eq!(summary.contains("packets sent again: tcp "), nodes[1] == 1, "{summary}");
                assert!(!summary.contains("no counters") && !summary.contains("barrier"), "{summary}");
                // The observing leaves no mark on what it observes.
                assert!(outputs[2].stderr.contains("rank=2 ran=1 declined=1"));
                let sent = outputs[2].stderr.lines().filter(|line| line.contains("transport=shm"));
                assert_eq!(sent.count(), 1, "{}", outputs[2].stderr);
                assert_eq!(outputs[1].stderr, "");
            },
        );
    }
}

/// Most ranks have no message from the late one, and wait for ranks that are waiting themselves.
#[test]
fn the_late_rank_is_named_and_not_those_that_pass_its_data_on() {
    const LATE: u32 = 3;
    let cases =
        [("ring", 8), ("recursive:2", 8), ("knomial:2", 8), ("direct", 256 << 10), ("halving", 256 << 10)];
    let across = [("leaders/ring", 8), ("ring", 256 << 10)];
    let all =
        cases.map(|case| (case, [0; 6])).into_iter().chain(across.map(|case| (case, [0, 0, 1, 1, 2, 2])));
    for ((route, bytes), nodes) in all {
        let job = Job::on_nodes(&nodes).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_STATS", "summary");
        job.env("UNISONO_ROUTE", &format!("allreduce={route}")).run_and_check(
            |context| {
                let (source, mut sums) = (vec![1_u8; bytes], vec![0_u8; bytes]);
                if rank() == LATE {
                    (0..6)
                        .filter(|&rank| rank != LATE)
                        .for_each(|rank| _ = signals::wait(&format!("at {rank}")));
                    thread::sleep(2 * DELAY);
                }
                signals::raise(&format!("at {}", rank()));
                context.world().allreduce(&source, &mut sums, Op::Sum).unwrap();
                assert_eq!(calls(context, Kind::Allreduce, Some(route)), 1);
                let stats = context.job_stats().unwrap();
                let stragglers = stats.stragglers();
                assert_eq!(stragglers[0].rank, LATE, "{route}:\n{stats}");
                let is_far_behind =
                    |next: &&unisono::RankTimes| 2 * next.was_awaited < stragglers[0].was_awaited;
                assert!(stragglers[1..].iter().all(is_far_behind), "{route}:\n{stats}");
                let RouteTotals { time, waiting, .. } = row(&stats, "allreduce");
                assert!(!waiting.is_zero() && waiting <= time);
                context.finish().unwrap();
            },
            |outputs| assert!(summary(outputs).contains("waited for host time share\nrank 3 ")),
        );
    }
}

#[test]
fn blame_passes_from_one_team_to_another() {
    Job::new(3).env("UNISONO_STATS", "summary").run(|context| {
        let pairs = [[1, 2], [0, 1]].into_iter().filter(|pair| pair.contains(&rank()));
        let teams: Vec<_> = pairs.map(|pair| team_of(context, &pair)).collect();
        signals::meet("ready", 3);
        if rank() == 2 {
            thread::sleep(2 * DELAY);
        }
        teams.iter().for_each(|team| team.barrier().unwrap());
        let stats = context.job_stats().unwrap();
        assert!(stats.ranks[2].was_awaited > stats.ranks[1].waited, "{stats}");
        assert!(stats.ranks[2].was_awaited > 2 * stats.ranks[1].was_awaited, "{stats}");
    });
}

#[test]
fn the_survivors_of_a_dead_rank_are_summed_up_without_it() {
    for nodes in [[0, 0, 0], [0, 1, 2]] {
        let job = Job::on_nodes(&nodes).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_STATS", "summary");
        job.losing(1, libc::SIGKILL).run_and_check(
            |context| {
                assert_works(&context.world());
                signals::meet_progressing("working", context);
                if rank() == 1 {
                    faults::die();
                }
                context.finish().unwrap();
            },
            |outputs| {
                let summary = summary(outputs);
                assert!(summary.contains("no counters came from rank 1 ("), "{summary}");
                assert!(summary.contains("\nallreduce ") && !summary.contains(", rank 2"), "{summary}");
            },
        );
    }
}

#[test]
fn a_rank_that_leaves_early_is_still_missed() {
    Job::new(2).env("UNISONO_STATS", "summary").run_and_check(
        |context| {
            if rank() == 1 {
                assert_fails(context.world().run(Collective::barrier()), ErrorKind::PeerLost, &["has left"]);
            }
        },
        |outputs| assert!(summary(outputs).contains("no counters came from rank 1 (")),
    );
}
