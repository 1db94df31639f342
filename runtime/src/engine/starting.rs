//! Starts calls. A short one mostly ends here too, and then never becomes a task.

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ptr::NonNull;
use std::task::Poll;

use unisono_core::{Call, Compute, Envelope, Key, Result, Transport};

use super::task::{Plan, Stage, Task};
use super::{Engine, Form, TeamState, watchdog};
use crate::event::Event;
use crate::executor::{Progress, Whole};

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Checks a call and chooses its route. No byte moves, and the call takes no number yet.
    ///
    /// # Safety
    /// The team, the call and all that it points to stay valid and in place while the task is used.
    #[inline(always)]
    pub unsafe fn prepare<'a>(
        &mut self,
        team: &TeamState,
        call: &Call<'_>,
        place: &'a mut MaybeUninit<Task>,
    ) -> Result<&'a mut Task> {
        match Form::of(call).and_then(|form| self.memo.recall(team.channel, &form, call)) {
            Some(plan) => Ok(place.write(Task::new(team, call, *plan, None))),
            None => self.plan(team, call, place),
        }
    }

    /// Starts a task, and takes it as far as it goes. A missing message is polled for up to `spins` more
    /// times. If it is pending, the caller must [enqueue](Engine::enqueue) it.
    ///
    /// # Safety
    /// The task is not running, and the promise made to [`Engine::prepare`] still holds.
    #[inline(always)]
    pub unsafe fn start(&mut self, task: &mut Task, spins: u32) -> Poll<Result<()>> {
        // SAFETY: the caller's promise.
        unsafe {
            match task.extra.is_none() && self.is_hot(&task.plan) {
                true => self.attempt_task::<true>(task, spins),
                false => self.start_in_full(task, spins),
            }
        }
    }

    /// # Safety
    /// As for [`Engine::start`] and [`Engine::attempt`].
    #[inline(always)]
    unsafe fn attempt_task<const EVEN: bool>(&mut self, task: &mut Task, spins: u32) -> Poll<Result<()>> {
        // SAFETY: the caller's promise.
        let state = unsafe { self.attempt::<EVEN>(task.team(), task.call(), &task.plan, spins) };
        state.map_continue(|so_far| task.resume(so_far)).break_value().map_or(Poll::Pending, Poll::Ready)
    }

    /// [`Engine::prepare`] and [`Engine::start`] in one. It goes on with a task only if the call is pending.
    ///
    /// `form` is [`Form::of`] the call. Where that is worked out beside the call, most of it is constant.
    ///
    /// # Safety
    /// As for [`Engine::prepare`]. The caller drops the task once it has ended.
    #[inline(always)]
    pub unsafe fn run<'a>(
        &mut self,
        team: &TeamState,
        call: &Call<'_>,
        form: Option<Form>,
        place: &'a mut MaybeUninit<Task>,
        spins: u32,
    ) -> ControlFlow<Result<()>, &'a mut Task> {
        let known = form.and_then(|form| self.memo.recall(team.channel, &form, call));
        // SAFETY: the caller's promise. An attempt leaves the memo, and so the plan, alone.
        unsafe {
            let Some(plan) = known.filter(|plan| self.is_hot(plan)).map(|plan| NonNull::from(plan).as_ref())
            else {
                return self.run_as_task(team, call, place, spins);
            };
            let so_far = self.attempt::<true>(team, call, plan, spins)?;
            let task = place.write(Task::new(team, call, *plan, None));
            task.resume(so_far);
            Continue(task)
        }
    }

    /// Gives a task its number now, and lets it start once the events have happened. If it is pending,
    /// the caller must [enqueue](Engine::enqueue) it.
    pub fn start_after(&mut self, task: &mut Task, events: Vec<Event>) -> Poll<Result<()>> {
        self.number(task)?;
        self.extra(task).stage = Stage::Gated(events);
        Poll::Pending
    }

    /// # Safety
    /// As for [`Engine::run`].
    #[inline(never)]
    unsafe fn run_as_task<'a>(
        &mut self,
        team: &TeamState,
        call: &Call<'_>,
        place: &'a mut MaybeUninit<Task>,
        spins: u32,
    ) -> ControlFlow<Result<()>, &'a mut Task> {
        // SAFETY: the caller's promise, and a task that has ended is not handed on.
        unsafe {
            let task = self.prepare(team, call, place).map_or_else(|error| Break(Err(error)), Continue)?;
            let Poll::Ready(outcome) = self.start(task, spins) else { return Continue(task) };
            std::ptr::drop_in_place(task);
            Break(outcome)
        }
    }

    /// Whether a call begins on the hot path.
    #[inline(always)]
    fn is_hot(&self, plan: &Plan) -> bool {
        plan.is_hot && self.is_copied(plan)
    }

    /// Where a call stands that begins as a task.
    pub(super) fn first_step(&self, plan: &Plan) -> Whole {
        Whole::at_start(plan.is_whole && self.is_copied(plan))
    }

    #[inline(always)]
    fn is_copied(&self, plan: &Plan) -> bool {
        plan.geometry.longest_bytes < self.transport().shortest_loan(None)
    }

    /// Numbers a call that begins as a [`Whole`], and takes its steps. If one must wait, says how far it got.
    ///
    /// # Safety
    /// The call is valid, and the plan is its own.
    #[inline(always)]
    unsafe fn attempt<const EVEN: bool>(
        &mut self,
        team: &TeamState,
        call: &Call<'_>,
        plan: &Plan,
        spins: u32,
    ) -> ControlFlow<Result<()>, (Key, Whole)> {
        let key = next_key(team, call).map_or_else(|error| Break(Err(error)), Continue)?;
        let (envelope, mut whole) = (Envelope { key, ..plan.envelope }, Whole::default());
        // SAFETY: the caller's promise, and a hot call has a schedule.
        let is_finished = unsafe {
            let work = plan.work(team, call, &envelope).unwrap_unchecked();
            // The books are kept while the first message is on its way.
            whole.send_first::<EVEN, _, _>(&mut self.executor, &work);
            self.record(&envelope, plan);
            let spins = if self.queue.is_empty() { spins } else { 0 };
            !whole.is_outgrown
                && whole.advance::<EVEN, _, _>(&mut self.executor, &work, spins) == Progress::Finished
        };
        if is_finished { Break(Ok(())) } else { Continue((key, whole)) }
    }

    /// # Safety
    /// As for [`Engine::start`].
    #[inline(never)]
    unsafe fn start_in_full(&mut self, task: &mut Task, spins: u32) -> Poll<Result<()>> {
        if task.extra.is_none() && self.observer.is_none() && !self.first_step(&task.plan).is_outgrown {
            // SAFETY: the caller's promise.
            let state = unsafe { self.attempt_task::<false>(task, spins) };
            if state.is_ready() {
                return state;
            }
        } else {
            self.number(task)?;
            self.observe_start(task);
        }
        // SAFETY: the caller's promise.
        match unsafe { self.advance(task, if self.queue.is_empty() { spins } else { 0 }) } {
            Ok(Progress::Moved | Progress::Stuck) => Poll::Pending,
            ended => {
                let outcome = self.conclude(task, ended.map(drop));
                self.recycle(task);
                Poll::Ready(outcome)
            }
        }
    }

    fn number(&mut self, task: &mut Task) -> Result<()> {
        self.assign(task, next_key(task.team(), task.call())?);
        self.record(&task.plan.envelope, &task.plan);
        Ok(())
    }

    pub(super) fn assign(&mut self, task: &mut Task, key: Key) {
        task.resume((key, self.first_step(&task.plan)));
        if task.plan.geometry.on_device {
            self.lines.join(&key);
        }
        if task.must_book() {
            self.bookings.join(&key);
        }
    }

    /// Tells peers and the statistics of a call that has started.
    #[inline(always)]
    pub(super) fn record(&mut self, call: &Envelope, plan: &Plan) {
        self.executor.mailbox.transport.announce(call);
        let row = &mut self.stats.routes[plan.choice.row as usize];
        (row.calls, row.bytes) = (row.calls + 1, row.bytes.wrapping_add(call.bytes));
    }
}

#[inline(always)]
fn next_key(team: &TeamState, call: &Call<'_>) -> Result<Key> {
    require_sound(team, call).map(|()| team.next_key(call.tag))
}

#[inline(always)]
pub fn require_sound(team: &TeamState, call: &Call<'_>) -> Result<()> {
    match team.failure.get() {
        None => Ok(()),
        Some(_) => Err(watchdog::failed_before(team, call)),
    }
}
