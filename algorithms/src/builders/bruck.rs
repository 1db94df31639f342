//! The algorithms of Bruck and others: `log2(size)` rounds at doubling distances, for any team size.
//!
//! A message names its blocks one by one, so their rotations before and after are not needed.

use crate::Position;
use crate::patterns::{Stage, stages};
use crate::plan::{Plan, Purpose};

/// Each rank holds the blocks of a run of ranks that ends with itself, and doubles that run each round.
pub fn allgather(plan: &mut Plan, me: Position) {
    for Stage { distance, .. } in stages(me.size, 2) {
        let count = distance.min(me.size - distance);
        let run = |skipped| (skipped..skipped + count).map(|back| me.gathered(me.behind(back)));
        plan.send(me.ahead(distance), run(0));
        if distance == 1 {
            plan.copy_own_block();
        }
        plan.receive(me.behind(distance), run(distance));
        plan.end_round();
    }
}

/// A block whose journey is so many ranks long makes one hop for each bit that is set in that number.
pub fn alltoall(plan: &mut Plan, me: Position) {
    // In place, a block that arrives early would overwrite one that has yet to leave.
    let stop = |journey| {
        if me.in_place { plan.scratch(Purpose::Transit, journey) } else { me.output(me.behind(journey)) }
    };
    let stops: Vec<_> = (1..me.size).map(stop).collect();
    let journeys = || (1..).zip(stops.iter().copied());
    for Stage { distance, .. } in stages(me.size, 2) {
        let hopping = || journeys().filter(|(journey, _)| journey & distance != 0);
        let held = |(journey, stop)| if journey % distance == 0 { me.input(me.ahead(journey)) } else { stop };
        plan.send(me.ahead(distance), hopping().map(held));
        if distance == 1 {
            plan.copy_own_block();
        }
        plan.receive(me.behind(distance), hopping().map(|(_, stop)| stop));
        plan.end_round();
    }
    journeys().for_each(|(journey, stop)| plan.copy(stop, me.output(me.behind(journey))));
}
