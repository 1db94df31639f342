//! Rabenseifner's algorithms: a recursive-halving reduce-scatter, and recursive doubling to collect the
//! pieces. They take `log2(size)` rounds each, and a rank's traffic does not grow with the team.
//!
//! Halving starts with the nearest rank, so that every partial result covers a run of ranks.

use crate::Position;
use crate::partial::Partial;
use crate::patterns::{Butterfly, Stage};
use crate::plan::Plan;

pub fn reduce_scatter(plan: &mut Plan, me: Position) {
    let butterfly = Butterfly::new(me, 2);
    halve(plan, me, &butterfly, (0..me.size).map(|block| butterfly.seat_of(block)));
    if let Some(proxy) = butterfly.proxy() {
        plan.receive(proxy, [me.output(me.rank())]);
    } else if let Some(twin) = butterfly.twin() {
        let block = plan.home(twin);
        plan.send(twin, [block]);
    }
}

/// Partners swap their finished pieces, retracing the halving.
pub fn allreduce(plan: &mut Plan, me: Position) {
    let butterfly = reduce_pieces(plan, me);
    let block = |piece| me.output(piece);
    if let Some(proxy) = butterfly.proxy() {
        return plan.receive(proxy, (0..butterfly.seats).map(block));
    }
    for stage in butterfly.stages().rev() {
        let partner = butterfly.seat ^ stage.distance;
        plan.send(butterfly.player(partner), pieces_at(&butterfly, butterfly.seat, stage).map(block));
        plan.receive(butterfly.player(partner), pieces_at(&butterfly, partner, stage).map(block));
        plan.end_round();
    }
    plan.multicast(butterfly.twin(), (0..butterfly.seats).map(block));
}

/// As [`allreduce`], but of two partners only the one on the root's side receives, and carries on.
pub fn reduce(plan: &mut Plan, me: Position) {
    let butterfly = reduce_pieces(plan, me);
    if butterfly.proxy().is_some() {
        return;
    }
    for stage in butterfly.stages().rev() {
        let partner = butterfly.seat ^ stage.distance;
        if (butterfly.seat ^ butterfly.seat_of(me.root.0)) & stage.distance != 0 {
            let blocks = plan.homes(pieces_at(&butterfly, butterfly.seat, stage));
            return plan.send(butterfly.player(partner), blocks);
        }
        let blocks = plan.homes(pieces_at(&butterfly, partner, stage));
        plan.receive(butterfly.player(partner), blocks);
    }
}

/// Cuts the buffer into a piece for each seat, and finishes each piece there.
fn reduce_pieces(plan: &mut Plan, me: Position) -> Butterfly {
    let butterfly = Butterfly::new(me, 2);
    plan.cut_into(butterfly.seats);
    halve(plan, me, &butterfly, 0..butterfly.seats);
    butterfly
}

/// The pieces that a seat kept in that stage of the halving.
fn pieces_at(butterfly: &Butterfly, seat: u32, stage: Stage) -> impl Iterator<Item = u32> + use<> {
    (seat % stage.reach()..butterfly.seats).step_by(stage.reach() as usize)
}

/// A block that this rank still works on.
struct Share {
    index: u32,
    /// The seat at which it will be finished.
    owner: u32,
    partial: Partial,
}

/// In each round a rank gives half of its blocks to its partner, and combines the partner's other half
/// with its own. `owners` has the seat at which each block ends up.
fn halve(plan: &mut Plan, me: Position, butterfly: &Butterfly, owners: impl Iterator<Item = u32>) {
    let share = |(index, owner)| Share { index, owner, partial: Partial::new(me, index) };
    let mut kept: Vec<_> = (0..).zip(owners).map(share).collect();
    if let Some(proxy) = butterfly.proxy() {
        return give(plan, proxy, &kept);
    }
    if let Some(twin) = butterfly.twin() {
        take(plan, me, twin, &mut kept, false);
    }
    for stage in butterfly.stages() {
        let partner = butterfly.player(butterfly.seat ^ stage.distance);
        let given: Vec<_>;
        (kept, given) =
            kept.into_iter().partition(|share| (share.owner ^ butterfly.seat) & stage.distance == 0);
        give(plan, partner, &given);
        take(plan, me, partner, &mut kept, butterfly.is_last(stage));
    }
}

fn give(plan: &mut Plan, to: u32, shares: &[Share]) {
    plan.send(to, shares.iter().filter_map(|share| share.partial.payload()));
}

fn take(plan: &mut Plan, me: Position, from: u32, shares: &mut [Share], completes: bool) {
    let pair = [from.min(me.rank()), from.max(me.rank())];
    let theirs = plan.operands_from(from, 0, shares.iter().map(|share| share.index));
    for (share, operand) in shares.iter_mut().zip(theirs) {
        share.partial.absorb_with(plan, pair, |_| operand, completes);
    }
    plan.end_round();
}
