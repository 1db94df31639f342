//! Recursive k-ing: each round multiplies by k the number of ranks that a rank has heard from.

use std::collections::VecDeque;

use unisono_core::Kind;

use crate::Position;
use crate::partial::Partial;
use crate::patterns::{Butterfly, stages};
use crate::plan::{Operand, Plan, Purpose};

/// The members of a group swap their partial results and all combine them alike, so all get the same
/// bits. Without data this is a barrier.
pub fn allreduce(plan: &mut Plan, me: Position, radix: u32) {
    let butterfly = Butterfly::new(me, radix);
    let mut partial = Partial::new(me, 0);
    if let Some(proxy) = butterfly.proxy() {
        plan.send(proxy, partial.payload());
        return plan.receive(proxy, me.payload(0));
    }
    partial.absorb(plan, butterfly.seatmates(), false);
    for stage in butterfly.stages() {
        plan.multicast(butterfly.peers(stage), partial.payload());
        partial.absorb(plan, butterfly.group(stage), butterfly.is_last(stage));
    }
    plan.multicast(butterfly.twin(), partial.payload());
}

/// The members of a group swap all the blocks that they have.
pub fn allgather(plan: &mut Plan, me: Position, radix: u32) {
    let butterfly = Butterfly::new(me, radix);
    let block = |rank| me.gathered(rank);
    let all_but = |own| (0..me.size).filter(move |&rank| rank != own).map(block);
    if let Some(proxy) = butterfly.proxy() {
        plan.send(proxy, [block(me.rank())]);
        plan.copy_own_block();
        return plan.receive(proxy, all_but(me.rank()));
    }
    if let Some(twin) = butterfly.twin() {
        plan.receive(twin, [block(twin)]);
    }
    for stage in butterfly.stages() {
        plan.multicast(butterfly.peers(stage), butterfly.heard_by(me.rank(), stage).map(block));
        if butterfly.is_last(stage) {
            plan.copy_own_block();
        }
        for peer in butterfly.peers(stage) {
            plan.receive(peer, butterfly.heard_by(peer, stage).map(block));
        }
        plan.end_round();
    }
    if let Some(twin) = butterfly.twin() {
        plan.send(twin, all_but(twin));
    }
}

/// Hillis and Steele's scan. A rank's window is the combination of the ranks just before it and itself;
/// each round it sends its window ahead, and widens it k-fold with those from behind.
///
/// The result is combined afresh from the windows received, because it may be divided or lack the rank's
/// own contribution, and so cannot be passed on.
pub fn scan(plan: &mut Plan, me: Position, radix: u32) {
    let ranks_ahead = me.size - 1 - me.rank();
    let mut window = me.input(0);
    let mut terms = VecDeque::from_iter((me.kind == Kind::Scan).then_some(Operand::Local(window)));
    for stage in stages(me.size, radix) {
        let receivers = stage.offsets().take_while(|&offset| offset <= ranks_ahead);
        plan.multicast(receivers.map(|offset| me.ahead(offset)), [window]);
        let mut wider = VecDeque::from([Operand::Local(window)]);
        for offset in stage.offsets().take_while(|&offset| offset <= me.rank()) {
            let landing = plan.scratch(Purpose::Landing(offset), 0);
            plan.receive(me.behind(offset), [landing]);
            wider.push_front(Operand::Local(landing));
            terms.push_front(Operand::Local(landing));
        }
        if wider.len() > 1 && stage.reach() <= ranks_ahead {
            window = plan.scratch(Purpose::Transit, 0);
            plan.reduce(wider.make_contiguous(), window, 1);
        }
    }
    plan.reduce(terms.make_contiguous(), me.output(0), me.contributors());
}
