//! Routes from outside the runtime.

use std::task::Poll;

use unisono::raw::Call;
use unisono::{
    Context, Envelope, ErrorKind, Kind, NativeTask, Offer, Provider, Query, RankMap, Result, TeamRank,
};

use crate::harness::{Job, assert_fails, assert_works, calls, signals};

/// Runs barriers through files. It claims to be the fastest for pairs and the slowest otherwise.
struct Files;

/// The signals that are still missing.
struct Meeting(Vec<String>);

impl Provider for Files {
    fn offers(&self, query: &Query) -> Vec<Offer> {
        let cost = match query.kind {
            Kind::Barrier => Ok(if query.ranks == 2 { 0.0 } else { 1e9 }),
            _ => Err("files carry only barriers".to_owned()),
        };
        vec![Offer { route: "files".to_owned(), cost }]
    }

    unsafe fn start(
        &mut self,
        route: &str,
        _: &Call<'static>,
        members: &RankMap,
        me: TeamRank,
        identity: &Envelope,
    ) -> Result<Box<dyn NativeTask>> {
        let signal = |rank| format!("{route}-{}-{}-{rank}", identity.key.channel.0, identity.key.sequence);
        signals::raise(&signal(me.0));
        Ok(Box::new(Meeting((0..members.size()).map(signal).collect())))
    }
}

impl NativeTask for Meeting {
    fn poll(&mut self) -> Poll<Result<()>> {
        self.0.retain(|signal| signals::peek(signal).is_none());
        if self.0.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

#[test]
fn a_provider_runs_the_calls_for_which_it_is_cheapest() {
    for (ranks, is_cheapest) in [(2, true), (3, false)] {
        Job::new(ranks).run_bare(|| {
            let context = Context::builder().provider(Files).build().unwrap();
            (0..3).for_each(|_| context.world().barrier().unwrap());
            assert_eq!(calls(&context, Kind::Barrier, Some("files")), if is_cheapest { 3 } else { 0 });
            assert_eq!(context.stats().traffic.iter().all(|row| row.messages == 0), is_cheapest);
            assert_works(&context.world());
        });
    }
}

#[test]
fn a_forced_provider_runs_what_it_can_and_says_why_it_declines_the_rest() {
    Job::new(3).env("UNISONO_ROUTE", "files").run_bare(|| {
        let context = Context::builder().provider(Files).build().unwrap();
        assert_fails(context.world().fanin(0), ErrorKind::InvalidArgument, &["files carry only barriers"]);
        context.world().barrier().unwrap();
        assert_eq!(calls(&context, Kind::Barrier, Some("files")), 1);
    });
}
