//! Ends a rank that waits too long for the others. A launcher's exchange has no deadline of its own.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};

use crate::output;

/// The other ranks wait this much longer than rank 0, so that the launcher ends them before they all complain.
const GRACE: Duration = Duration::from_secs(5);

/// Watches until it is dropped.
pub struct Watchdog {
    limit: Duration,
    steps: Sender<(String, Duration)>,
}

impl Watchdog {
    pub fn start(limit: Duration, first_step: &str) -> Result<Self> {
        let (steps, next) = mpsc::channel();
        let (mut step, mut patience) = (first_step.to_owned(), limit);
        let watch = move || {
            loop {
                (step, patience) = match next.recv_timeout(patience) {
                    Ok(next) => next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => break,
                };
            }
            output::note(format_args!(
                "gave up after {patience:?} of {step}; a rank has stopped or never started, or --timeout is too short"
            ));
            // SAFETY: it is always valid. Exit handlers are skipped, since the main thread is still at work.
            unsafe { libc::_exit(1) }
        };
        thread::Builder::new().spawn(watch).context("cannot start a thread")?;
        Ok(Self { limit, steps })
    }

    pub fn begin(&self, step: &str, is_first_rank: bool) {
        self.steps.send((step.to_owned(), if is_first_rank { self.limit } else { self.limit + GRACE })).ok();
    }
}
