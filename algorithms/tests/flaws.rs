//! The checker catches a planted flaw of each class.

use unisono_algorithms::{Algorithm, Block, Buffer, Fault, Input, Order, Position, Schedule, Step};
use unisono_algorithms::{check, check_schedules};
use unisono_core::{Kind, Offload, Placement, TeamRank};

use Algorithm::*;

const ROOT: TeamRank = TeamRank(0);

/// Right schedules for four ranks, in which to plant a flaw.
struct Team {
    kind: Kind,
    placement: Placement,
    in_place: bool,
    order: Order,
    ranks: Vec<Schedule>,
}

impl Team {
    fn new(algorithm: Algorithm, kind: Kind) -> Self {
        Self::placed(algorithm, kind, false)
    }

    fn placed(algorithm: Algorithm, kind: Kind, in_place: bool) -> Self {
        let placement = Placement::filled(4, if algorithm.offload().is_some() { 1 } else { 4 });
        let schedule =
            |me| algorithm.schedule(Position { kind, me, size: 4, root: ROOT, in_place }, &placement);
        let ranks = (0..4).map(TeamRank).map(schedule).collect();
        let team = Self { kind, placement, in_place, order: Order::Any, ranks };
        assert_eq!(team.fault(), None);
        team
    }

    fn fault(&self) -> Option<Fault> {
        let verdict =
            check_schedules(&self.ranks, self.kind, &self.placement, ROOT, |_| self.in_place, self.order);
        verdict.err().map(|flaw| flaw.fault)
    }

    #[track_caller]
    fn assert_has(&self, fault: Fault) {
        assert_eq!(self.fault(), Some(fault));
    }

    /// The inputs, result and divisor of a rank's first reduction.
    fn reduce(&mut self, rank: usize) -> (&mut [Input], &mut Block, &mut u32) {
        let found = self.ranks[rank].steps.iter_mut().find_map(|step| match step {
            Step::Reduce { inputs, into, divisor } => Some((&mut **inputs, into, divisor)),
            _ => None,
        });
        found.unwrap()
    }

    /// The blocks and the `constant` of a rank's first send.
    fn send(&mut self, rank: usize) -> (&mut Box<[Block]>, &mut bool) {
        let found = self.ranks[rank].steps.iter_mut().find_map(|step| match step {
            Step::Send { blocks, constant, .. } => Some((blocks, constant)),
            _ => None,
        });
        found.unwrap()
    }

    fn append_round(&mut self, rank: usize, step: Step) {
        let Schedule { steps, round_ends, .. } = &mut self.ranks[rank];
        steps.push(step);
        round_ends.push(steps.len() as u32);
    }

    fn merge_rounds(&mut self, rank: usize) {
        self.ranks[rank].round_ends = vec![self.ranks[rank].steps.len() as u32];
    }
}

fn source(index: u32) -> Block {
    Block { buffer: Buffer::Source, index }
}

fn destination(index: u32) -> Block {
    Block { buffer: Buffer::Destination, index }
}

#[test]
fn an_algorithm_for_another_collective_is_unserved() {
    assert_eq!(
        check(Bruck, Kind::Scan, &Placement::together(4), ROOT, |_| false).unwrap_err().fault,
        Fault::Unserved
    );
}

#[test]
fn broken_bookkeeping_is_malformed() {
    let plants: [fn(&mut Schedule); 6] = [
        |schedule| schedule.round_ends.push(schedule.steps.len() as u32),
        |schedule| schedule.round_ends.clear(),
        |schedule| schedule.incoming += 1,
        |schedule| schedule.pieces = 2,
        |schedule| schedule.scratch.push(0),
        |schedule| *schedule = schedule.clone().map_peers(|_| ROOT),
    ];
    for plant in plants {
        let mut team = Team::new(Direct, Kind::Alltoallv);
        plant(&mut team.ranks[1]);
        team.assert_has(Fault::Malformed);
    }
}

#[test]
fn one_send_to_several_ranks_stays_on_the_node() {
    let team = Team { placement: Placement::filled(4, 3), ..Team::new(Direct, Kind::Broadcast) };
    team.assert_has(Fault::FarMulticast);
}

