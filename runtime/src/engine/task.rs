//! One call, from the check of its arguments to its end.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

use unisono_core::{Call, Envelope, NativeTask, Result};

use super::routes::Choice;
use super::team::TeamState;
use crate::arguments::Geometry;
use crate::event::Event;
use crate::executor::{Pipeline, Program, Whole, Work};

/// Tells the owner of a task that it has ended. It is called without the engine held.
pub type Callback = unsafe fn(NonNull<Task>, Result<()>);

/// A checked call with its route. It can be started again once it has ended.
///
/// Its owner keeps it, its call and its team in place while it runs.
pub struct Task {
    pub(crate) team: NonNull<TeamState>,
    pub(crate) call: NonNull<Call<'static>>,
    pub(crate) plan: Plan,
    pub(crate) whole: Whole,
    /// What few calls need, kept apart so that the rest are cheap to make and drop.
    pub(crate) extra: Option<Box<Extra>>,
}

/// What checking and routing made of a call.
#[derive(Clone, Copy)]
pub struct Plan {
    pub geometry: Geometry,
    pub choice: Choice,
    /// Its key is filled in at each start.
    pub envelope: Envelope,
    pub start: Whole,
}

#[derive(Default)]
pub struct Extra {
    pub stage: Stage,
    pub pipeline: Pipeline,
    pub own_program: Option<Box<Program>>,
    pub callback: Option<Callback>,
    pub completion: Option<Event>,
    /// Set when it ends in the background, for its owner to take.
    pub outcome: Option<Result<()>>,
    pub is_queued: bool,
    pub watch: Watch,
}

#[derive(Default)]
pub enum Stage {
    #[default]
    Whole,
    Pipeline,
    Native(Box<dyn NativeTask>),
    /// It has its number, and starts when these have happened.
    Gated(Vec<Event>),
}

/// Times on the engine's clock. None is read until the task first has to wait.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    pub first_wait: Option<Duration>,
    pub stuck_since: Option<Duration>,
    pub inspected: Duration,
    pub has_warned: bool,
}

impl Task {
    /// Field by field, since a whole task would be put together on the stack and copied again.
    #[inline(always)]
    pub(super) fn write<'a>(
        place: &'a mut MaybeUninit<Self>,
        team: &TeamState,
        call: &Call<'_>,
        plan: &Plan,
        extra: Option<Box<Extra>>,
    ) -> &'a mut Self {
        let task = place.as_mut_ptr();
        // SAFETY: every field is written, and none is dropped.
        unsafe {
            (&raw mut (*task).plan).copy_from_nonoverlapping(plan, 1);
            (&raw mut (*task).extra).write(extra);
            ((*task).team, (*task).call) = (team.into(), NonNull::from(call).cast());
            (*task).whole = Whole::default();
            place.assume_init_mut()
        }
    }

    #[inline(always)]
    pub(crate) fn team<'a>(&self) -> &'a TeamState {
        // SAFETY: the owner keeps the team alive while the task is used.
        unsafe { self.team.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn call<'a>(&self) -> &'a Call<'static> {
        // SAFETY: the owner keeps the call alive and unchanged while the task is used.
        unsafe { self.call.as_ref() }
    }

    /// What the executor needs, beside the state that it changes. `None` on a provider's route.
    #[inline(always)]
    pub(crate) fn split(&mut self) -> Option<(Work<'_>, &mut Whole, Option<&mut Extra>)> {
        // SAFETY: the program is in the team's cache, which never evicts, or in this task's own box.
        let program = unsafe { self.plan.choice.program?.as_ref() };
        let (team, call) = (self.team(), self.call());
        let work = Work {
            call,
            geometry: &self.plan.geometry,
            program,
            envelope: &self.plan.envelope,
            me: team.me,
            ranks: team.size,
        };
        Some((work, &mut self.whole, self.extra.as_deref_mut()))
    }

    /// Says which call this is, at the head of a message.
    pub(crate) fn place(&self) -> String {
        let tag = self.call().tag.map(|tag| format!(" with tag {tag}")).unwrap_or_default();
        let number = u64::from(self.plan.envelope.key.sequence) + 1;
        format!("{} #{number}{tag} on {}", self.call().kind, self.team())
    }
}
