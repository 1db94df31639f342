//! Data flows along a k-nomial tree: `log_k(size)` hops, and `size - 1` messages in all.
//!
//! Without data, a broadcast is a fanout, a reduce a fanin, and an allreduce a barrier.

use std::ops::Range;

use crate::patterns::Knomial;
use crate::plan::Plan;
use crate::{Block, Position};

pub fn broadcast(plan: &mut Plan, me: Position, radix: u32) {
    Knomial::new(me, radix).tree().broadcast(plan, 0);
}

pub fn reduce(plan: &mut Plan, me: Position, radix: u32) {
    Knomial::new(me, radix).tree().reduce(plan, 0);
}

pub fn allreduce(plan: &mut Plan, me: Position, radix: u32) {
    reduce(plan, me, radix);
    plan.end_round();
    broadcast(plan, me, radix);
}

/// Each rank collects the blocks of its subtree, and sends them up as one message.
pub fn gather(plan: &mut Plan, me: Position, radix: u32) {
    let Knomial { parent, subtree, branches, .. } = Knomial::new(me, radix);
    if me.is_root() {
        plan.copy_own_block();
    }
    for (child, ranks) in branches {
        let blocks = plan.homes(ranks);
        plan.receive(child, blocks);
    }
    if let Some(parent) = parent {
        let block = |rank| if rank == me.rank() { me.input(rank) } else { plan.home(rank) };
        let blocks: Vec<_> = subtree.map(block).collect();
        plan.send(parent, blocks);
    }
}

/// Each rank gets the blocks of its subtree as one message, and deals them out to its branches.
pub fn scatter(plan: &mut Plan, me: Position, radix: u32) {
    let Knomial { parent, subtree, branches, .. } = Knomial::new(me, radix);
    let held = |plan: &mut Plan, ranks: Range<u32>| -> Vec<Block> {
        if me.is_root() { ranks.map(|rank| me.input(rank)).collect() } else { plan.homes(ranks) }
    };
    if let Some(parent) = parent {
        let blocks = held(plan, subtree);
        plan.receive(parent, blocks);
    }
    for (child, ranks) in branches.into_iter().rev() {
        let blocks = held(plan, ranks);
        plan.send(child, blocks);
    }
    if me.is_root() {
        plan.copy_own_block();
    }
}
