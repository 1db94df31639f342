//! Counters, teams and assertions that the ranks of many tests need.

use std::fmt::Debug;

use unisono::{Context, Error, ErrorKind, Kind, Members, Op, Result, Team, Threading};

/// Messages that this rank has sent by a mechanism.
pub fn messages<M: Threading>(context: &Context<M>, mechanism: &str) -> u64 {
    context.stats().traffic.iter().filter(|row| row.mechanism == mechanism).map(|row| row.messages).sum()
}

/// Calls that this rank has started on a route, or on any.
pub fn calls<M: Threading>(context: &Context<M>, kind: Kind, route: Option<&str>) -> u64 {
    let rows = context.stats().routes.into_iter();
    rows.filter(|row| row.kind == kind && route.is_none_or(|route| row.route == route))
        .map(|row| row.calls)
        .sum()
}

/// A new team of the same members.
pub fn duplicate<M: Threading>(team: &Team<M>) -> Team<M> {
    team.subteam(Members::Strided { start: 0, stride: 1, size: team.size() }).unwrap()
}

/// The sum of `rank + 1` over the team.
pub fn triangle<M: Threading>(team: &Team<M>) -> u32 {
    team.size() * (team.size() + 1) / 2
}

/// All members call this.
#[track_caller]
pub fn assert_works<M: Threading>(team: &Team<M>) {
    assert_sums(team, 1);
}

/// All members call this, for an allreduce of `count` elements.
#[track_caller]
pub fn assert_sums<M: Threading>(team: &Team<M>, count: usize) {
    let mut sums = vec![0_u32; count];
    team.allreduce(&vec![team.rank() + 1; count], &mut sums, Op::Sum).unwrap();
    assert!(sums == vec![triangle(team); count]);
}

#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = outcome.expect_err("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is missing from: {error}");
    }
    error
}

/// A new team of those ranks of the world.
pub fn team_of<M: Threading>(context: &Context<M>, ranks: &[u32]) -> Team<M> {
    context.world().subteam(Members::Listed(ranks)).unwrap()
}
