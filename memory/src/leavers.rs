//! What must be wound up when the process exits, unless it has been dropped by then.

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};

/// Things of one kind, each with the process that made it. A forked child leaves its parent's alone.
pub struct Leavers<T> {
    open: Mutex<Vec<(Weak<T>, u32)>>,
    at_exit: extern "C" fn(),
    hook: Once,
}

impl<T> Leavers<T> {
    /// Once one has been added, `at_exit` runs at exit, before that of any kind that was used earlier.
    pub const fn new(at_exit: extern "C" fn()) -> Self {
        Self { open: Mutex::new(Vec::new()), at_exit, hook: Once::new() }
    }

    /// Notes one.
    pub fn add(&self, leaver: &Arc<T>) {
        // SAFETY: the handler is a plain function that lives as long as this library.
        self.hook.call_once(|| _ = unsafe { libc::atexit(self.at_exit) });
        self.open().push((Arc::downgrade(leaver), std::process::id()));
    }

    /// Forgets that one, or all. Returns those of them that are this process's to wind up.
    pub fn take(&self, only: Option<&Arc<T>>) -> Vec<Arc<T>> {
        let mut open = self.open();
        let taken =
            open.extract_if(.., |(leaver, _)| only.is_none_or(|only| leaver.as_ptr() == Arc::as_ptr(only)));
        taken
            .filter(|(_, process)| *process == std::process::id())
            .filter_map(|(leaver, _)| leaver.upgrade())
            .collect()
    }

    fn open(&self) -> MutexGuard<'_, Vec<(Weak<T>, u32)>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