#[test]
fn private_counts_allow_no_message_of_several_blocks() {
    let mut team = Team::new(Direct, Kind::Scatterv);
    *team.send(0).0 = [source(1), source(2)].into();
    team.assert_has(Fault::Malformed);
}

#[test]
fn naming_a_missing_buffer_is_forbidden() {
    for (kind, rank) in [(Kind::Reduce, 1), (Kind::Exscan, 0)] {
        let mut team = Team::new(Direct, kind);
        team.append_round(rank, Step::Copy { from: source(0), into: destination(0) });
        team.assert_has(Fault::ForbiddenBlock);
    }
}

#[test]
fn writing_the_source_is_forbidden_but_for_a_result_in_place() {
    for (kind, in_place) in [(Kind::Allreduce, false), (Kind::ReduceScatter, true)] {
        let mut team = Team::placed(Direct, kind, in_place);
        *team.reduce(1).1 = source(0);
        team.assert_has(Fault::ForbiddenBlock);
    }
}

#[test]
fn a_missing_round_boundary_is_a_race() {
    let overwrites_what_is_sent = Team::placed(Direct, Kind::Alltoall, true);
    let forwards_what_is_arriving = Team::new(Ring, Kind::Broadcast);
    for mut team in [overwrites_what_is_sent, forwards_what_is_arriving] {
        team.merge_rounds(1);
        team.assert_has(Fault::Race);
    }
}

#[test]
fn a_block_that_is_written_later_is_not_constant() {
    let mut team = Team::placed(Direct, Kind::Allreduce, true);
    *team.send(2).1 = true;
    team.assert_has(Fault::FalsePromise);
}

#[test]
fn a_block_that_was_sent_is_not_untouched() {
    let mut team = Team::placed(Direct, Kind::Alltoall, true);
    let Some(Step::Receive { untouched, .. }) = team.ranks[2].steps.last_mut() else { panic!() };
    *untouched = true;
    team.assert_has(Fault::FalsePromise);
}

#[test]
fn a_destination_starts_out_undefined() {
    let mut team = Team::new(Direct, Kind::Allreduce);
    team.reduce(1).0[1] = Input::Local(destination(0));
    team.assert_has(Fault::UndefinedRead);
}

#[test]
fn all_waiting_before_they_send_is_a_deadlock() {
    let mut team = Team::new(Direct, Kind::Barrier);
    team.ranks.iter_mut().for_each(|schedule| schedule.steps.rotate_left(1));
    team.assert_has(Fault::Deadlock);
}

#[test]
fn a_stray_message_is_unreceived() {
    let mut team = Team::new(Direct, Kind::Fanout);
    team.append_round(2, Step::Send { to: [ROOT].into(), lane: 0, blocks: [].into(), constant: false });
    team.assert_has(Fault::Unreceived);
}

#[test]
fn a_message_must_fit_in_count_and_length() {
    let cases = [
        (Direct, Kind::Alltoall, vec![source(1), source(2)]),
        (Direct, Kind::Alltoallv, vec![source(2)]),
        (Direct, Kind::Scatterv, vec![source(2)]),
        (Split, Kind::Allreduce, vec![source(2)]),
    ];
    for (algorithm, kind, blocks) in cases {
        let mut team = Team::new(algorithm, kind);
        let (sent, constant) = team.send(0);
        (*sent, *constant) = (blocks.into(), false);
        team.assert_has(Fault::LengthMismatch);
    }
}

#[test]
fn another_ranks_block_is_a_wrong_result() {
    for kind in [Kind::Alltoall, Kind::ReduceScatter, Kind::Scatter] {
        let mut team = Team::new(Direct, kind);
        *team.send(0).0 = [source(2)].into();
        team.assert_has(Fault::WrongResult);
    }
}

#[test]
fn a_lost_or_doubled_contribution_is_a_wrong_result() {
    for own_copies in [0, 2] {
        let mut team = Team::new(Direct, Kind::Reduce);
        let Step::Reduce { inputs, .. } = &mut team.ranks[0].steps[0] else { panic!() };
        *inputs = [&vec![inputs[0]; own_copies], &inputs[1..]].concat().into();
        team.assert_has(Fault::WrongResult);
    }
}

