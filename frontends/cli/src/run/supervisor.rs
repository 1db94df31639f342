//! Waits for the ranks, passes signals on to them, and ends the job when one fails.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::signal_name;

use crate::output;

/// How long the other ranks have to notice a failure and report it themselves.
const GRACE: Duration = Duration::from_secs(2);

enum Event {
    ChildEnded,
    /// A terminal's interrupt goes to the whole process group, so the ranks have it already.
    Interrupt {
        signal: Signal,
        from_terminal: bool,
    },
}

struct Rank {
    number: usize,
    process: Child,
}

pub struct Supervisor {
    events: Receiver<Event>,
}

impl Supervisor {
    /// Made before the ranks start, so that it misses no signal.
    pub fn new() -> io::Result<Self> {
        let mut signals = SignalsInfo::<WithRawSiginfo>::new([SIGCHLD, SIGINT, SIGTERM])?;
        let (sender, events) = mpsc::channel();
        let event = |info: libc::siginfo_t| match Signal::from_named_raw(info.si_signo) {
            Some(Signal::CHILD) | None => Event::ChildEnded,
            Some(signal) => Event::Interrupt { signal, from_terminal: info.si_code == libc::SI_KERNEL },
        };
        thread::Builder::new()
            .spawn(move || signals.forever().try_for_each(|info| sender.send(event(info))))?;
        Ok(Self { events })
    }

    /// Returns the status of the first failure, or success.
    pub fn wait_for(self, children: Vec<Child>) -> Result<ExitCode> {
        let mut running: Vec<Rank> =
            children.into_iter().enumerate().map(|(number, process)| Rank { number, process }).collect();
        let mut failure: Option<(ExitStatus, Instant)> = None;
        while !running.is_empty() {
            let patience = failure.map_or(Duration::MAX, |(_, since)| GRACE.saturating_sub(since.elapsed()));
            match self.events.recv_timeout(patience) {
                Ok(Event::ChildEnded) => {
                    if let (Some((rank, status)), None) = (reap(&mut running)?, failure) {
                        output::note(format_args!("{rank} {}", describe(status)));
                        failure = Some((status, Instant::now()));
                    }
                }
                Ok(Event::Interrupt { from_terminal: true, .. }) => {}
                Ok(Event::Interrupt { signal, .. }) => send(&running, signal),
                Err(_) => {
                    let count = output::counted(running.len() as u32, "rank");
                    output::note(format_args!("ending the {count} still running"));
                    send(&running, Signal::KILL);
                    running.drain(..).try_for_each(|mut rank| rank.process.wait().map(drop))?;
                }
            }
        }
        Ok(failure.map_or(ExitCode::SUCCESS, |(status, _)| exit_code(status)))
    }
}

/// Removes the ranks that have ended, and names one that failed. Of several, one that a signal killed
/// comes first, since the others probably failed for its sake.
fn reap(running: &mut Vec<Rank>) -> io::Result<Option<(String, ExitStatus)>> {
    let mut failed = Vec::new();
    for mut rank in std::mem::take(running) {
        match rank.process.try_wait()? {
            None => running.push(rank),
            Some(status) if status.success() => {}
            Some(status) => {
                failed.push((format!("rank {} (pid {})", rank.number, rank.process.id()), status))
            }
        }
    }
    Ok(failed.into_iter().min_by_key(|(_, status)| status.signal().is_none()))
}

/// These ranks have not been waited for, so their pids are still theirs.
fn send(ranks: &[Rank], signal: Signal) {
    for rank in ranks {
        kill_process(Pid::from_child(&rank.process), signal).ok();
    }
}

fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => {
            format!("was killed by signal {signal} ({})", signal_name(signal).unwrap_or("unnamed"))
        }
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(ExitCode::FAILURE, |code| (code as u8).into())
}
