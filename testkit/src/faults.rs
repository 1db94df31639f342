//! Kills or stops one rank of a running job.

use std::time::Duration;
use std::{fs, iter, process, thread};

use unisono::{Context, ErrorKind, Op, TeamRank};

use crate::model::Memory;
use crate::{assert_fails, assert_works, rank, signals, team_of};

/// The rank that is lost.
pub const VICTIM: u32 = 2;

/// The same clock in every process.
fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn send_signal(process: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

/// All ranks call this, in a job that expects to lose the victim by SIGKILL. The others must name it, and
/// then work on without it. Returns how long this rank took to notice.
pub fn kill_amid_calls(context: &Context, buffers: [Memory; 2], before_death: fn()) -> Duration {
    let (world, [mut source, mut sums]) = (context.world(), buffers);
    let (source, sums) = ((*source).as_mut(), (*sums).as_mut());
    source.fill(1);
    let mut call = || {
        sums.fill(0);
        world.allreduce(&*source, &mut *sums, Op::Sum)?;
        assert!(sums.iter().all(|&sum| u32::from(sum) == world.size()));
        Ok(())
    };
    call().unwrap();
    signals::meet_progressing("running", context);
    if rank() == VICTIM {
        before_death();
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(30));
            signals::publish("death", now().as_micros());
            send_signal(process::id(), libc::SIGKILL);
        });
    }
    let outcome = iter::repeat_with(call).find(Result::is_err).unwrap();
    let delay = now() - Duration::from_micros(signals::wait("death").parse().unwrap());
    let error = assert_fails(outcome, ErrorKind::PeerLost, &["rank 2 ("]);
    // A NIC may miss the victim's memory before its kernel has closed the socket that proves its death.
    assert!(["has died", "it has ended"].iter().any(|words| error.to_string().contains(words)), "{error}");
    assert_eq!(error.rank(), Some(TeamRank(VICTIM)));

    let survivors: Vec<_> = (0..world.size()).filter(|&rank| rank != VICTIM).collect();
    assert_works(&team_of(context, &survivors));
    delay
}

/// Ends this rank by SIGKILL.
pub fn die() {
    signals::publish("corpse", process::id());
    send_signal(process::id(), libc::SIGKILL);
}

/// Returns when the process of a rank that has called [`die`] is gone.
pub fn wait_until_dead() {
    let folder = format!("/proc/{}", signals::wait("corpse"));
    signals::until(|| (!fs::exists(&folder).unwrap_or(false)).then_some(()));
}

/// Returns when another rank has resumed this one.
pub fn stop() {
    signals::publish("sleeper", process::id());
    // SAFETY: it takes no pointer. Unlike `kill`, it stops this thread before it returns.
    unsafe { libc::raise(libc::SIGSTOP) };
}

/// The process of a rank that has called [`stop`].
pub struct Sleeper(u32);

pub fn wait_until_stopped() -> Sleeper {
    let sleeper: u32 = signals::wait("sleeper").parse().unwrap();
    let status = || fs::read_to_string(format!("/proc/{sleeper}/status")).unwrap();
    signals::until(|| status().contains("(stopped)").then_some(()));
    Sleeper(sleeper)
}

impl Sleeper {
    pub fn resume(self) {
        send_signal(self.0, libc::SIGCONT);
    }
}
