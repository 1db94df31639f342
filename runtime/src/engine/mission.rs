//! A call on a device's memory, until it has ended on one of the device's routes or taken its schedule.

use std::rc::Rc;

use unisono_core::{
    Admission, Call, Channel, Compute, Crew, Error, ErrorKind, Key, Order, Prelude, Result, Terms, Transport,
    Verdict,
};

use super::errands::Company;
use super::roll_call::RollCall;
use super::routes::Case;
use super::task::{Stage, Task};
use super::{Engine, TeamState};
use crate::arguments::Geometry;
use crate::executor::{Fault, Outcome, Progress};
use crate::selector;

/// A shorter message is staged, since its sender would otherwise wait for its receiver.
const SHORTEST_AGREED_MESSAGE: usize = 256 << 10;

#[derive(Default)]
pub struct Mission {
    prelude: Option<Prelude>,
    /// Absent if this rank takes the schedule, whatever the others have.
    company: Option<Company<Result<Verdict>>>,
    /// Absent once all have answered.
    roll_call: Option<RollCall>,
    forced: Option<&'static str>,
}

impl Mission {
    /// Gives up a roll call that a member which has left can never end. True if it was in one.
    pub fn stop_calling(&mut self) -> bool {
        let is_calling = self.roll_call.is_some() && self.forced.is_none();
        if is_calling {
            self.company = None;
        }
        is_calling
    }
}

