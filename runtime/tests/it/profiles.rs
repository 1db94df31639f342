//! Profiles in real jobs.

mod text;

use std::fs;

use unisono::profile::{Profile, Rule};
use unisono::settings::ProfileSource;
use unisono::{
    Basis, Bootstrap, Collective, Context, ContextRank, ErrorKind, Kind, Op, Result, bf16, launch,
};

use crate::harness::{Job, assert_fails, assert_sums, calls, directory, lack_of, messages, rank, skip};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/profiles/format-1");

fn tuned(job: Job) -> Job {
    job.env("UNISONO_PROFILE", FORMAT_1)
}

/// Asserts that an allreduce of so many 4-byte elements runs on that route.
#[track_caller]
fn assert_takes(context: &Context, count: usize, route: &str) {
    let before = calls(context, Kind::Allreduce, Some(route));
    assert_sums(&context.world(), count);
    assert_eq!(calls(context, Kind::Allreduce, Some(route)), before + 1, "{count} elements");
}

/// Joins the job with a file of this rank's own, which is missing if it has no text. Also counts the exchanges.
fn join_with(text: Option<&str>) -> (Result<Context>, usize) {
    struct Counted(Box<dyn Bootstrap>, usize);
    impl Bootstrap for Counted {
        fn rank(&self) -> ContextRank {
            self.0.rank()
        }
        fn size(&self) -> u32 {
            self.0.size()
        }
        fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
            self.1 += 1;
            self.0.allgather(mine)
        }
    }
    let file = directory().join(format!("profile.{}", rank()));
    text.inspect(|text| fs::write(&file, text).unwrap());
    let mut settings = unisono::settings_from_environment().unwrap();
    if text.is_some() || rank() > 0 {
        settings.profile = ProfileSource::File(file);
    }
    let mut job = Counted(launch::join().unwrap(), 0);
    (Context::builder().settings(settings).bootstrap(&mut job).build(), job.1)
}

#[test]
fn calls_take_the_last_rule_for_their_team_and_size() {
    tuned(Job::new(3)).run(|context| {
        let sizes =
            [(1, "recursive:2"), (255, "recursive:2"), (256, "ring"), (1024, "halving"), (16383, "ring")];
        sizes.into_iter().for_each(|(count, route)| assert_takes(context, count, route));
        context.world().barrier().unwrap();
        assert_eq!(calls(context, Kind::Barrier, Some("dissemination:2")), 1);
        assert_eq!(context.world().explain_blocks(Kind::Allreduce, 64 << 10).rule, None);
    });
    tuned(Job::new(4)).run(|context| assert_takes(context, 256, "direct"));
    let apart = Job::on_nodes(&[0, 1, 2]).env("UNISONO_TRANSPORTS", "shm,tcp");
    tuned(apart).run(|context| assert_takes(context, 256, "knomial:3"));
}

#[test]
fn a_team_lists_the_routes_of_a_call_and_says_what_decides() {
    tuned(Job::new(2)).run(|context| {
        let world = context.world();
        let (mut floats, mut halves) = ([1_f32; 256], [bf16::ONE; 512]);
        let call = Collective::allreduce_in_place(&mut floats, Op::Sum);
        let tuned = world.explain(&call).unwrap();
        let line = if world.shape().is_crowded { 27 } else { 17 };
        assert_eq!(
            (tuned.basis, tuned.rule),
            (Basis::Profile, Some(Rule { line, route: "ring".parse().unwrap() }))
        );
        assert_eq!(tuned, world.explain_blocks(Kind::Allreduce, 1024));

        let rounded = world.explain(&Collective::allreduce_in_place(&mut halves, Op::Sum)).unwrap();
        assert_eq!((rounded.basis, rounded.chosen.unwrap().as_str()), (Basis::Model, "direct"));
        let ring = rounded.offers.into_iter().find(|offer| offer.route == "ring").unwrap();
        assert!(ring.cost.unwrap_err().contains("in one pass"));
        world.allreduce_in_place(&mut halves, Op::Sum).unwrap();
        assert_eq!(calls(context, Kind::Allreduce, Some("direct")), 1);

        for offer in tuned.offers.iter().filter(|offer| offer.cost.is_ok()) {
            world.force_route(Some(&offer.route)).unwrap();
            assert_eq!(world.explain(&call).unwrap().basis, Basis::Forced);
            assert_takes(context, 256, &offer.route);
        }
        assert_fails(
            world.force_route(Some("symmetric")),
            ErrorKind::InvalidArgument,
            &["on symmetric memory"],
        );
    });
}

