//! Waits for other ranks without hanging in silence.

use std::io::Write;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use unisono_core::settings::LogLevel;
use unisono_core::{Error, ErrorKind, Result, Settings};

use crate::environment::variable;

/// How long one attempt may block before the clock is looked at.
pub const TICK: Duration = Duration::from_millis(100);

/// Whom a rank waits for, where the launcher does not say who is missing.
pub const OTHER_RANKS: &str = "the other ranks, of which one is slow, has ended, or makes fewer contexts";

/// When a wait warns, and when it fails. The default does neither.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    warning: Option<Duration>,
    deadline: Option<Duration>,
}

impl Patience {
    /// Bad settings are passed over, because the context reports them on all ranks once these have met.
    pub fn from_environment() -> Self {
        let names = ["UNISONO_TIMEOUT", "UNISONO_STALL_WARNING", "UNISONO_LOG"];
        let given = names.into_iter().filter_map(|name| Some((name.to_owned(), variable(name)?)));
        let settings = Settings::parse(given).map(|(settings, _)| settings).unwrap_or_default();
        let warning = (settings.log >= LogLevel::Warn).then_some(settings.stall_warning);
        Self { warning, deadline: settings.timeout }
    }

    /// Repeats `attempt` until it gives a value. When it gives none, it says whom it is waiting for.
    pub fn wait<T>(&self, mut attempt: impl FnMut() -> Result<Result<T, String>>) -> Result<T> {
        let (start, mut warning) = (Instant::now(), self.warning);
        loop {
            let missing = match attempt()? {
                Ok(value) => return Ok(value),
                Err(missing) => missing,
            };
            let waited = start.elapsed();
            if let Some(deadline) = self.deadline.filter(|&deadline| waited >= deadline) {
                let message = format!("start-up gave up after {deadline:?} (UNISONO_TIMEOUT) on {missing}");
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            if let Some(time) = warning.take_if(|time| waited >= *time) {
                let line = format!(
                    "unisono: {}: start-up has waited {time:?} for {missing}; UNISONO_TIMEOUT sets a limit\n",
                    LogLevel::Warn
                );
                std::io::stderr().write_all(line.as_bytes()).ok();
            }
        }
    }

    /// Waits until reading would not block.
    pub fn wait_for_answer(&self, socket: impl AsFd, missing: &str) -> Result<()> {
        self.wait(|| Ok(is_any_ready([&socket])?.then_some(()).ok_or_else(|| missing.to_owned())))
    }
}

/// Whether one of the sockets has something to read within a [`TICK`].
pub fn is_any_ready<'a, S: AsFd + 'a>(sockets: impl IntoIterator<Item = &'a S>) -> Result<bool> {
    let mut watched: Vec<_> = sockets.into_iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
    match poll(&mut watched, Timespec::try_from(TICK).ok().as_ref()) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::INTR) => Ok(false),
        Err(cause) => Err(Error::system("wait for the other ranks", cause)),
    }
}
