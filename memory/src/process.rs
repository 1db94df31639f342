//! What all caches of a process share, as they do its locked-memory limit, and what a fork does to it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError, Weak};

use crate::entries::Entries;
use crate::registration::Kept;
use crate::vouch::Vouches;
use crate::watch::Watch;
use crate::{RegistrationCache, Space};

pub struct Process {
    pub shared: Weak<RegistrationCache>,
    pub vouches: Vouches,
    pub locking: Entries,
    pub following: Entries,
    pub watch: Watch,
}

impl Process {
    pub fn entries(&mut self, space: &Space) -> &mut Entries {
        if space.is_locking { &mut self.locking } else { &mut self.following }
    }

    pub fn take_stale(&mut self) -> Vec<Kept> {
        self.watch.apply(&mut self.locking)
    }
}

static PROCESS: Mutex<Process> = Mutex::new(Process {
    shared: Weak::new(),
    vouches: Vouches::new(),
    locking: Entries::new(),
    following: Entries::new(),
    watch: Watch::new(),
});
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Nothing is registered or deregistered under this lock.
pub fn lock() -> MutexGuard<'static, Process> {
    static HANDLE_FORKS: Once = Once::new();
    // SAFETY: the handlers take no arguments, and the C library removes them if this one is unloaded.
    HANDLE_FORKS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Differs between a process and its forked child.
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

thread_local! {
    /// Held across a fork, so that the child inherits no half-made change. Having no destructor, it also
    /// serves a thread that is ending.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Process>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut process) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    // This comes first, so that dropping the entries deregisters nothing.
    GENERATION.fetch_add(1, Relaxed);
    (process.locking, process.following) = (Entries::new(), Entries::new());
    process.vouches.clear_registrations();
    // SAFETY: the C library calls this in the new child.
    unsafe { process.watch.reset_in_child() };
}
