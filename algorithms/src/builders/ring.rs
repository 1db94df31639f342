//! Each rank sends only to the next: many rounds, but the least traffic, and each link used equally.

use unisono_core::Kind;

use crate::Position;
use crate::patterns::Tree;
use crate::plan::{Operand, Plan, Purpose};

/// Each rank passes on the block that it received last.
pub fn allgather(plan: &mut Plan, me: Position) {
    for round in 0..me.size - 1 {
        plan.send(me.ahead(1), [me.gathered(me.behind(round))]);
        if round == 0 && !me.kind.reduces() {
            plan.copy_own_block();
        }
        plan.receive(me.behind(1), [me.gathered(me.behind(round + 1))]);
        plan.end_round();
    }
}

/// Each block starts just after its owner and goes round once, gaining a contribution at each rank.
pub fn reduce_scatter(plan: &mut Plan, me: Position) {
    let mut partial = me.input(me.behind(1));
    for round in 0..me.size - 1 {
        plan.send(me.ahead(1), [partial]);
        let index = me.behind(round + 2);
        let completes = index == me.rank();
        partial = if me.kind == Kind::ReduceScatter && !completes {
            // All blocks are equally long, so two can take turns.
            plan.scratch(Purpose::Transit, round % 2)
        } else {
            plan.home(index)
        };
        let operands = [Operand::From(me.behind(1)), Operand::Local(me.input(index))];
        plan.reduce(&operands, partial, if completes { me.size } else { 1 });
        plan.end_round();
    }
}

pub fn allreduce(plan: &mut Plan, me: Position) {
    plan.cut_into(me.size);
    reduce_scatter(plan, me);
    allgather(plan, me);
}

/// A chain from the root, along which fragments follow each other.
pub fn broadcast(plan: &mut Plan, me: Position) {
    Tree::chain(me).broadcast(plan, 0);
}
