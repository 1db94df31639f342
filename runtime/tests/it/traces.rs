//! Traces of jobs that go well, and of those that do not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use unisono::{Collective, Context, ErrorKind, Op};

use crate::harness::{Job, assert_fails, command, directory, faults, rank, signals, skip};

const DELAY: Duration = Duration::from_millis(100);

fn path() -> PathBuf {
    directory().join("trace.json")
}

fn traced_to(path: &Path) -> unisono::Result<Context> {
    let mut settings = unisono::settings_from_environment()?;
    settings.trace = Some(path.to_owned());
    Context::builder().settings(settings).build()
}

fn files() -> BTreeSet<String> {
    let names =
        fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("trace")).collect()
}

struct Trace(Vec<Value>);

impl Trace {
    /// Fails unless the slices of each track nest, as viewers require.
    fn read(path: &Path) -> Self {
        let mut file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let Value::Array(events) = file["traceEvents"].take() else { panic!("it has no events") };
        let mut slices: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
        slices.sort_by_key(|slice| (slice["tid"].as_u64(), span(slice)[0], -span(slice)[1]));
        let mut open: Vec<&Value> = Vec::new();
        for slice in slices {
            open.retain(|outer| outer["tid"] == slice["tid"] && span(outer)[1] > span(slice)[0]);
            assert!(
                open.iter().all(|outer| span(slice)[1] <= span(outer)[1]),
                "{slice} sticks out of {open:?}"
            );
            assert_eq!(open.len(), usize::from(slice["cat"] == "wait"), "{slice} is in {open:?}");
            open.push(slice);
        }
        Self(events)
    }

    fn named(&self, rank: u32, name: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["pid"] == rank + 1 && event["name"] == name).collect()
    }

    fn ranks(&self) -> Vec<u32> {
        (0..8).filter(|&rank| !self.named(rank, "process_name").is_empty()).collect()
    }
}

/// In nanoseconds.
fn span(slice: &Value) -> [i64; 2] {
    let [start, length] = ["ts", "dur"].map(|field| (slice[field].as_f64().unwrap() * 1e3).round() as i64);
    [start, start + length]
}

#[test]
fn a_trace_has_every_ranks_calls_and_waits() {
    Job::on_nodes(&[0, 0, 1]).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_ROUTE", "direct").run_bare(
        || {
            // One rank asks for all.
            let context = if rank() == 2 { traced_to(&path()) } else { Context::new() }.unwrap();
            let team = context.world();
            let (mut first, mut second) = ([1_u32; 4], [1_u32; 8]);
            if rank() == 1 {
                _ = ["posted 0", "posted 2"].map(signals::wait);
                thread::sleep(DELAY);
            }
            context
                .scope(|scope| {
                    let first = scope.post(&team, Collective::allreduce_in_place(&mut first, Op::Sum))?;
                    let second =
                        scope.post(&team, Collective::allreduce_in_place(&mut second, Op::Sum).tag(7))?;
                    signals::raise(&format!("posted {}", rank()));
                    first.wait().and(second.wait())
                })
                .unwrap();
            context.finish().unwrap();
            signals::meet("finished", 3);

            assert_eq!(files(), ["trace.json".to_owned()].into());
            let trace = Trace::read(&path());
            let host =
                rustix::system::uname().nodename().to_string_lossy().chars().take(30).collect::<String>();
            assert_eq!(
                trace.named(rank(), "process_name")[0]["args"]["name"],
                format!("rank {} ({host})", rank())
            );
            let mut calls = trace.named(rank(), "allreduce");
            calls.sort_by_key(|call| span(call));
            let expected =
                serde_json::json!({ "route": "direct", "bytes": 32, "team": "world", "sequence": 1, "tag": 7 });
            assert_eq!(
                (calls.len(), &calls[0]["args"]["bytes"], &calls[1]["args"]),
                (2, &16.into(), &expected)
            );
            if rank() != 1 {
                assert!(span(calls[1])[0] < span(calls[0])[1] && calls[0]["tid"] != calls[1]["tid"]);
                assert!(!trace.named(rank(), "wait for rank 1").is_empty());
            }
        },
    );
}

#[test]
fn clocks_that_are_hours_apart_are_aligned_within_the_stated_error() {
    if !command("unshare --time --monotonic 1 true").output().is_ok_and(|output| output.status.success()) {
        return skip("it cannot make a time namespace");
    }
    let job = Job::on_nodes(&[0, 1, 1, 2]).env("UNISONO_TRANSPORTS", "shm,tcp");
    job.under_by_node(|node| format!("unshare --time --monotonic {}", node * 7200)).run_bare(|| {
        let context = traced_to(&path()).unwrap();
        (0..20).for_each(|_| context.world().barrier().unwrap());
        context.finish().unwrap();
        signals::meet("finished", 4);

        let trace = Trace::read(&path());
        let error = |rank| trace.named(rank, "start")[0]["args"]["clock_error_ns"].as_i64().unwrap();
        assert_eq!((error(0), error(1)), (0, error(2)));
        for other in 0..4 {
            let (mine, theirs) = (trace.named(rank(), "barrier"), trace.named(other, "barrier"));
            assert_eq!(mine.len(), 20);
            // No rank leaves a barrier before another has entered it.
            let slack = error(rank()) + error(other);
            assert!(mine.iter().zip(theirs).all(|(mine, theirs)| span(theirs)[0] <= span(mine)[1] + slack));
        }
    });
}

