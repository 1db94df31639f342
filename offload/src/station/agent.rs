//! The thread that serves the station while the program does not.
//!
//! While the program polls, it only looks in once a tick and takes no lock. Otherwise it sleeps on the
//! endpoint, so an idle station costs nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use unisono_core::{Alarm, Error, Result};
use unisono_memory::Bell;

use super::hall::Hall;

const TICK: Duration = Duration::from_millis(2);

/// The hall, as the program and the thread share it.
pub struct Post {
    hall: Mutex<Hall>,
    /// The program has polled since the thread last looked.
    is_attended: AtomicBool,
    must_stop: AtomicBool,
    bell: Bell,
    process: u32,
}

pub fn bell() -> Result<Bell> {
    Bell::new().map_err(|cause| Error::system("make a descriptor for the offloads' thread", cause))
}

impl Post {
    pub fn new(hall: Hall, bell: Bell) -> Arc<Self> {
        let [is_attended, must_stop] = Default::default();
        Arc::new(Self { hall: Mutex::new(hall), is_attended, must_stop, bell, process: std::process::id() })
    }

    /// False in a forked child, which has no thread and must leave the endpoint alone.
    pub fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    pub fn lock(&self) -> MutexGuard<'_, Hall> {
        self.hall.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn attend(&self) {
        self.is_attended.store(true, Relaxed);
    }

    /// Does something for the program, and wakes the thread if that has started an earlier timer.
    pub fn visit<R>(&self, work: impl FnOnce(&mut Hall, Instant) -> R) -> R {
        let mut hall = self.lock();
        let result = work(&mut hall, Instant::now());
        let due = hall.due;
        if hall
            .agent_sleeps_until
            .take_if(|until| due.is_some_and(|due| until.is_none_or(|end| due < end)))
            .is_some()
        {
            self.bell.ring();
        }
        result
    }

    pub fn stop_agent(&self) {
        self.must_stop.store(true, Relaxed);
        self.bell.ring();
    }

    pub fn run_agent(&self) {
        while !self.must_stop.load(Relaxed) {
            if self.is_attended.swap(false, Relaxed) {
                std::thread::park_timeout(TICK);
                continue;
            }
            // SAFETY: the endpoint's descriptors are open as long as the hall, which this keeps.
            unsafe { self.bell.sleep(&self.serve()) };
            let mut hall = self.lock();
            hall.agent_sleeps_until = None;
            hall.wire.disarm();
        }
    }

    fn serve(&self) -> Alarm {
        let (mut hall, mut alarm) = (self.lock(), Alarm::default());
        hall.wire.arm(&mut alarm);
        if hall.poll(Instant::now()) {
            alarm.within(Duration::ZERO);
        }
        hall.due.inspect(|due| alarm.within(due.saturating_duration_since(Instant::now())));
        hall.agent_sleeps_until = Some(hall.due);
        alarm
    }
}
