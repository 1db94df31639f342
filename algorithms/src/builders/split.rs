//! Each rank takes care of one piece, and exchanges straight with all others: two hops, and a rank's
//! traffic does not grow with the team.
//!
//! A rank waits in a later round than it sends, so that the next fragment leaves meanwhile.

use super::direct::{collect, combine, deal};
use crate::plan::Plan;
use crate::{Block, Position};

/// A reduce-scatter, then an allgather.
pub fn allreduce(plan: &mut Plan, me: Position) {
    let piece = reduce_scatter(plan, me);
    plan.multicast(me.receivers(), [piece]);
    plan.end_round();
    collect(plan, me);
}

/// A reduce-scatter, then a gather.
pub fn reduce(plan: &mut Plan, me: Position) {
    let piece = reduce_scatter(plan, me);
    if me.is_root() { collect(plan, me) } else { plan.send(me.root.0, [piece]) }
}

/// A scatter, then an allgather in which the root only sends.
pub fn broadcast(plan: &mut Plan, me: Position) {
    plan.cut_into(me.size);
    let piece = me.output(me.rank());
    if me.is_root() {
        deal(plan, me);
        plan.multicast(me.receivers(), [piece]);
    } else {
        plan.receive(me.root.0, [piece]);
        plan.end_round();
        plan.multicast(me.receivers().filter(|&peer| peer != me.root.0), [piece]);
        plan.end_round();
        collect(plan, me);
    }
}

/// Returns where this rank's finished piece lies.
fn reduce_scatter(plan: &mut Plan, me: Position) -> Block {
    plan.cut_into(me.size);
    deal(plan, me);
    plan.end_round();
    combine(plan, me, me.rank());
    plan.end_round();
    plan.home(me.rank())
}
