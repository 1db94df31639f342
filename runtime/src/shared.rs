//! The engine as the handles of one context share it: behind a lock only if several threads may use it.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use unisono_core::{Result, Transport};
use unisono_net::Network;
use unisono_reduce::HostCompute;

use crate::backends::Transports;
use crate::engine::{Callback, Engine, Task};
use crate::event::Event;

pub type HostEngine = Engine<Transports, HostCompute>;
pub type Hook = Box<dyn Fn() + Send + Sync>;

/// Polls for a message before a task counts as waiting: a few microseconds.
const SPINS: u32 = 256;
/// The library underneath gets its turn once a wait has lasted this long, since a turn delays a message that is due.
const BEFORE_HOOK: Duration = Duration::from_micros(10);
/// A wait in which nothing has moved for this long sleeps between its polls.
const BEFORE_SLEEP: Duration = Duration::from_millis(20);
/// A yield gives the core only to its own scheduling group, and ranks that were started node by node are each in
/// their own. So on a crowded machine, a wait for the network sleeps once it has lasted this long. That is several
/// naps, so that ranks do not keep each other asleep.
const BEFORE_CROWDED_NAP: Duration = Duration::from_micros(500);
const CROWDED_NAP: Duration = Duration::from_micros(100);

pub struct Shared {
    engine: UnsafeCell<HostEngine>,
    /// It is added once a second thread may use the engine.
    lock: OnceLock<Mutex<()>>,
    is_held: Cell<bool>,
    /// Lets a thread that only drives progress skip the lock.
    has_work: AtomicBool,
    /// How often to poll for a message before giving others a turn. It is zero where ranks outnumber cores.
    pub spins: u32,
    pub spans_nodes: bool,
    /// How often the program has polled its memory in vain. Threads may lose each other's counts.
    pub misses: AtomicU32,
    /// When it first gave way after anything had moved. Absent unless the job is crowded and spans nodes.
    giving_way_since: Option<Mutex<Option<Instant>>>,
    hook: Option<Hook>,
    pub progress_thread: OnceLock<Thread>,
}

// SAFETY: with a lock, the engine and the teams' cells are reached only through it. Without one, the
// handles that hold this are neither `Send` nor `Sync`, or their owner has promised as much.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// The engine, held by this thread.
pub struct Held<'a> {
    shared: &'a Shared,
    _lock: Option<MutexGuard<'a, ()>>,
}

impl Shared {
    pub fn new(engine: HostEngine, is_locked: bool, hook: Option<Hook>) -> Self {
        let is_crowded = engine.transport().capabilities().link.crowding > 1.0;
        Self {
            spins: if is_crowded { 0 } else { SPINS },
            spans_nodes: engine.transport().network.is_some(),
            misses: AtomicU32::new(0),
            giving_way_since: (is_crowded && engine.transport().network.is_some()).then(Mutex::default),
            engine: UnsafeCell::new(engine),
            lock: if is_locked { Mutex::default().into() } else { OnceLock::new() },
            is_held: Cell::new(false),
            has_work: AtomicBool::new(false),
            hook,
            progress_thread: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub fn hold(&self) -> Held<'_> {
        let lock = self.lock.get().map(|lock| lock.lock().unwrap_or_else(PoisonError::into_inner));
        assert!(!self.is_held.replace(true), "an operation or datatype called back into its own context");
        Held { shared: self, _lock: lock }
    }

    /// Lets other threads hold the engine from now on.
    pub fn add_lock(&self) {
        // No `Held` without the lock may be left.
        let _engine = self.hold();
        self.lock.get_or_init(Mutex::default);
    }

    /// The engine, unless it is in use.
    ///
    /// # Safety
    /// If there is no lock, no other thread is using the context.
    pub unsafe fn try_hold(&self) -> Option<Held<'_>> {
        let lock = self.lock.get().map(Mutex::try_lock).transpose().ok()?;
        (!self.is_held.replace(true)).then(|| Held { shared: self, _lock: lock })
    }

    /// Gives every task a turn, and calls the callbacks that are due. `None` if there was nothing to do,
    /// and otherwise whether anything moved.
    #[inline]
    pub fn progress(&self, spins: u32) -> Option<bool> {
        self.has_work.load(Ordering::Relaxed).then(|| self.work(self.hold(), spins))
    }

    /// The same for a thread that is not the program's. True if anything moved.
    pub fn progress_in_background(&self) -> bool {
        let engine = self.hold();
        engine.may_run_in_background() && self.work(engine, 0)
    }

    fn work<'a>(&'a self, mut engine: Held<'a>, spins: u32) -> bool {
        let moved = engine.progress(spins);
        if let Some(since) = self.giving_way_since.as_ref().filter(|_| moved) {
            *since.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        while let Some((task, callback, outcome)) = engine.next_ended() {
            drop(engine);
            // SAFETY: the task's owner gave this callback for it.
            unsafe { callback(task, outcome) };
            engine = self.hold();
        }
        self.has_work.store(!engine.is_idle(), Ordering::Relaxed);
        (engine.messages.is_listening() && self.handle_messages(engine)) | moved
    }

