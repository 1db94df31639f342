//! The two trees of Sanders, Speck and Träff. Each carries half of the buffer, and a rank is a leaf in
//! at least one: `log2(size)` hops, with no more traffic at any rank than in a chain.
//!
//! A rank does first what others wait for: as a leaf it sends early, and receives late.

use crate::Position;
use crate::patterns::Tree;
use crate::plan::Plan;

pub fn reduce(plan: &mut Plan, me: Position) {
    for piece in pieces_leaf_first(plan, me) {
        Tree::binary(me, piece == 1).reduce(plan, piece);
        plan.end_round();
    }
}

pub fn broadcast(plan: &mut Plan, me: Position) {
    for piece in pieces_leaf_first(plan, me).into_iter().rev() {
        Tree::binary(me, piece == 1).broadcast(plan, piece);
        plan.end_round();
    }
}

pub fn allreduce(plan: &mut Plan, me: Position) {
    reduce(plan, me);
    broadcast(plan, me);
}

/// Cuts the buffer in two. The root is a leaf in neither tree, and keeps step with the rank after it,
/// which alone can be its child in both.
fn pieces_leaf_first(plan: &mut Plan, me: Position) -> [u32; 2] {
    plan.cut_into(2);
    if me.is_root() || me.behind(me.root.0) % 2 == 1 { [0, 1] } else { [1, 0] }
}
