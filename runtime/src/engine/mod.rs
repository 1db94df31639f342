//! Starts, advances and ends the tasks of one context.
//!
//! The engine is handed its transport, compute and clock, so a test can simulate all three.

mod booking;
mod errands;
mod explaining;
mod lines;
mod meeting;
mod memo;
mod messages;
mod mission;
mod observing;
mod planning;
mod repertoire;
mod roll_call;
mod routes;
mod starting;
mod streams;
mod task;
mod team;
mod trial;
mod watchdog;

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use unisono_core::{
    Accelerator, Channel, Compute, ContextRank, Error, ErrorKind, Operator, Provider, RankMap, Result,
    Settings, Traffic, Transport,
};
use unisono_memory::RegistrationCache;

use crate::directory::Directory;
use crate::event::Event;
use crate::executor::{Executor, Fault, Outcome, Progress};
use crate::profile::Profile;
use crate::stats::{Observer, Stats};
use lines::Lines;
pub use meeting::Occasion;
pub use memo::Form;
use memo::Memo;
use messages::Messages;
use repertoire::Repertoires;
use routes::Wish;
pub use task::{Callback, Task};
use task::{Extra, Plan, Stage};
pub use team::{Name, TeamState, Usage};
pub use trial::Offloads;
pub use watchdog::{INSPECTION, blame};

/// Idle boxes beyond this many are freed.
const SPARE_EXTRAS: usize = 16;

/// The time since some fixed moment.
pub type Clock = Box<dyn Fn() -> Duration + Send>;

pub struct Engine<T, C> {
    /// First, so that what they owe to peers is sent before the transport says farewell.
    pub offloads: Offloads,
    executor: Executor<T, C>,
    pub settings: Settings,
    /// It is the same on all ranks, and is set before the first call.
    pub profile: Profile,
    /// Only the program's own threads may run a user's operation.
    pub confines_user_operations: bool,
    pub providers: Vec<Box<dyn Provider>>,
    pub messages: Messages,
    /// That of the transports, for the statistics.
    pub cache: Option<Arc<RegistrationCache>>,
    directory: Directory,
    clock: Clock,
    stats: Stats,
    /// Present while the job keeps statistics or a trace.
    pub observer: Option<Box<Observer>>,
    /// What has been sent for their sake.
    own_traffic: Vec<Traffic>,
    memo: Memo,
    repertoires: Repertoires,
    lines: Lines,
    bookings: Lines,
    queue: Vec<NonNull<Task>>,
    /// Tasks that have ended, and whose callbacks have yet to be called.
    ended: VecDeque<NonNull<Task>>,
    #[expect(clippy::vec_box, reason = "tasks take the boxes as they are")]
    spare: Vec<Box<Extra>>,
    awaited: Vec<ContextRank>,
    /// When the peers' allowances were last reviewed.
    reviewed: Duration,
    /// When a program that polls its memory last had the ranks inspected.
    polled: Duration,
    /// The thread that may be parked until an event happens, or a team fails.
    sleeper: Option<Thread>,
}

impl<T: Transport, C: Compute> Engine<T, C> {
    pub fn new(transport: T, compute: C, clock: Clock, directory: Directory, settings: Settings) -> Self {
        Self {
            executor: Executor::new(transport, compute, directory.size()),
            settings,
            profile: Profile::default(),
            confines_user_operations: false,
            providers: Vec::new(),
            messages: Messages::default(),
            cache: None,
            memo: Memo::new(),
            repertoires: Repertoires::default(),
            lines: Lines::default(),
            bookings: Lines::default(),
            offloads: Offloads::new(|_| Err("this context has no back end for it".to_owned())),
            stats: Stats { rank: directory.me, ..Stats::default() },
            observer: None,
            own_traffic: Vec::new(),
            awaited: Vec::with_capacity(directory.size().min(1024) as usize),
            reviewed: Duration::ZERO,
            polled: Duration::ZERO,
            sleeper: None,
            directory,
            clock,
            queue: Vec::with_capacity(SPARE_EXTRAS),
            ended: VecDeque::new(),
            spare: Vec::from_iter([Box::default()]),
        }
    }

