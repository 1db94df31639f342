//! One exchange with one peer at a time, so that no rank is flooded.

use crate::Position;
use crate::plan::Plan;

/// Two ranks swap blocks in the round that is the sum of their numbers. Sending to and receiving from
/// the same peer lets a call in place do without scratch.
pub fn alltoall(plan: &mut Plan, me: Position) {
    for round in 0..me.size {
        let peer = (round + me.size - me.rank()) % me.size;
        if peer == me.rank() {
            plan.copy_own_block();
        } else {
            plan.send(peer, [me.input(peer)]);
            plan.receive(peer, [me.output(peer)]);
        }
        plan.end_round();
    }
}
