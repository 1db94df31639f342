//! Lets rank 0 finish its output when the job is interrupted, whatever its main thread is waiting for.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// No rank outlives the signal by more. The others wait for rank 0 to go first, because a launcher may kill all
/// once one has ended.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Interrupt(Arc<OnceLock<i32>>);

impl Interrupt {
    /// After its last words, the process dies of the signal as it would have.
    pub fn watch(last_words: Option<impl FnOnce() + Send + 'static>) -> io::Result<Self> {
        let (mut signals, received) = (Signals::new([SIGINT, SIGTERM])?, Arc::new(OnceLock::new()));
        let interrupt = Self(Arc::clone(&received));
        thread::Builder::new().spawn(move || {
            let Some(signal) = signals.forever().next() else { return };
            received.get_or_init(|| signal);
            let die = move || drop(emulate_default_handler(signal));
            if let Some(last_words) = last_words {
                // They may be stuck behind a pipe that nobody reads.
                thread::spawn(move || {
                    last_words();
                    die();
                });
            }
            thread::sleep(PATIENCE);
            die();
        })?;
        Ok(interrupt)
    }

    /// As a shell gives it, if a signal has come.
    pub fn status(&self) -> Option<ExitCode> {
        self.0.get().map(|&signal| ExitCode::from(128 + signal as u8))
    }
}
