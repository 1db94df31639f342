//! The network copies or combines: each rank gives at most one message, and takes what it needs.

use super::knomial;
use crate::Position;
use crate::plan::Plan;

/// Of the tree that combines before a multicast.
pub const FAN_IN: u32 = 4;

pub fn broadcast(plan: &mut Plan, me: Position) {
    match me.is_root() {
        true => plan.give(me.payload(0)),
        false => plan.take(Some(me.root.0), me.payload(0)),
    }
}

pub fn allgather(plan: &mut Plan, me: Position) {
    plan.give([me.input(me.rank())]);
    plan.copy_own_block();
    me.senders().for_each(|from| plan.take(Some(from), [me.output(from)]));
}

/// The hosts combine, and only the release is the network's.
pub fn reduce_and_release(plan: &mut Plan, me: Position) {
    knomial::reduce(plan, me, FAN_IN);
    plan.end_round();
    broadcast(plan, me);
}

/// Allreduce, reduce and barrier.
pub fn combine(plan: &mut Plan, me: Position) {
    plan.give(me.kind.moves_data().then(|| me.input(0)));
    if me.is_root() || !me.kind.is_rooted() {
        plan.take(None, me.payload(0));
    }
}