#[test]
fn settings_beat_the_profile() {
    tuned(Job::new(2)).env("UNISONO_ROUTE", "split").run(|context| assert_takes(context, 256, "split"));
    tuned(Job::new(2)).env("UNISONO_REPRODUCIBLE", "1").run(|context| assert_takes(context, 256, "direct"));
}

#[test]
fn parameters_set_the_fragments_and_the_single_copy() {
    let gather = |context: &Context, bytes: usize| {
        let mut all = vec![0_u8; 2 * bytes];
        context.world().allgather(&vec![7_u8; bytes], &mut all).unwrap();
        assert!(all.iter().all(|&byte| byte == 7));
        ["ring", "cma"].map(|mechanism| messages(context, mechanism))
    };
    tuned(Job::new(2))
        .env("UNISONO_SINGLE_COPY", "off")
        .run(|context| assert_eq!(gather(context, 64 << 10), [8, 0]));
    if let Some(reason) = lack_of("cma") {
        return skip(reason);
    }
    tuned(Job::new(2)).run(|context| {
        assert_eq!(gather(context, 32 << 10), [4, 0]);
        assert_eq!(gather(context, 64 << 10), [4, 1]);
    });
}

/// Runs three ranks, each with its text. At most one of them warns.
fn agree_on(texts: [Option<&str>; 3], route: &str, more_exchanges: usize, warning: Option<&str>) {
    /// Those of any job on one node.
    const EXCHANGES: usize = 5;
    Job::new(3).run_bare_and_check(
        || {
            let (context, exchanges) = join_with(texts[rank() as usize]);
            assert_takes(&context.unwrap(), 1, route);
            assert_eq!(exchanges, EXCHANGES + more_exchanges);
        },
        |outputs| {
            let lines: Vec<_> = outputs.iter().flat_map(|output| output.stderr.lines()).collect();
            assert_eq!(lines.len(), usize::from(warning.is_some()), "{lines:?}");
            assert!(warning.is_none_or(|words| lines[0].contains(words)), "{lines:?}");
        },
    );
}

#[test]
fn all_ranks_follow_rank_0_whatever_their_disks_hold() {
    let (ring, halving) = (Some("format = 1\nallreduce ring\n"), Some("format = 1\nallreduce halving\n"));
    agree_on([None; 3], "direct", 0, None);
    agree_on([ring, ring, Some("format = 1\r\nallreduce ring # mine\r\n")], "ring", 0, None);
    agree_on([ring, None, None], "ring", 1, None);
    agree_on([ring, None, halving], "ring", 1, Some("rank 2 has another profile"));
    agree_on([None, ring, ring], "direct", 0, Some("rank 0 has none"));
}

#[test]
fn a_profile_of_other_hardware_is_reported_once_and_ignored() {
    let own = format!("{}allreduce ring", Profile::for_this_machine("own".into()).text());
    agree_on([Some(&own); 3], "ring", 0, None);
    let foreign = Some("format = 1\nprocessor = Z80\nallreduce ring");
    agree_on([foreign; 3], "direct", 0, Some("profile.0 was measured on \"Z80\", but this machine has"));
}

#[test]
fn damage_on_one_rank_is_an_error_on_all_that_names_the_line() {
    Job::new(3).run_bare(|| {
        let text = if rank() == 1 { "format = 1\n\nallreduce rnig" } else { "format = 1" };
        let outcome = join_with(Some(text)).0.map(drop);
        assert_fails(outcome, ErrorKind::InvalidArgument, &["profile.1, line 3", "did you mean \"ring\""]);
    });
    Job::new(2).env("UNISONO_PROFILE", "/no/such/profile").run_bare(|| {
        assert_fails(
            Context::new().map(drop),
            ErrorKind::InvalidArgument,
            &["cannot read the profile /no/such"],
        );
    });
}