    /// Drives progress until `poll` has an answer. It gives up once nothing has moved for `patience`.
    pub fn wait<R>(&self, patience: Duration, mut poll: impl FnMut() -> Option<R>) -> Option<R> {
        let mut idle_since = None;
        loop {
            if let Some(answer) = poll() {
                return Some(answer);
            }
            if self.progress(self.spins) == Some(true) {
                idle_since = None;
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle >= patience {
                return None;
            }
            self.hook.iter().filter(|_| idle >= BEFORE_HOOK).for_each(|hook| hook());
            // While this thread polls, the network's own leaves the serving to it.
            if idle >= BEFORE_SLEEP
                && self.hold().transport().network.as_ref().is_some_and(Network::has_served)
            {
                idle_since = None;
                continue;
            }
            self.pause(idle);
        }
    }

    /// Waits for a queued task that has no callback. If the hook panics, the task is aborted.
    ///
    /// # Safety
    /// The task is valid.
    #[inline(never)]
    pub unsafe fn wait_for(&self, task: NonNull<Task>) -> Result<()> {
        struct AbortOnUnwind<'a>(&'a Shared, NonNull<Task>);
        impl Drop for AbortOnUnwind<'_> {
            fn drop(&mut self) {
                // SAFETY: the task outlives this call.
                unsafe { self.0.abort(self.1) };
            }
        }
        let guard = AbortOnUnwind(self, task);
        // SAFETY: the caller's promise.
        let outcome = self.wait(Duration::MAX, || unsafe { self.hold().collect(task) });
        std::mem::forget(guard);
        outcome.expect("this wait does not give up")
    }

    /// See [`Engine::abort`].
    ///
    /// # Safety
    /// The task is valid.
    pub unsafe fn abort(&self, task: NonNull<Task>) -> bool {
        let mut engine = self.hold();
        // SAFETY: the caller's promise.
        unsafe { engine.abort(task) }
    }

    /// Spins while the wait is short and the core is ours, then yields, and at last sleeps. A hook may be serving
    /// peers all the while, so a wait that has one stays awake.
    pub fn pause(&self, idle: Duration) {
        if idle >= BEFORE_SLEEP && self.hook.is_none() {
            thread::sleep(nap(idle));
        } else if self.spins == 0 || idle >= Duration::from_micros(50) {
            self.give_way();
        }
    }

    /// Lets others have the core, since nothing has moved.
    pub fn give_way(&self) {
        let since = self.giving_way_since.as_ref().filter(|_| self.has_work.load(Ordering::Relaxed));
        let has_waited_long = since.is_some_and(|since| {
            let mut since = since.lock().unwrap_or_else(PoisonError::into_inner);
            since.get_or_insert_with(Instant::now).elapsed() >= BEFORE_CROWDED_NAP
        });
        if has_waited_long { thread::sleep(CROWDED_NAP) } else { thread::yield_now() }
    }

    /// The progress thread's life. It leaves callbacks to the program's own threads.
    pub fn run_in_background(self: Arc<Self>, must_stop: Arc<AtomicBool>) {
        let (me, mut last_move) = (thread::current(), Instant::now());
        while !must_stop.load(Ordering::Acquire) {
            let mut engine = self.hold();
            let (moved, may_park) =
                (engine.may_run_in_background() && engine.progress(0), engine.will_wake(&me));
            drop(engine);
            match last_move.elapsed() {
                _ if may_park => thread::park(),
                _ if moved => {}
                // It shares a core with the program, so it never just spins, and an event cuts its sleep short.
                idle => {
                    if idle < BEFORE_SLEEP {
                        thread::yield_now()
                    } else {
                        thread::park_timeout(nap(idle))
                    }
                    continue;
                }
            }
            last_move = Instant::now();
        }
    }
}

/// How long to sleep between the polls of a wait in which nothing has moved for so long.
fn nap(idle: Duration) -> Duration {
    (idle / 200).min(Duration::from_millis(1))
}

impl Held<'_> {
    /// See [`Engine::enqueue`].
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    pub unsafe fn enqueue(
        &mut self,
        task: NonNull<Task>,
        callback: Option<Callback>,
        completion: Option<Event>,
    ) {
        // SAFETY: the caller's promise.
        unsafe { (**self).enqueue(task, callback, completion) };
        self.expect_work();
    }

    /// Makes progress look at the engine again.
    pub fn expect_work(&self) {
        self.shared.has_work.store(true, Ordering::Relaxed);
        self.shared.progress_thread.get().into_iter().for_each(Thread::unpark);
    }
}

impl Deref for Held<'_> {
    type Target = HostEngine;

    #[inline(always)]
    fn deref(&self) -> &HostEngine {
        // SAFETY: `is_held` makes this the only `Held`.
        unsafe { &*self.shared.engine.get() }
    }
}

impl DerefMut for Held<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut HostEngine {
        // SAFETY: as above.
        unsafe { &mut *self.shared.engine.get() }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.shared.is_held.set(false);
    }
}