#[test]
fn doing_nothing_is_a_wrong_result() {
    let mut team = Team::new(Direct, Kind::Broadcast);
    team.ranks.fill(Schedule { pieces: 1, ..Schedule::default() });
    team.assert_has(Fault::WrongResult);
}

#[test]
fn an_order_that_is_not_kept_is_wrong() {
    Team { order: Order::Ranks, ..Team::new(Ring, Kind::Allreduce) }.assert_has(Fault::WrongOrder);
    Team { order: Order::SinglePass, ..Team::new(Halving, Kind::Allreduce) }.assert_has(Fault::WrongOrder);
}

#[test]
fn one_rank_that_combines_differently_makes_results_unequal() {
    let mut team = Team::new(Direct, Kind::Allreduce);
    team.reduce(3).0.swap(0, 3);
    team.assert_has(Fault::UnequalResults);
}

#[test]
fn dividing_early_or_by_another_count_is_wrong() {
    for (algorithm, kind, divisor) in [(Recursive(2), Kind::Allreduce, 2), (Direct, Kind::Scan, 4)] {
        let mut team = Team::new(algorithm, kind);
        *team.reduce(2).2 = divisor;
        team.assert_has(Fault::WrongDivisor);
    }
}

#[test]
fn passing_a_signal_on_before_it_has_come_allows_an_early_exit() {
    for (algorithm, kind) in
        [(Dissemination(2), Kind::Barrier), (Knomial(2), Kind::Fanin), (Knomial(2), Kind::Fanout)]
    {
        let mut team = Team::new(algorithm, kind);
        team.merge_rounds(2);
        team.assert_has(Fault::EarlyExit);
    }
}

#[test]
fn flaws_in_giving_and_taking_are_caught() {
    use {Fault::*, Kind::*, Offload::*};
    fn give(block: Block) -> Step {
        Step::Give { blocks: [block].into() }
    }
    fn take(from: Option<u32>, block: Block) -> Step {
        Step::Take { from: from.map(TeamRank), blocks: [block].into() }
    }
    let idle = Step::Copy { from: source(0), into: destination(0) };
    // What replaces one of rank 1's steps.
    let plants = [
        (Aggregate, Allreduce, 0, give(destination(0)), Race),
        (Aggregate, Reduce, 0, give(destination(0)), ForbiddenBlock),
        (Aggregate, Allreduce, 1, give(source(0)), Malformed),
        (Aggregate, Allreduce, 1, idle, WrongResult),
        (Aggregate, Allreduce, 1, take(None, source(0)), ForbiddenBlock),
        (Aggregate, Allreduce, 1, take(Some(0), destination(0)), Unreceived),
        (Multicast, Broadcast, 0, take(Some(2), destination(0)), Deadlock),
        (Multicast, Broadcast, 0, take(Some(1), destination(0)), Malformed),
        (Multicast, Broadcast, 0, Step::Take { from: Some(ROOT), blocks: [].into() }, LengthMismatch),
        (Multicast, Allgather, 2, take(Some(2), destination(0)), Unreceived),
    ];
    for (offload, kind, at, step, fault) in plants {
        let mut team = Team::new(Offloaded(offload), kind);
        team.ranks[1].steps[at] = step.clone();
        assert_eq!(team.fault(), Some(fault), "{offload} {kind}: {step:?}");
    }
}

#[test]
fn taking_a_combination_before_giving_to_it_deadlocks() {
    let mut team = Team::new(Offloaded(Offload::Atomics), Kind::Barrier);
    team.ranks[2].steps.reverse();
    team.assert_has(Fault::Deadlock);
}

#[test]
fn a_rank_on_another_rail_is_missing_from_the_combination() {
    for (kind, fault) in [(Kind::Allreduce, Fault::WrongDivisor), (Kind::Barrier, Fault::EarlyExit)] {
        let mut team = Team::new(Offloaded(Offload::Sharp), kind);
        team.ranks[3].rail = 1;
        team.assert_has(fault);
    }
}
