//! Checks a call and finds its route, when no earlier call of its form is remembered.

use std::cell::RefMut;
use std::mem::MaybeUninit;

use unisono_core::settings::LogLevel;
use unisono_core::{Call, Compute, Envelope, Error, ErrorKind, Query, Result, Signature, Terms, Transport};

use super::memo::Form;
use super::routes::{Case, Choice, Routes, Wish};
use super::task::{Extra, Plan, Task};
use super::{Engine, TeamState};
use crate::arguments::{self, Geometry};
use crate::executor::Whole;
use crate::log::log;
use crate::selector::{self, Prospects, Route, Tenders};

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Overrides the team's forced route.
    pub fn force_route(&mut self, team: &TeamState, route: Option<&str>) -> Result<()> {
        route.map_or(Ok(()), |name| selector::check_name(&self.providers, name))?;
        team.routes.borrow_mut().force(route.map(str::to_owned));
        self.memo.forget(team);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn plan<'a>(
        &mut self,
        team: &TeamState,
        call: &Call<'_>,
        place: &'a mut MaybeUninit<Task>,
    ) -> Result<&'a mut Task> {
        let geometry =
            arguments::check(call, team.me, team.size).map_err(|error| self.refuse(team, call, error))?;
        let Geometry { root, reduction, block_bytes, .. } = geometry;
        let case = Case::of(call, &geometry);
        let recent = team.routes.borrow().recent(case);
        let (choice, extra) = match recent {
            Some(choice) => (choice, None),
            None => {
                self.select(team, call, &geometry, case).map_err(|error| self.refuse(team, call, error))?
            }
        };
        if geometry.on_device {
            self.check_device(team, call, &geometry).map_err(|error| self.refuse(team, call, error))?;
        }
        let signature = Signature::new(call.kind, root.0 as u16, reduction).on_route(choice.number);
        let envelope = Envelope { key: Default::default(), signature, bytes: block_bytes as u64 };
        // SAFETY: the program is in the team's cache or in `extra`.
        let program = choice.program.map(|program| unsafe { program.as_ref() });
        let is_whole = choice.wish == Wish::None
            && Whole::suits(&geometry, program, call.kind, team.routes.borrow().pace());
        let is_hot = is_whole && !call.kind.is_uneven() && self.observer.is_none();
        let plan = Plan { geometry, choice, envelope, is_whole, is_hot };
        if let Some(form) = Form::of(call).filter(|_| extra.is_none()) {
            self.memo.note(team, form, call, &plan);
        }
        Ok(place.write(Task::new(team, call, plan, extra)))
    }

    /// Also returns the box that holds the schedule, if the team's cache does not.
    #[cold]
    fn select(
        &mut self,
        team: &TeamState,
        call: &Call<'_>,
        geometry: &Geometry,
        case: Case,
    ) -> Result<(Choice, Option<Box<Extra>>)> {
        team.admit(call)?;
        let (known, forced) = {
            let routes = self.routes(team);
            (routes.route(case), routes.forced_on(call, &self.settings).map(str::to_owned))
        };
        let route = match known {
            Some(known) => known,
            None => {
                let query = self.query(team, case);
                let prospects = self.prospects(team, case, &query);
                let route = selector::choose(&self.providers, &query, &prospects, forced.as_deref())?;
                self.log_route(team, &query, &route);
                let row = self.stats.row(call.kind, &route.name()) as u32;
                (route, row)
            }
        };
        let wish = match route.0.offloaded() {
            None => Wish::None,
            Some(_) if forced.is_some_and(|name| selector::gpu_route(&name).is_none()) => Wish::Forced,
            Some(_) => Wish::Chosen,
        };
        let position = team.position(call.kind, geometry);
        let (choice, own_program) = team.routes.borrow_mut().adopt(case, route, wish, position, team.usage);
        Ok((choice, own_program.is_some().then(|| Box::new(Extra { own_program, ..Extra::default() }))))
    }

    /// The team's table, open.
    pub(super) fn routes<'a>(&self, team: &'a TeamState) -> RefMut<'a, Routes> {
        let mut routes = team.routes.borrow_mut();
        routes.open(|| self.repertoires.of(&team.members, self.transport(), &self.profile));
        routes
    }

    /// What the providers are asked about such a call.
    pub(super) fn query(&self, team: &TeamState, case: Case) -> Query {
        let fabric = self.routes(team).fabric(self.transport());
        fabric.query(case.kind(), case.size_class(), case.demands(self.settings.reproducible))
    }

    /// What else bears on its route. Messages and a library's own calls take neither an offload nor a rule.
    pub(super) fn prospects(&self, team: &TeamState, case: Case, query: &Query) -> Prospects {
        if case.takes_any_route() {
            let tenders = Tenders::none("it carries neither messages nor a library's own calls");
            return Prospects::new(case.reduction(), tenders);
        }
        let rule = self.profile.rule(self.shape(team), query);
        Prospects { rule, ..Prospects::new(case.reduction(), self.offloads.tenders.clone()) }
    }

    pub(super) fn log_route(&self, team: &TeamState, Query { kind, bytes, .. }: &Query, route: &Route) {
        let message = format_args!("{kind} from {bytes} bytes on {team} takes route {}", route.name());
        log(self.settings.log, LogLevel::Info, message);
    }

    /// Refuses a call on a device's memory that nothing, or not the forced route, can serve.
    #[inline(never)]
    fn check_device(&mut self, team: &TeamState, call: &Call<'_>, geometry: &Geometry) -> Result<()> {
        let absent = || Err(Error::invalid("this context has no back end for it"));
        let usable = self.executor.packer.accelerator.as_mut().map_or_else(absent, |device| device.check());
        usable.map_err(|cause| {
            Error::invalid(format_args!("a buffer is said to be in cuda memory, but {cause}"))
        })?;
        let Some(Terms { query, forced: Some(name), .. }) = self.terms(team, call, geometry) else {
            return Ok(());
        };
        let served = geometry.suits_a_device(call).map_err(str::to_owned);
        let served =
            served.and_then(|()| selector::check_gpu_route(name, query, geometry.reduction, &self.settings));
        served.map_err(|reason| Error::invalid(selector::refusal(name, &reason)))
    }

    #[cold]
    fn refuse(&mut self, team: &TeamState, call: &Call<'_>, error: Error) -> Error {
        // What all members decline alike comes first, so that none of them goes on alone.
        let error = team.admit(call).err().unwrap_or(error);
        if error.kind() == ErrorKind::Unsupported {
            self.stats.decline(call.kind.to_string(), error.to_string());
        }
        error.within(format_args!("{} on {team}, rank {}", call.kind, team.me))
    }
}
