//! The thread that serves the station while the program does not.
//!
//! While the program polls, it only looks in once a tick and takes no lock. Otherwise it sleeps on the
//! endpoint, so an idle station costs nothing.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use unisono_core::{Alarm, Error, Result};

use super::hall::Hall;

const TICK: Duration = Duration::from_millis(2);

/// The hall, as the program and the thread share it.
pub struct Post {
    hall: Mutex<Hall>,
    /// The program has polled since the thread last looked.
    is_attended: AtomicBool,
    must_stop: AtomicBool,
    bell: OwnedFd,
    process: u32,
}

pub fn bell() -> Result<OwnedFd> {
    rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .map_err(|cause| Error::system("make a descriptor for the offloads' thread", cause))
}

impl Post {
    pub fn new(hall: Hall, bell: OwnedFd) -> Arc<Self> {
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
            self.ring();
        }
        result
    }

    pub fn stop_agent(&self) {
        self.must_stop.store(true, Relaxed);
        self.ring();
    }

    fn ring(&self) {
        rustix::io::write(&self.bell, &1_u64.to_ne_bytes()).ok();
    }

    pub fn run_agent(&self) {
        while !self.must_stop.load(Relaxed) {
            if self.is_attended.swap(false, Relaxed) {
                std::thread::park_timeout(TICK);
                continue;
            }
            self.sleep(&self.serve());
            let mut hall = self.lock();
            hall.agent_sleeps_until = None;
            hall.wire.disarm();
            rustix::io::read(&self.bell, &mut [0; 8]).ok();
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

    fn sleep(&self, alarm: &Alarm) {
        // SAFETY: the endpoint's descriptors are open as long as the hall, which this keeps.
        let borrow = |&descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) };
        let endpoint =
            alarm.descriptors.iter().map(|one| PollFd::from_borrowed_fd(borrow(one), PollFlags::IN));
        let mut all: Vec<_> = endpoint.chain([PollFd::new(&self.bell, PollFlags::IN)]).collect();
        let timeout = alarm.timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        rustix::event::poll(&mut all, timeout.as_ref()).ok();
    }
}
