//! Proves that schedules carry out their collective, by running all ranks on symbols.

mod flaw;
mod machine;
mod offload;
mod rules;
mod spec;
mod values;

use unisono_core::{Kind, Placement, TeamRank};

use crate::{Algorithm, Order, Position, Schedule};
use flaw::require;
pub use flaw::{Fault, Flaw};
use machine::Machine;
use spec::Spec;

/// Proves an algorithm right for one placement and root, with the [`Order`] on which
/// [`Algorithm::serves`] relies. `in_place` is asked only of ranks that have both buffers.
pub fn check(
    algorithm: Algorithm,
    kind: Kind,
    placement: &Placement,
    root: TeamRank,
    in_place: impl Fn(TeamRank) -> bool,
) -> Result<(), Flaw> {
    algorithm.implements(kind, placement).map_err(|why| Flaw::new(Fault::Unserved, 0, why))?;
    let ranks = positions(kind, placement.size(), root, &in_place)?;
    let schedules: Vec<_> =
        ranks.into_iter().map(|position| algorithm.schedule(position, placement)).collect();
    check_schedules(
        &schedules,
        kind,
        placement,
        root,
        in_place,
        algorithm.order(kind, placement.is_consecutive()),
    )
}

/// Proves that these schedules, one for each rank, have none of the [`Fault`]s.
pub fn check_schedules(
    schedules: &[Schedule],
    kind: Kind,
    placement: &Placement,
    root: TeamRank,
    in_place: impl Fn(TeamRank) -> bool,
    order: Order,
) -> Result<(), Flaw> {
    let size = placement.size();
    require!(schedules.len() == size as usize, Malformed, 0, "its team of {size} needs as many schedules");
    let ranks = positions(kind, size, root, in_place)?;
    let spec = Spec { kind, ranks, placement: placement.clone(), pieces: schedules[0].pieces };
    for (rank, schedule) in (0..).zip(schedules) {
        rules::check(&spec, rank, schedule)?;
    }
    let mut machine = Machine::new(&spec, schedules);
    machine.run()?;
    if kind.moves_data() { machine.check_results(order) } else { machine.check_waiting() }
}

fn positions(
    kind: Kind,
    size: u32,
    root: TeamRank,
    in_place: impl Fn(TeamRank) -> bool,
) -> Result<Vec<Position>, Flaw> {
    let root = if kind.is_rooted() { root } else { TeamRank(0) };
    require!(root.0 < size, Malformed, root.0, "it is not in a team of {size}");
    let position = |me| {
        let has_both = kind.has_source(me == root) && kind.has_destination(me == root);
        Position { kind, me, size, root, in_place: has_both && in_place(me) }
    };
    Ok((0..size).map(TeamRank).map(position).collect())
}
