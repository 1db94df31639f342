//! Settles the route of a call whose first choice is an offload's.
//!
//! Members finish a trial at different moments, so what a rank knows when it plans a call may decide nothing.
//! The first choice rests on the offloads' hopes alone, and goes into the signature. Each later choice rests only
//! on the trials of the choices before it, so all members pass through the same ones.

use std::rc::Rc;

use unisono_algorithms::Algorithm;
use unisono_core::{Compute, Error, Offload, Transport};

use super::routes::{Case, Wish};
use super::task::Task;
use super::trial::Opened;
use super::{Engine, TeamState};
use crate::executor::{Fault, Outcome, Progress};
use crate::selector::{self, Route, Tenders};

const OUT_OF_TURN: &str = "it carries calls in their team's order, and so none with a tag or from a graph";
/// A trial costs as much as dozens of short calls. A team with so many elders is likely to be gone before that pays.
const MANY_ELDERS: u64 = 16;
/// So it leaves so many calls to the hosts, unless an offload is forced.
const PROBATION: u32 = 64;

/// All that a settlement depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Request {
    case: Case,
    /// The number of the first choice, if that was forced.
    forced: Option<u16>,
    /// The call has its place in the team's order.
    is_in_turn: bool,
    /// The team has yet to earn a trial.
    is_on_probation: bool,
}

impl Request {
    /// That of an untagged call whose route is the selector's to choose.
    pub fn usual(case: Case) -> Self {
        Self { case: case.route_part(), forced: None, is_in_turn: true, is_on_probation: false }
    }
}

#[derive(Clone)]
pub struct Settlement {
    pub route: Route,
    /// Its row in the statistics.
    pub row: u32,
    /// Absent if the team has fallen back.
    pub opened: Option<Rc<Opened>>,
}

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Gives the task its route and its seat, in the order of its channel. `None` once it has them.
    ///
    /// A task does this even while it waits for events, so that it holds up no later one.
    #[inline(never)]
    pub(super) fn book(&mut self, task: &mut Task) -> Outcome<Option<Progress>> {
        let (team, key, choice) = (task.team(), task.plan.envelope.key, task.plan.choice);
        let mut progress = Progress::Stuck;
        if !self.bookings.is_first(&key) {
            return Ok(Some(progress));
        }
        let request = Request {
            forced: (choice.wish == Wish::Forced).then_some(choice.number),
            is_in_turn: key.channel == team.channel,
            is_on_probation: choice.wish == Wish::Chosen
                && team.elders >= MANY_ELDERS
                && key.sequence < PROBATION,
            ..Request::usual(Case::of(task.call(), &task.plan.geometry))
        };
        let known = team.routes.borrow().settled.get(&request).cloned();
        let settlement = match known {
            Some(known) => Ok(known),
            None => match self.settle(team, task, request, &mut progress)? {
                Some(settlement) => settlement,
                None => return Ok(Some(progress)),
            },
        };
        self.bookings.leave(&key);
        // A call on a stream is counted when the stream comes to it.
        if self.extra(task).gate.is_none() {
            let row = settlement.as_ref().ok().map(|settlement| settlement.row as usize);
            self.stats.recount(choice.row as usize, row, task.plan.envelope.bytes);
        }
        self.take_seat(task, &settlement.map_err(Fault::Declined)?);
        Ok(None)
    }

    /// `None` while a trial runs. The error is that of a forced route.
    fn settle(
        &mut self,
        team: &TeamState,
        task: &Task,
        request: Request,
        progress: &mut Progress,
    ) -> Outcome<Option<Result<Settlement, Error>>> {
        let query = self.query(team, request.case);
        let mut prospects = self.prospects(team, request.case, &query);
        if request.is_on_probation {
            prospects.tenders = Tenders::none("the team is one of many, and has made few calls");
        }
        for &offload in Offload::ALL.iter().filter(|offload| offload.takes_turns() && !request.is_in_turn) {
            prospects.tenders[offload] = Err(OUT_OF_TURN.to_owned());
        }
        let forced = request.forced.map(selector::name_of);
        let (route, opened) = loop {
            let route = match selector::choose(&self.providers, &query, &prospects, forced.as_deref()) {
                Ok(route) => route,
                Err(refusal) => return Ok(Some(Err(Error::unsupported(refusal)))),
            };
            let Some((algorithm, offload)) = route.offloaded() else { break (route, None) };
            match self.try_out(team, algorithm, forced.is_some(), progress)? {
                None => return Ok(None),
                Some(Err(reason)) => prospects.tenders[offload] = Err(reason),
                Some(Ok(opened)) if prospects.tested.iter().any(|&(known, _)| known == algorithm) => {
                    break (route, Some(opened));
                }
                Some(Ok(opened)) => prospects.tested.push((algorithm, opened.tender)),
            }
        };
        let row = self.stats.row(query.kind, &route.name()) as u32;
        if route.number() != task.plan.choice.number {
            self.log_route(team, &query, &route);
        }
        let (settlement, mut routes) = (Settlement { route, row, opened }, team.routes.borrow_mut());
        routes.settled.insert(request, settlement.clone());
        if settlement.opened.is_none() {
            // Later calls are planned for the fallback, and may take the hot path.
            routes.forget_recent();
            self.memo.forget(team);
        }
        Ok(Some(Ok(settlement)))
    }

    fn take_seat(&mut self, task: &mut Task, Settlement { route, row, opened }: &Settlement) {
        let (team, root) = (task.team(), task.plan.geometry.root);
        let routes = team.routes.borrow();
        let position = team.position(task.call().kind, &task.plan.geometry);
        let (choice, own_program) = routes.prepare(route, *row, position);
        task.plan.choice = choice.standing_in_for(task.plan.choice.number, task.plan.choice.wish);
        let is_flat = matches!(route, Route::Schedule(Algorithm::Offloaded(_)));
        let root = if is_flat { root.0 } else { routes.placement().node_of(root) };
        let seat = opened.as_ref().and_then(|opened| opened.seat(root as usize));
        seat.iter().for_each(|seat| seat.conduit.borrow_mut().expect(&task.plan.envelope));
        let extra = self.extra(task);
        (extra.own_program, extra.seat, extra.is_booked) = (own_program, seat, true);
    }

    /// Ends a task's business with the offloads.
    #[inline(never)]
    pub(super) fn check_out(&mut self, task: &mut Task, has_failed: bool) {
        let key = task.plan.envelope.key;
        self.bookings.leave(&key);
        if let Some(extra) = &mut task.extra {
            // A pipeline would have taken the seat, so the call has run on the GPUs' own routes.
            if let Some(seat) = extra.seat.take().filter(|_| !has_failed) {
                seat.conduit.borrow_mut().excuse(&key);
            }
            extra.pipeline.set_seat(None);
            extra.is_booked = false;
        }
        if has_failed {
            self.end_trials(task.team());
        }
    }
}