#[test]
fn a_long_job_keeps_its_first_and_last_calls_and_says_what_it_dropped() {
    const KEPT: usize = 1 << 17;
    Job::new(2).run_bare(|| {
        let context = traced_to(&path()).unwrap();
        if rank() == 1 {
            let alone = crate::harness::team_of(&context, &[1]);
            (0..KEPT + 500).for_each(|_| alone.barrier().unwrap());
        }
        context.finish().unwrap();
        if rank() == 0 {
            let text = fs::read_to_string(path()).unwrap();
            assert_eq!(text.matches(r#""name":"barrier""#).count(), KEPT);
            let is_kept = |call: usize| text.contains(&format!(r#""sequence":{call},"#));
            let calls = [1, KEPT / 4, KEPT / 4 + 1, KEPT / 4 + 500, KEPT / 4 + 501, KEPT + 500];
            assert_eq!(calls.map(is_kept), [true, true, false, false, true, true]);
            assert!(text.contains(r#""name":"500 slices dropped""#));
        }
    });
}

#[test]
fn a_path_that_cannot_be_written_fails_the_start_on_all_ranks() {
    Job::new(2).run_bare(|| {
        let bad = [(directory().join("absent/trace.json"), "No such file"), (directory(), "it is a folder")];
        for (path, cause) in bad {
            let words = ["UNISONO_TRACE: cannot write", path.to_str().unwrap(), cause];
            assert_fails(traced_to(&path).map(drop), ErrorKind::InvalidArgument, &words);
        }
    });
}

#[test]
fn an_older_trace_stays_until_the_new_one_is_whole_and_contexts_keep_theirs_apart() {
    Job::new(1).run_bare(|| {
        fs::write(path(), "older").unwrap();
        let contexts = [(); 2].map(|()| traced_to(&path()).unwrap());
        contexts[1].world().barrier().unwrap();
        assert_eq!(fs::read_to_string(path()).unwrap(), "older");
        drop(contexts);
        assert_eq!(files(), ["trace.json", "trace.2.json"].map(str::to_owned).into());
        let barriers = |name| Trace::read(&directory().join(name)).named(0, "barrier").len();
        assert_eq!(["trace.json", "trace.2.json"].map(barriers), [0, 1]);
    });
}

#[test]
fn the_part_of_an_earlier_job_is_set_aside_and_outlasts_later_jobs() {
    Job::new(1).run_bare(|| {
        fs::write(directory().join("trace.rank0.json"), "it hung").unwrap();
        (0..2).for_each(|_| drop(traced_to(&path()).unwrap()));
        assert!(!files().contains("trace.rank0.json"));
        assert_eq!(fs::read_to_string(directory().join("trace.rank0.json.old")).unwrap(), "it hung");
    });
}

#[test]
fn the_trace_of_a_job_that_lost_a_rank_has_the_others_failures() {
    for victim in [0, 1] {
        Job::new(3).losing(victim, libc::SIGKILL).run_bare(|| {
            let context = traced_to(&path()).unwrap();
            signals::meet("running", 3);
            if rank() == victim {
                faults::die();
            }
            assert_fails(context.world().barrier(), ErrorKind::PeerLost, &["has died"]);
            // A launcher may kill it now.
            let part = directory().join(format!("trace.rank{}.json", rank()));
            assert_eq!(Trace::read(&part).named(rank(), "barrier (failed)").len(), 1);
            context.finish().unwrap();
            // Without rank 0, the parts are all there is.
            assert_eq!(part.exists(), victim == 0);
            if victim != 0 {
                let trace = Trace::read(&path());
                assert_eq!((trace.ranks(), trace.named(rank(), "barrier (failed)").len()), (vec![0, 2], 1));
            }
        });
    }
}

#[test]
fn a_stalled_rank_leaves_its_part_with_the_call_that_hangs() {
    Job::new(2).env("UNISONO_STALL_WARNING", "50ms").run_bare(|| {
        let (context, part) = (traced_to(&path()).unwrap(), directory().join("trace.rank1.json"));
        if rank() == 0 {
            let trace = signals::until(|| {
                let trace = part.exists().then(|| Trace::read(&part))?;
                (!trace.named(1, "barrier (unfinished)").is_empty()).then_some(trace)
            });
            assert_eq!(trace.ranks(), [1]);
        }
        context.world().barrier().unwrap();
        context.finish().unwrap();
        signals::meet("finished", 2);
        assert_eq!(files(), ["trace.json".to_owned()].into());
    });
}

#[test]
fn the_part_of_a_rank_that_left_long_before_is_merged() {
    Job::new(2).run_bare(|| {
        let context = traced_to(&path()).unwrap();
        context.world().barrier().unwrap();
        if rank() == 1 {
            drop(context);
            return signals::raise("left");
        }
        signals::wait("left");
        assert!(files().contains("trace.rank1.json"));
        drop(context);
        assert_eq!(files(), ["trace.json".to_owned()].into());
        assert_eq!(Trace::read(&path()).named(1, "barrier").len(), 1);
    });
}
