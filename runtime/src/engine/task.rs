//! One call, from the check of its arguments to its end.

use std::ptr::NonNull;
use std::thread::Thread;
use std::time::Duration;

use unisono_core::{Call, ContextRank, Envelope, Gate, Key, NativeTask, Result};

use super::mission::Mission;
use super::routes::{Choice, Wish};
use super::team::TeamState;
use crate::arguments::Geometry;
use crate::event::Event;
use crate::executor::{Pipeline, Program, Seat, Whole, Work};
use crate::stats::Lane;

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
    /// It [suits](Whole::suits) the hot path.
    pub is_whole: bool,
    /// And its blocks are even, and it is not observed.
    pub is_hot: bool,
}

impl Plan {
    /// What the executor needs of a call with this plan. `None` on a provider's route.
    #[inline(always)]
    pub fn work<'a>(
        &'a self,
        team: &TeamState,
        call: &'a Call<'a>,
        envelope: &'a Envelope,
    ) -> Option<Work<'a>> {
        // SAFETY: the program is in the team's cache, which never evicts, or in the task's own box.
        let program = unsafe { self.choice.program?.as_ref() };
        Some(Work { call, geometry: &self.geometry, program, envelope, me: team.me, ranks: team.size })
    }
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
    /// It is part of another call, whose members have agreed on what they need to.
    pub is_errand: bool,
    /// Its place in a stream, which goes on when this is dropped.
    pub gate: Option<Box<dyn Gate>>,
    /// Its [wish](super::routes::Wish) has been settled.
    pub is_booked: bool,
    /// Its place in an offload, until its pipeline starts.
    pub seat: Option<Seat>,
    pub watch: Watch,
}

#[derive(Default)]
pub enum Stage {
    #[default]
    Whole,
    Pipeline,
    Native(Box<dyn NativeTask>),
    /// The box is out while the engine works on it.
    Mission(Option<Box<Mission>>),
    /// It has its number, and starts when these have happened and its gate has been reached.
    Gated(Vec<Event>),
}

/// How a task is faring. Its times are on the engine's clock, and none is read until it first has to wait.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    pub first_wait: Option<Duration>,
    pub stuck_since: Option<Duration>,
    pub inspected: Duration,
    pub has_warned: bool,
    /// How many inspections in a row have found that a member which it waits for has left.
    pub absences: u32,
    /// The peer without which it cannot take its next step, once it has been stuck for a while.
    pub needs: Option<ContextRank>,
    /// Present while it is observed.
    pub lane: Option<Lane>,
    /// Its row in the statistics, if it took another route than its plan's.
    pub row_taken: Option<u32>,
}

impl Task {
    #[inline(always)]
    pub(super) fn new(team: &TeamState, call: &Call<'_>, plan: Plan, extra: Option<Box<Extra>>) -> Self {
        Self { team: team.into(), call: NonNull::from(call).cast(), plan, whole: Whole::default(), extra }
    }

    /// Takes over a call that has this number, and has got this far.
    #[inline(always)]
    pub(super) fn resume(&mut self, so_far: (Key, Whole)) {
        (self.plan.envelope.key, self.whole) = so_far;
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
        let work = self.plan.work(self.team(), self.call(), &self.plan.envelope)?;
        Some((work, &mut self.whole, self.extra.as_deref_mut()))
    }

    pub(super) fn watch(&self) -> Option<Watch> {
        self.extra.as_ref().map(|extra| extra.watch)
    }

    /// Whether it must [settle](super::booking) its route before it goes on.
    #[inline]
    pub(super) fn must_book(&self) -> bool {
        self.plan.choice.wish != Wish::None && !self.extra.as_ref().is_some_and(|extra| extra.is_booked)
    }

    /// Has the events that it waits for unpark the thread. True if it needs no turn until one does.
    pub(super) fn will_wake(&self, thread: &Thread) -> bool {
        let Some(Extra { stage: Stage::Gated(events), .. }) = self.extra.as_deref() else { return false };
        let silent = events.iter().filter(|event| !event.will_wake(thread)).count();
        silent == 0 && !events.is_empty() && !self.must_book()
    }

    /// Whether it runs at each launch of a graph.
    pub(super) fn is_captured(&self) -> bool {
        self.extra.as_ref().and_then(|extra| extra.gate.as_ref()).is_some_and(|gate| gate.recurs())
    }

    /// Says which call this is, at the head of a message.
    pub(crate) fn place(&self) -> String {
        let tag = self.call().tag.map(|tag| format!(" with tag {tag}")).unwrap_or_default();
        let number = u64::from(self.plan.envelope.key.sequence) + 1;
        // A meeting has the signature of the call that it stands for.
        let kind = self.plan.envelope.signature.kind().unwrap_or(self.call().kind);
        let what = if self.team().whole.is_some() { "message".to_owned() } else { kind.to_string() };
        format!("{what} #{number}{tag} on {}", self.team())
    }
}