    pub fn transport(&self) -> &T {
        &self.executor.mailbox.transport
    }

    /// Lets calls have buffers in a device's memory.
    pub fn attach(&mut self, accelerator: Box<dyn Accelerator>) {
        self.executor.packer.accelerator = Some(accelerator);
    }

    pub fn note_declined(&mut self, collective: String, reason: String) {
        self.stats.decline(collective, reason);
    }

    /// A team that the library makes for itself, on a channel that it knows.
    pub fn make_team(&self, name: Name, members: RankMap, channel: Channel) -> Result<TeamState> {
        let me = members.position(self.directory.me);
        let me = me.ok_or_else(|| Error::invalid("this rank is not among the members"))?;
        Ok(TeamState::new(name, members, me, channel))
    }

    /// Ends whatever still runs on the team, and forgets its messages.
    pub fn close_team(&mut self, team: &TeamState) {
        // SAFETY: a queued task is kept alive by its owner.
        while let Some(&task) = self.queue.iter().find(|task| unsafe { task.as_ref() }.team == team.into()) {
            // SAFETY: as above.
            unsafe { self.abort(task) };
        }
        self.end_trials(team);
        self.memo.forget(team);
        team.crews.take().into_values().for_each(|crew| self.memo.forget(&crew));
        // Other teams share its repertoire, so it lets go of that while the engine is held.
        team.routes.take();
        team.slot.get().inspect(|slot| _ = slot.take());
        self.executor.mailbox.flush();
        self.executor.mailbox.discard(|| team.channels(), team.failure.get().is_some());
    }

    /// Whether none of the team's tasks runs, or has yet to be reported.
    pub fn is_team_idle(&self, team: &TeamState) -> bool {
        // SAFETY: its owner keeps a task alive until its callback has been called.
        team.running.get() == 0 && self.ended.iter().all(|task| unsafe { task.as_ref() }.team != team.into())
    }

    /// Lets [`Engine::progress`] advance a task that has started.
    ///
    /// # Safety
    /// The task stays in place, and is reached only through the engine, until it has been
    /// [collected](Engine::collect), handed out by [`Engine::next_ended`] or [aborted](Engine::abort).
    pub unsafe fn enqueue(
        &mut self,
        mut task: NonNull<Task>,
        callback: Option<Callback>,
        completion: Option<Event>,
    ) {
        self.queue.push(task);
        // SAFETY: the caller's promise.
        let task = unsafe { task.as_mut() };
        task.team().running.update(|running| running + 1);
        let extra = self.extra(task);
        (extra.callback, extra.completion, extra.is_queued) = (callback, completion, true);
        // The box may have served a task that was aborted, whose outcome nobody took.
        extra.outcome = None;
    }

