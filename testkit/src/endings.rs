//! Calls that end early, because a rank gives up or the ranks disagree.

use unisono::{Collective, Context, Error, ErrorKind, Result, Team, TeamRank};

use crate::model::Memory;
use crate::{assert_fails, assert_works, duplicate, rank};

/// Posts a call, and then leaves its scope with an error.
pub fn abandon(context: &Context, team: &Team, call: Collective<'_>) {
    let outcome = context.scope(|scope| scope.post(team, call).and(Err::<(), _>(Error::invalid("enough"))));
    assert_fails(outcome, ErrorKind::InvalidArgument, &["enough"]);
}

/// Of two ranks, rank 0 gives up receiving a broadcast, which rank 1 sends only afterwards.
pub fn assert_never_written(
    context: &Context,
    mut memory: Memory,
    give_up: impl Fn(&Context, &Team, &mut [u8]),
) {
    let (world, team) = (context.world(), duplicate(&context.world()));
    let buffer = (*memory).as_mut();
    buffer.fill(rank() as u8);
    if rank() == 0 {
        give_up(context, &team, buffer);
    }
    world.barrier().unwrap();
    // A root that need not wait hears of it only in the next call.
    let outcome = team.broadcast(&mut *buffer, 1).and_then(|()| team.barrier());
    let error = assert_fails(outcome, ErrorKind::Aborted, &["rank 0 (", "gave up"]);
    assert_eq!(error.rank(), Some(TeamRank(0)));
    assert_works(&world);
    assert!(*buffer == vec![rank() as u8; buffer.len()]);
}

/// The last rank is the odd one. Each call needs its data, so each must fail, and name both sides.
pub fn assert_all_report(context: &Context, words: &[&str], call: impl Fn(&Team, bool) -> Result<()>) {
    let (world, team) = (context.world(), duplicate(&context.world()));
    assert_fails(call(&team, rank() == team.size() - 1), ErrorKind::Mismatch, words);
    assert_fails(team.barrier(), ErrorKind::Mismatch, &[&["the team has failed"], words].concat());
    assert_works(&world);
}
