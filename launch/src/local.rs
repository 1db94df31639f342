//! `unisono run`: starts the ranks of a job on this node.
//!
//! Each rank gets one end of a socket pair, so nothing listens and nobody else can join. A thread of
//! the launcher answers their allgathers.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::io::{FdFlags, fcntl_setfd};
use unisono_core::settings::JOB_VARIABLE;
use unisono_core::{Bootstrap, ContextRank, Error, Result};

use crate::environment::{inherited_socket, variable};
use crate::hub::{self, Spoke};
use crate::patience::Patience;

/// One rank's link to its launcher.
#[derive(Debug)]
pub struct LocalBootstrap {
    rank: u32,
    /// A job of one rank needs none.
    launcher: Option<Spoke>,
}

/// The links of a job whose ranks are threads of this process, in rank order.
pub fn in_process(ranks: u32) -> io::Result<Vec<LocalBootstrap>> {
    let (near, far): (Vec<_>, Vec<_>) = (0..ranks).map(|_| UnixStream::pair()).collect::<io::Result<_>>()?;
    hub::start(near)?;
    Ok((0..).zip(far).map(|(rank, stream)| LocalBootstrap::linked(rank, ranks, stream)).collect())
}

/// Starts `command(rank)` for each rank. The caller waits for them, and must outlive their start-up.
pub fn spawn(ranks: u32, mut command: impl FnMut(u32) -> Command) -> io::Result<Vec<Child>> {
    let mut start = |link: LocalBootstrap| {
        let stream = link.launcher.expect("in_process() links every rank").stream;
        let (descriptor, inode) = (stream.as_raw_fd(), rustix::fs::fstat(&stream)?.st_ino);
        let mut command = command(link.rank);
        command.env(JOB_VARIABLE, format!("{},{ranks},{descriptor},{inode}", link.rank));
        // SAFETY: the hook makes one system call, on a descriptor that it owns.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&stream, FdFlags::empty())?)) };
        command.spawn()
    };
    let mut children: Vec<Child> = Vec::new();
    for link in in_process(ranks)? {
        match start(link) {
            Ok(child) => children.push(child),
            Err(error) => {
                for mut child in children {
                    child.kill().and_then(|()| child.wait()).ok();
                }
                return Err(error);
            }
        }
    }
    Ok(children)
}

impl LocalBootstrap {
    pub(crate) fn alone() -> Self {
        Self { rank: 0, launcher: None }
    }

    fn linked(rank: u32, size: u32, stream: UnixStream) -> Self {
        // No rank can go missing unnoticed, since each holds its socket from the start.
        let patience = Patience::default();
        Self { rank, launcher: Some(Spoke { stream, size, host: "the launcher", patience }) }
    }

    /// Whether [`spawn`], which is what `unisono run` calls, started this process.
    pub fn is_launched() -> bool {
        variable(JOB_VARIABLE).is_some()
    }

    /// The link that [`spawn`] gave this process. [`join`](crate::join) knows other launchers too.
    pub fn from_environment() -> Result<Self> {
        let job = variable(JOB_VARIABLE).unwrap_or_default();
        let stale =
            || Error::invalid(format_args!("{JOB_VARIABLE}={job:?} does not lead to a launcher; unset it"));
        let numbers: Vec<u64> = job.split(',').map_while(|number| number.parse().ok()).collect();
        let [rank, size, descriptor, inode] = numbers[..] else { return Err(stale()) };
        let stream = inherited_socket(descriptor, Some(inode))
            .map_err(|cause| Error::system("reach the launcher", cause))?;
        Ok(Self::linked(rank as u32, size as u32, stream.filter(|_| rank < size).ok_or_else(stale)?))
    }
}

impl Bootstrap for LocalBootstrap {
    fn rank(&self) -> ContextRank {
        ContextRank(self.rank)
    }

    fn size(&self) -> u32 {
        self.launcher.as_ref().map_or(1, |launcher| launcher.size)
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        self.launcher.as_ref().map_or_else(|| Ok(mine.to_vec()), |launcher| launcher.exchange(mine))
    }
}