    /// Whether there is nothing to advance or to report.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.ended.is_empty()
            && !self.executor.mailbox.has_notices()
            && self.messages.is_idle()
    }

    /// Has the events that tasks wait for, and a team's failure, unpark the thread. True if nothing can move
    /// until one does.
    pub fn will_wake(&mut self, thread: &Thread) -> bool {
        self.sleeper.get_or_insert_with(|| thread.clone());
        // SAFETY: a queued task is kept alive by its owner.
        self.queue.iter().filter(|task| !unsafe { task.as_ref() }.will_wake(thread)).count() == 0
    }

    /// Whether a thread that is not the program's may call [`Engine::progress`] now.
    pub fn may_run_in_background(&self) -> bool {
        // SAFETY: a queued task is kept alive by its owner.
        let is_users =
            |task: &NonNull<Task>| matches!(unsafe { task.as_ref() }.call().operator, Operator::User(_));
        !(self.confines_user_operations && self.queue.iter().any(is_users))
    }

    /// Gives every queued task a turn. True if any moved.
    pub fn progress(&mut self, spins: u32) -> bool {
        if self.executor.mailbox.has_notices() {
            self.executor.mailbox.flush();
        }
        let spins = if self.queue.len() == 1 { spins } else { 0 };
        let (mut moved, mut now, mut kept) = (self.flush_messages(), None, 0);
        for index in 0..self.queue.len() {
            let mut pointer = self.queue[index];
            // SAFETY: the owner of a queued task keeps it in place, with its call, and leaves it alone.
            let (outcome, task) = unsafe { (self.advance(pointer.as_mut(), spins), pointer.as_mut()) };
            let outcome =
                outcome.and_then(|progress| self.watch(task, progress, &mut now).map(|()| progress));
            moved |= !matches!(outcome, Ok(Progress::Stuck));
            if outcome.as_ref().is_ok_and(|&progress| progress != Progress::Finished || self.rearm(task)) {
                self.queue[kept] = pointer;
                kept += 1;
            } else {
                self.retire(pointer, task, outcome.map(drop));
            }
        }
        self.queue.truncate(kept);
        moved
    }

    /// The outcome of a queued task without a callback, once it has ended.
    ///
    /// # Safety
    /// The task is valid.
    pub unsafe fn collect(&mut self, mut task: NonNull<Task>) -> Option<Result<()>> {
        // SAFETY: the caller's promise, and the engine is held.
        let task = unsafe { task.as_mut() };
        let outcome = task.extra.as_mut()?.outcome.take()?;
        self.recycle(task);
        Some(outcome)
    }

    /// A task whose callback is due.
    pub fn next_ended(&mut self) -> Option<(NonNull<Task>, Callback, Result<()>)> {
        let task = self.ended.pop_front()?;
        // SAFETY: its owner keeps it in place until the callback has been called.
        unsafe { Some((task, task.as_ref().extra.as_ref()?.callback?, self.collect(task)?)) }
    }

    /// Ends a task at once, and with it the team. Its callback is not called. Afterwards nothing touches
    /// its buffers. If it had ended already, only its outcome is dropped. False if that was too late: it
    /// has been handed out by [`Engine::next_ended`], or has no callback and had ended.
    ///
    /// # Safety
    /// The task is valid.
    pub unsafe fn abort(&mut self, mut pointer: NonNull<Task>) -> bool {
        // SAFETY: the caller's promise, and the engine is held.
        let task = unsafe { pointer.as_mut() };
        let is_queued = task.extra.as_ref().is_some_and(|extra| extra.is_queued);
        if is_queued {
            self.queue.retain(|&queued| queued != pointer);
            let who = self.directory.describe(task.team(), self.directory.me);
            let error =
                Error::new(ErrorKind::Aborted, format_args!("{who} gave up the call before it had finished"));
            let error = error.blaming(task.team().number_of(self.directory.me).unwrap_or_default());
            // Between launches of its graph, a captured task is in no call.
            let is_resting = task.is_captured() && matches!(self.extra(task).stage, Stage::Gated(_));
            self.retire(pointer, task, if is_resting { Ok(()) } else { Err(error.into()) });
        }
        let place = self.ended.iter().position(|&ended| ended == pointer);
        place.and_then(|place| self.ended.remove(place)).is_some() || is_queued
    }

    /// Hands a task that has outgrown the hot path to a pipeline, or to its provider.
    ///
    /// # Safety
    /// Its call is valid.
    unsafe fn launch(&mut self, task: &mut Task) -> Result<Stage> {
        let (team, call, Plan { choice, envelope, .. }) = (task.team(), task.call(), task.plan);
        if let Some((work, whole, Some(extra))) = task.split() {
            extra.pipeline.set_seat(extra.seat.take());
            let pace = *team.routes.borrow().pace();
            // SAFETY: the caller's promise.
            return unsafe { extra.pipeline.start(&mut self.executor.packer, &work, &pace, *whole) }
                .map(|()| Stage::Pipeline);
        }
        let (provider, route) = (
            &mut self.providers[usize::from(choice.provider)],
            &self.stats.routes[choice.row as usize].route,
        );
        // SAFETY: the call outlives the task, which drops the provider's when it ends.
        unsafe { provider.start(route, call, &team.members, team.me, &envelope) }.map(Stage::Native)
    }

    /// # Safety
    /// The task has its number, and its call is valid.
    #[inline(never)]
    unsafe fn advance(&mut self, task: &mut Task, spins: u32) -> Outcome<Progress> {
        if let Some(failure) = task.team().failure.get() {
            return Err(Box::new(Fault::Reported(failure.clone())));
        }
        if task.must_book()
            && let Some(progress) = self.book(task)?
        {
            return Ok(progress);
        }
        let Extra { stage, gate, .. } = self.extra(task);
        if let Stage::Gated(events) = stage {
            let have_happened =
                Event::all(events).map_err(|error| error.within("a task that it waited for failed"))?;
            if have_happened.is_pending() || !gate.as_mut().map_or(Ok(true), |gate| gate.is_reached())? {
                return Ok(Progress::Stuck);
            }
            *stage = Stage::Whole;
            if gate.is_some() {
                self.record(&task.plan.envelope, &task.plan);
            }
            self.observe_start(task);
        }
        // SAFETY: the caller's promise.
        unsafe {
            if task.plan.geometry.on_device
                && let Some(progress) = self.try_the_device(task)?
            {
                return Ok(progress);
            }
            if task.whole.is_outgrown && matches!(self.extra(task).stage, Stage::Whole) {
                let launched = self.launch(task)?;
                self.extra(task).stage = launched;
            }
            if let Stage::Native(native) = &mut self.extra(task).stage {
                return Ok(if native.poll()?.is_ready() { Progress::Finished } else { Progress::Stuck });
            }
            match task.split().expect("only a provider's route has no schedule") {
                (work, _, Some(Extra { stage: Stage::Pipeline, pipeline, .. })) => {
                    pipeline.advance(&mut self.executor, &work, spins)
                }
                (work, whole, _) => match whole.advance::<false, _, _>(&mut self.executor, &work, spins) {
                    _ if whole.is_outgrown => self.advance(task, spins),
                    progress => Ok(progress),
                },
            }
        }
    }

    /// Ends a task that was queued.
    fn retire(&mut self, pointer: NonNull<Task>, task: &mut Task, outcome: Outcome<()>) {
        let outcome = self.conclude(task, outcome);
        task.team().running.update(|running| running - 1);
        let extra = self.extra(task);
        if let Some(completion) = extra.completion.take() {
            completion.settle(outcome.clone());
        }
        (extra.outcome, extra.is_queued) = (Some(outcome), false);
        if extra.callback.is_some() {
            self.ended.push_back(pointer);
        }
    }

    fn conclude(&mut self, task: &mut Task, outcome: Outcome<()>) -> Result<()> {
        // The report goes out first, so that a peer whose loan is revoked finds the reason.
        let outcome = outcome.map_err(|fault| self.fail(task, *fault));
        self.observe_end(task, outcome.is_err());
        // A call that all members declined has left nothing behind.
        self.clean_up(task, outcome.is_err() && task.team().failure.get().is_some());
        task.extra.iter_mut().for_each(|extra| extra.gate = None);
        outcome
    }

    /// Afterwards nothing touches the task's buffers.
    fn clean_up(&mut self, task: &mut Task, has_failed: bool) {
        if has_failed {
            self.executor.mailbox.transport.abandon(&task.plan.envelope.key);
        }
        if task.plan.geometry.on_device {
            self.leave_the_device(task, has_failed);
        }
        if task.plan.choice.wish != Wish::None {
            self.check_out(task, has_failed);
        }
        if let Some(extra) = &mut task.extra {
            if has_failed {
                extra.pipeline.abandon(&mut self.executor);
            }
            (extra.stage, extra.watch, extra.is_errand) = Default::default();
        }
    }

    #[inline]
    fn extra<'a>(&mut self, task: &'a mut Task) -> &'a mut Extra {
        task.extra.get_or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    fn recycle(&mut self, task: &mut Task) {
        if let Some(extra) = task.extra.take_if(|extra| extra.own_program.is_none())
            && self.spare.len() < SPARE_EXTRAS
        {
            self.spare.push(extra);
        }
    }
}