/// The channel on which a call's script talks.
fn crew_channel(call: &Key) -> Channel {
    call.channel.derive(5).derive(call.sequence.into())
}

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Gives a call on a device's memory its turn. `None` if it is on the host's route, or takes that now.
    ///
    /// # Safety
    /// The task's call is valid.
    #[inline(never)]
    pub(super) unsafe fn try_the_device(&mut self, task: &mut Task) -> Outcome<Option<Progress>> {
        let extra = self.extra(task);
        // SAFETY: the caller's promise.
        unsafe {
            if matches!(extra.stage, Stage::Whole) && !extra.is_errand {
                self.extra(task).stage = Stage::Mission(Some(Box::new(self.plan_mission(task)?)));
            }
            let progress =
                self.with_mission(task, |engine, task, mission| engine.advance_mission(task, mission));
            if let Some(Ok(None)) = progress {
                self.leave_the_device(task, false);
            }
            progress.unwrap_or(Ok(None))
        }
    }

    /// # Safety
    /// The task's call is valid.
    unsafe fn plan_mission(&mut self, task: &Task) -> Outcome<Mission> {
        let (team, call, geometry, key) =
            (task.team(), task.call(), &task.plan.geometry, task.plan.envelope.key);
        let order = Order::of(call, team.me, team.size, geometry.in_place, geometry.reduction);
        let is_gated = task.extra.as_ref().is_some_and(|extra| extra.gate.is_some());
        // SAFETY: the call outlives the mission, whose end waits for the claims.
        let Admission { prelude, author } =
            unsafe { self.executor.packer.accelerator().admit(order, is_gated) }?;
        let mut mission = Mission { prelude, ..Mission::default() };
        let is_short_message = team.whole.is_some() && geometry.block_bytes < SHORTEST_AGREED_MESSAGE;
        let terms = self
            .terms(team, call, geometry)
            .filter(|_| task.plan.choice.program.is_some() && !is_short_message);
        let Some(mut terms) = terms else { return Ok(mission) };
        terms.team.take_if(|_| key.channel != team.channel);
        mission.forced = terms.forced;

        let (placement, desk) = (team.routes.borrow().placement().clone(), Rc::default());
        let crew = Crew::new(Rc::clone(&desk), team.members.clone(), team.me, placement, crew_channel(&key));
        let script = geometry.suits_a_device(call).map_err(str::to_owned).and_then(|()| author(terms, crew));
        match (script, mission.forced) {
            (Ok(script), _) => {
                let seat = task.extra.as_ref().and_then(|extra| extra.seat.clone());
                mission.company = Some(Company::new(script, desk));
                mission.roll_call = Some(RollCall::new(team, seat));
            }
            (Err(reason), Some(name)) => {
                return Err(Error::new(ErrorKind::System, selector::refusal(name, &reason)).into());
            }
            (Err(_), None) => {}
        }
        Ok(mission)
    }

    /// What bears on a call's route on the device. `None` if one of the host's is forced.
    pub(super) fn terms(&self, team: &TeamState, call: &Call<'_>, geometry: &Geometry) -> Option<Terms> {
        let query = self.query(team, Case::of(call, geometry));
        let forced = match team.routes.borrow().forced_on(call, &self.settings) {
            Some(name) => Some(selector::gpu_route(name).filter(|&route| route != selector::STAGED)?),
            None => None,
        };
        Some(Terms { query, forced, team: Some(team.slot.get_or_init(Rc::default).clone()) })
    }

    /// `None` if the call is to take its schedule.
    ///
    /// # Safety
    /// The task's call is valid, and the mission is its own.
    unsafe fn advance_mission(
        &mut self,
        task: &mut Task,
        mission: &mut Mission,
    ) -> Outcome<Option<Progress>> {
        if let Some(prelude) = &mut mission.prelude {
            if !prelude()? {
                return Ok(Some(Progress::Stuck));
            }
            mission.prelude = None;
        }
        let Some(company) = &mut mission.company else { return Ok(None) };
        if !self.lines.is_first(&task.plan.envelope.key) {
            return Ok(Some(Progress::Stuck));
        }
        let mut progress = Progress::Stuck;
        if let Some(roll_call) = &mut mission.roll_call {
            let (team, (work, ..)) = (task.team(), task.split().expect("a device call has a schedule"));
            match (roll_call.advance(&mut self.executor, team, &work)?, mission.forced) {
                (None, _) => return Ok(Some(Progress::Stuck)),
                (Some(true), _) => progress = Progress::Moved,
                (Some(false), None) => return Ok(None),
                (Some(false), Some(name)) => {
                    let reason = "another member's buffers are not on a GPU, or do not suit its kernels";
                    return Err(Error::new(ErrorKind::Mismatch, selector::refusal(name, reason)).into());
                }
            }
            if let Some(roll_call) = mission.roll_call.take() {
                roll_call.end(&mut self.executor.mailbox, work.envelope, true);
            }
        }
        // SAFETY: the caller's promise.
        match (unsafe { self.follow(task.team(), company, &mut progress) }?.transpose()?, mission.forced) {
            (None, _) => Ok(Some(progress)),
            (Some(Verdict::Ran(route)), _) => {
                let row = self.stats.reassign(task.plan.choice.row as usize, route, task.plan.envelope.bytes);
                self.extra(task).watch.row_taken = Some(row as u32);
                Ok(Some(Progress::Finished))
            }
            (Some(Verdict::Declined(reason)), Some(name)) => {
                Err(Box::new(Fault::Declined(Error::unsupported(selector::refusal(name, &reason)))))
            }
            (Some(Verdict::Declined(reason)), None) => {
                self.stats.decline(format!("{}-on-gpu", task.call().kind), reason);
                Ok(None)
            }
        }
    }

    /// Reports each peer that a mission waits for.
    pub(super) fn await_crew(&mut self, task: &mut Task, mission: &mut Mission) -> Outcome<()> {
        let team = task.team();
        if mission.prelude.is_some() || !self.lines.is_first(&task.plan.envelope.key) {
            return Ok(());
        }
        if let (Some(roll_call), Some((work, ..))) = (&mut mission.roll_call, task.split()) {
            roll_call.await_peers(&mut self.executor, team, &work, &mut self.awaited);
        }
        mission.company.as_mut().map_or(Ok(()), |company| self.await_company(team, company))
    }

    /// Afterwards no kernel, ours or a peer's, touches the call's buffers.
    #[inline(never)]
    pub(super) fn leave_the_device(&mut self, task: &mut Task, has_failed: bool) {
        let key = task.plan.envelope.key;
        self.lines.leave(&key);
        let Some(Stage::Mission(Some(mut mission))) =
            task.extra.as_mut().map(|extra| std::mem::take(&mut extra.stage))
        else {
            return;
        };
        if let Some(roll_call) = mission.roll_call.take() {
            roll_call.end(&mut self.executor.mailbox, &task.plan.envelope, false);
        }
        if let Some(company) = mission.company.take() {
            self.disband(company, has_failed.then(|| crew_channel(&key)));
        }
    }

    /// Runs `action` on the task's mission, if it is in that stage.
    pub(super) fn with_mission<R>(
        &mut self,
        task: &mut Task,
        action: impl FnOnce(&mut Self, &mut Task, &mut Mission) -> R,
    ) -> Option<R> {
        let Stage::Mission(mission) = &mut task.extra.as_mut()?.stage else { return None };
        let mut taken = mission.take()?;
        let outcome = action(self, task, &mut taken);
        self.extra(task).stage = Stage::Mission(Some(taken));
        Some(outcome)
    }
}
