//! Keeps each library going while the program is in the other.
//!
//! Our waits give MPI turns. Open MPI and MPICH call us from theirs; under other libraries a thread steps in.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use unisono::{Context, Error, Multi};

use crate::abi::Code;
use crate::boundary::{end_process, guard};
use crate::job::{Job, lock};
use crate::{library, mpi};

const ACTION: &str = "have requests advance within MPI's calls";
/// A program may loop over collectives that never wait, until a send of its own has been delivered.
const CALLS_FOR_A_TURN: u32 = 128;
const NAP: Duration = Duration::from_micros(250);
/// Waking the thread costs more than a short collective, so it parks only after so many naps with nothing running.
const NAPS_BEFORE_PARKING: u32 = 400;

type OpalHook = unsafe extern "C" fn(extern "C" fn() -> c_int) -> Code;
type MpichHook = unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void, c_int) -> Code;

#[derive(Clone, Copy)]
enum Driver {
    /// `opal_progress_register` and `opal_progress_unregister`.
    OpenMpi(OpalHook, OpalHook),
    /// `MPIX_Async_start`.
    Mpich(MpichHook),
    Thread,
}

pub struct Progress {
    driver: Driver,
    /// Whether MPICH has our hook. `MPI_Finalize` waits for that to end, so it stays only while requests run.
    is_hooked: AtomicBool,
    /// MPICH runs no hook while it calls the program back in `MPI_Finalize`.
    is_ending: AtomicBool,
    /// Done when a request is first left running. Until then the driver costs nothing.
    started: Once,
    watcher: OnceLock<Thread>,
    thread: Mutex<Option<JoinHandle<()>>>,
    signs: Arc<Signs>,
    /// Threads may lose each other's counts.
    calls: AtomicU32,
}

/// What the thread goes by.
#[derive(Default)]
struct Signs {
    running: AtomicU32,
    /// The program has driven the requests itself since the thread last looked.
    was_attended: AtomicBool,
    is_parked: AtomicBool,
    must_stop: AtomicBool,
}

impl Progress {
    pub fn new(is_concurrent: bool) -> Self {
        let opal =
            library::symbol(c"opal_progress_register").zip(library::symbol(c"opal_progress_unregister"));
        // SAFETY: these are the functions' types in `opal_progress.h` and in MPICH's `mpi.h`.
        let driver = unsafe {
            use std::mem::transmute;
            // Some builds of MPICH hold their one lock round a hook, which thus could not apply a user's operation.
            match (opal, library::symbol(c"PMPIX_Async_start").filter(|_| !is_concurrent)) {
                (Some((add, remove)), _) => Driver::OpenMpi(
                    transmute::<*mut c_void, OpalHook>(add),
                    transmute::<*mut c_void, OpalHook>(remove),
                ),
                (None, Some(start)) => Driver::Mpich(transmute::<*mut c_void, MpichHook>(start)),
                (None, None) => Driver::Thread,
            }
        };
        let (is_hooked, is_ending, watcher, thread, signs, calls) = Default::default();
        Self { driver, is_hooked, is_ending, started: Once::new(), watcher, thread, signs, calls }
    }

    /// Whether requests advance only within calls of MPI.
    pub fn has_hook(&self) -> bool {
        !matches!(self.driver, Driver::Thread)
    }

