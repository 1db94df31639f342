//! The reader, which takes events from the kernel, and the sweeper, which deregisters what they made stale.
//!
//! Both stay until the process ends, asleep. Stopping them would take closing the descriptor, and while a
//! child made without the C library's `fork` held a copy, every `munmap` of watched memory would hang.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Watcher;
use crate::spawn_quietly;

/// The sweeper lets this much time pass, so that it wakes once for a burst of events.
const SWEEP_DELAY: Duration = Duration::from_millis(10);
const NAP: Duration = Duration::from_micros(50);
/// How long to wait for a step of either thread, which only needs a turn on a core.
pub const PATIENCE: Duration = Duration::from_secs(5);

static IS_SWEEPING: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub fn start(watcher: &'static Watcher) -> io::Result<()> {
    static PREPARE: Once = Once::new();
    PREPARE.call_once(|| {
        // SAFETY: the handler takes no arguments, and its code stays loaded.
        unsafe { libc::atexit(on_exit) };
    });
    let sweeper = spawn_quietly("unisono-sweep", sweep)?.thread().clone();
    let has_started = Arc::new(AtomicBool::new(false));
    let announce = has_started.clone();
    spawn_quietly("unisono-unmaps", move || {
        announce.store(true, SeqCst);
        // A thread that unmaps waits for this loop, perhaps holding the allocator's lock or the cache's. So
        // it must not allocate, free or lock.
        while watcher.userfault.await_event() {
            watcher.journal.record(|| watcher.userfault.read_event());
            sweeper.unpark();
        }
    })?;
    // A thread allocates as it starts, so nothing may be watched until that is over.
    if wait(PATIENCE, || has_started.load(SeqCst)) { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
}

/// Whether the condition came to hold in time.
pub fn wait(patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let mut start = None;
    while !holds() {
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited >= patience => return false,
            // Yielding does not hand the core to a thread of lower priority.
            waited if waited >= NAP => thread::sleep(NAP),
            _ => thread::yield_now(),
        }
    }
    true
}

/// Waits until the sweeper has deregistered what it has taken.
pub fn await_sweeper() {
    wait(PATIENCE, || !IS_SWEEPING.load(SeqCst));
}

/// Neither thread lives on in a forked child.
pub fn forget() {
    IS_SWEEPING.store(false, SeqCst);
}

fn sweep() {
    while !IS_EXITING.load(SeqCst) {
        thread::park();
        thread::sleep(SWEEP_DELAY);
        IS_SWEEPING.store(true, SeqCst);
        if !IS_EXITING.load(SeqCst) {
            super::sweep();
        }
        IS_SWEEPING.store(false, SeqCst);
    }
}

/// Keeps the sweeper out of device libraries while their destructors run.
extern "C" fn on_exit() {
    IS_EXITING.store(true, SeqCst);
    await_sweeper();
}
