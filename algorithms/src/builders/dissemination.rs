//! The barrier of Hensgen, Finkel and Manber: `log_k(size)` rounds for any team size.

use crate::Position;
use crate::patterns::stages;
use crate::plan::Plan;

/// Each round multiplies by k the run of ranks behind it that a rank knows to have entered.
pub fn barrier(plan: &mut Plan, me: Position, radix: u32) {
    for stage in stages(me.size, radix) {
        plan.multicast(stage.offsets().map(|offset| me.ahead(offset)), []);
        stage.offsets().for_each(|offset| plan.receive(me.behind(offset), []));
        plan.end_round();
    }
}
