//! Each rank exchanges straight with the ranks that it needs: one hop, and no scratch.
//!
//! Sends come first, then the local copy, which so overlaps their latency, and then the receives.

use unisono_core::Kind;

use crate::Position;
use crate::partial::Partial;
use crate::patterns::Tree;
use crate::plan::Plan;

pub fn any(plan: &mut Plan, me: Position) {
    match me.kind {
        Kind::Barrier => barrier(plan, me),
        Kind::Fanin | Kind::Reduce => Tree::star(me).reduce(plan, 0),
        Kind::Fanout | Kind::Broadcast => Tree::star(me).broadcast(plan, 0),
        Kind::Allreduce => allreduce(plan, me),
        Kind::Gather | Kind::Gatherv => gather(plan, me),
        Kind::Scatter | Kind::Scatterv => scatter(plan, me),
        Kind::Allgather | Kind::Allgatherv => allgather(plan, me),
        Kind::Alltoall | Kind::Alltoallv => alltoall(plan, me),
        Kind::ReduceScatter | Kind::ReduceScatterv => reduce_scatter(plan, me),
        Kind::Scan | Kind::Exscan => scan(plan, me),
    }
}

fn barrier(plan: &mut Plan, me: Position) {
    plan.multicast(me.receivers(), []);
    me.senders().for_each(|peer| plan.receive(peer, []));
}

fn allreduce(plan: &mut Plan, me: Position) {
    plan.multicast(me.receivers(), [me.input(0)]);
    combine(plan, me, 0);
}

fn gather(plan: &mut Plan, me: Position) {
    if me.is_root() {
        plan.copy_own_block();
        collect(plan, me);
    } else {
        plan.send(me.root.0, [me.input(me.rank())]);
    }
}

fn scatter(plan: &mut Plan, me: Position) {
    if me.is_root() {
        deal(plan, me);
        plan.copy_own_block();
    } else {
        plan.receive(me.root.0, [me.output(me.rank())]);
    }
}

fn allgather(plan: &mut Plan, me: Position) {
    plan.multicast(me.receivers(), [me.input(me.rank())]);
    plan.copy_own_block();
    collect(plan, me);
}

fn alltoall(plan: &mut Plan, me: Position) {
    deal(plan, me);
    plan.copy_own_block();
    collect(plan, me);
}

fn reduce_scatter(plan: &mut Plan, me: Position) {
    deal(plan, me);
    combine(plan, me, me.rank());
}

fn scan(plan: &mut Plan, me: Position) {
    plan.multicast(me.rank() + 1..me.size, [me.input(0)]);
    combine(plan, me, 0);
}

/// Sends each other rank the block with its number.
pub fn deal(plan: &mut Plan, me: Position) {
    me.receivers().for_each(|peer| plan.send(peer, [me.input(peer)]));
}

/// Receives from each other rank the block with its number.
pub fn collect(plan: &mut Plan, me: Position) {
    me.senders().for_each(|peer| plan.receive(peer, [me.output(peer)]));
}

/// Combines all contributions to a block in one pass, into its [home](Plan::home).
pub fn combine(plan: &mut Plan, me: Position, index: u32) {
    Partial::new(me, index).absorb(plan, 0..me.contributors(), true);
}