    /// For each collective.
    #[inline(always)]
    pub fn count_call(&self) {
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_FOR_A_TURN) {
            give_mpi_a_turn();
        }
    }

    /// Before a request is started.
    pub fn begin(&self) {
        self.signs.running.fetch_add(1, SeqCst);
    }

    /// When it has ended, on any thread.
    pub fn end(&self) {
        self.signs.running.fetch_sub(1, Relaxed);
    }

    /// For each test or wait of the program's.
    pub fn attend(&self) {
        self.signs.was_attended.store(true, Relaxed);
    }

    /// Sees to it that a request which is left running will end, wherever the program goes.
    pub fn leave_running(&self, context: &Context<Multi>) {
        const MPIX_STREAM_NULL: c_int = 0x3c00_0000;
        let check = |code| mpi::check(code, ACTION).unwrap_or_else(|error| end_process(error));
        self.started.call_once(|| match self.driver {
            // SAFETY: the function stays loaded.
            Driver::OpenMpi(add, _) => check(unsafe { add(from_open_mpi) }),
            // MPICH may have a progress thread of its own.
            Driver::Mpich(_) | Driver::Thread => context.admit_threads(),
        });
        match self.driver {
            Driver::OpenMpi(..) => {}
            Driver::Mpich(start) if !self.is_ending.load(Relaxed) => {
                if !self.is_hooked.load(SeqCst) && !self.is_hooked.swap(true, SeqCst) {
                    // SAFETY: as above.
                    check(unsafe { start(from_mpich, null_mut(), MPIX_STREAM_NULL) });
                }
            }
            Driver::Mpich(_) | Driver::Thread => {
                let watcher = self.watcher.get_or_init(|| self.start_watcher(context));
                if self.signs.is_parked.load(SeqCst) {
                    watcher.unpark();
                }
            }
        }
    }

    pub fn expect_the_end(&self) {
        self.is_ending.store(true, Relaxed);
    }

    /// Whether MPICH's hook is to end. If so, the next request that is left running adds another.
    fn unhook(&self) -> bool {
        let is_idle = || self.signs.running.load(SeqCst) == 0;
        is_idle() && {
            self.is_hooked.store(false, SeqCst);
            // Another thread may have begun a request, and relied on this hook.
            is_idle() || self.is_hooked.swap(true, SeqCst)
        }
    }

    fn start_watcher(&self, context: &Context<Multi>) -> Thread {
        let (context, signs) = (context.clone(), Arc::clone(&self.signs));
        let spawned = thread::Builder::new().name("unisono-mpi".into()).spawn(move || signs.watch(&context));
        let handle = spawned.unwrap_or_else(|cause| end_process(Error::system(ACTION, cause)));
        lock(&self.thread).insert(handle).thread().clone()
    }

    pub fn stop(&self) {
        self.signs.must_stop.store(true, SeqCst);
        if let (Driver::OpenMpi(_, remove), true) = (self.driver, self.started.is_completed()) {
            // SAFETY: it was registered.
            unsafe { remove(from_open_mpi) };
        }
        if let Some(handle) = lock(&self.thread).take() {
            handle.thread().unpark();
            handle.join().ok();
        }
    }
}

impl Signs {
    /// The thread's life.
    fn watch(&self, context: &Context<Multi>) {
        let mut idle_naps = 0;
        while !self.must_stop.load(SeqCst) {
            thread::park_timeout(NAP);
            if self.running.load(Relaxed) > 0 {
                idle_naps = 0;
                while !self.was_attended.swap(false, Relaxed) && guard(|| context.poll_in_background()) {}
            } else if idle_naps < NAPS_BEFORE_PARKING {
                idle_naps += 1;
            } else {
                self.is_parked.store(true, SeqCst);
                if self.running.load(SeqCst) == 0 && !self.must_stop.load(SeqCst) {
                    thread::park();
                }
                self.is_parked.store(false, SeqCst);
                idle_naps = 0;
            }
        }
    }
}

/// Returns the number of events.
extern "C" fn from_open_mpi() -> c_int {
    Job::get().is_some_and(|job| guard(|| job.context.poll())).into()
}

/// Returns `MPIX_ASYNC_NOPROGRESS`, which is 0, or `MPIX_ASYNC_DONE`.
extern "C" fn from_mpich(_: *mut c_void) -> c_int {
    let Some(job) = Job::get() else { return 1 };
    guard(|| job.context.poll());
    job.progress.unhook().into()
}

#[inline(never)]
pub fn give_mpi_a_turn() {
    if let Some(job) = Job::get() {
        // SAFETY: this is a thread of the program's, within a call of MPI.
        unsafe { job.private.drive_mpi(&job.abi) };
    }
}
