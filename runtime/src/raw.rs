//! Requests for C front ends, which keep them in their own memory and hear of their end by a callback.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::task::Poll;
use std::time::Duration;

use unisono_core::Result;
pub use unisono_core::{Call, Data, Datatype, Integers, MemoryKind, Opaque, Operator, Shape, UserOp};
pub use unisono_net::Update;

use crate::cuda::Stream;
pub use crate::engine::{Callback, Task};
pub use crate::executor::Pace;
pub use crate::heap::check_file_size;
pub use crate::onesided::{Atlas, Completion, Courier, Exposure, Target};
pub use crate::residence::{has_moved, look_up_memory};
use crate::{Context, Event, Multi, Team, Threading};

/// A launch that finds its stream full may keep our thread out of the driver, so a further post waits here.
const MOST_GATES: usize = 128;

impl Context<Multi> {
    /// Has a [serialized](crate::Builder::build_serialized) context take its lock from now on, so that any threads may
    /// use it at once.
    pub fn admit_threads(&self) {
        self.world().shared().add_lock();
    }

    /// Keeps users' operations off the progress thread and [`Context::poll_in_background`], which then rest while
    /// a call with one runs.
    pub fn confine_user_operations(&self) {
        self.world().shared().hold().confines_user_operations = true;
    }

    /// [`Context::poll`] for a thread of the front end's own.
    pub fn poll_in_background(&self) -> bool {
        self.world().shared().progress_in_background()
    }
}

/// For a process that is failing. It exits without a word to other nodes, which then do not fail before it has
/// ended, and without waiting for their statistics.
pub fn omit_farewells() {
    crate::stats::omit_waiting();
    unisono_net::omit_farewells();
}

impl<M: Threading> Team<M> {
    /// Checks a call, chooses its route and writes its task. Nothing is sent, and it takes no place in the
    /// team's order yet.
    ///
    /// # Safety
    /// This team, the call and all that it points to stay valid, in place and unchanged whenever the task
    /// is started or running.
    #[inline(always)]
    pub unsafe fn prepare(&self, call: &Call<'_>, task: &mut MaybeUninit<Task>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.shared().hold().prepare(self.state(), call, task) }.map(drop)
    }

    /// Starts a task that this team prepared. If it is pending, a later call of
    /// [`Context::progress`](crate::Context::progress) calls `callback`, with no lock held.
    ///
    /// `will_wait` says that the caller has nothing else to do, so a peer's message is worth a short spin.
    ///
    /// # Safety
    /// The task is not running. If it is pending, it stays in place and untouched until the callback is
    /// called or it is [aborted](Team::abort).
    #[inline(always)]
    pub unsafe fn start(
        &self,
        mut task: NonNull<Task>,
        will_wait: bool,
        callback: Callback,
    ) -> Poll<Result<()>> {
        let mut engine = self.shared().hold();
        // SAFETY: the caller's promise.
        unsafe {
            let state = engine.start(task.as_mut(), if will_wait { self.shared().spins } else { 0 });
            if state.is_pending() {
                engine.enqueue(task, Some(callback), None);
            }
            state
        }
    }

    /// Loads kernels and allocates for calls on a stream. That may wait for the work on its GPU, as the first
    /// [`Team::start_on`] otherwise would.
    pub fn prepare_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is borrowed.
        unsafe { self.shared().hold().prepare_stream(stream.as_raw()) }
    }

    /// [`Team::start`] in a stream's order, as [`Scope::post_on`](crate::Scope::post_on) does. The task is pending.
    ///
    /// True if the stream is being captured. The task then runs at each launch of the graph, and `callback` is
    /// called only if one fails. Aborting it between launches does not harm the team.
    ///
    /// # Safety
    /// As for [`Team::start`].
    pub unsafe fn start_on(&self, task: NonNull<Task>, stream: &Stream, callback: Callback) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue_on(task, stream, Some(callback), None) }
    }

    /// # Safety
    /// As for [`Team::start`].
    pub(crate) unsafe fn enqueue_on(
        &self,
        mut task: NonNull<Task>,
        stream: &Stream,
        callback: Option<Callback>,
        completion: Option<Event>,
    ) -> Result<bool> {
        let shared = self.shared();
        self.owner().start_progress_thread()?;
        shared.wait(Duration::MAX, || (shared.hold().gates() < MOST_GATES).then_some(()));
        let mut engine = shared.hold();
        // SAFETY: the caller's promise, and the stream is borrowed.
        unsafe {
            let gate = engine.start_on(task.as_mut(), stream.as_raw())?;
            let (recurs, place) = (gate.recurs(), gate.placement());
            engine.enqueue(task, callback, completion);
            drop(engine);
            // If the abort comes too late, the callback reports a failure instead.
            place()
                .or_else(|error| if shared.abort(task) || callback.is_none() { Err(error) } else { Ok(()) })
                .map(|()| recurs)
        }
    }

    /// Ends a pending task at once, without its callback, and fails the team unless the task had finished.
    /// Afterwards nothing touches its buffers. False if another thread is calling the callback already.
    ///
    /// # Safety
    /// The task is valid, and was prepared in this team's context.
    pub unsafe fn abort(&self, task: NonNull<Task>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.shared().abort(task) }
    }

    /// Frees the sequence of a tag that no call will have again.
    pub fn retire_tag(&self, tag: u32) {
        let _engine = self.shared().hold();
        self.state().retire_tag(tag);
    }

    /// Drives the context, and its hook, until `is_done`.
    pub fn wait_until(&self, mut is_done: impl FnMut() -> bool) {
        self.shared().wait(Duration::MAX, || is_done().then_some(()));
    }

    /// Drives the context until `is_done`, or until nothing has moved for a moment. The caller's own
    /// library, which this does not drive, is thus held up no longer than that.
    pub fn linger(&self, mut is_done: impl FnMut() -> bool) {
        let patience = Duration::from_micros(if self.shared().spins == 0 { 300 } else { 20 });
        self.shared().wait(patience, || is_done().then_some(()));
    }
}
