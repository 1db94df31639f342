//! Starts the ranks of a job on this node, and lets them find each other.
//!
//! Each rank gets one end of a socket pair, so nothing listens and nobody else can join. A thread of
//! the launcher answers their allgathers.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::io::{FdFlags, fcntl_setfd};
use unisono_core::settings::JOB_VARIABLE;
use unisono_core::{Bootstrap, ContextRank, Error, ErrorKind, Result, TeamRank};

/// Start-up exchanges addresses, never data.
const MOST_BYTES: u32 = 1 << 16;
/// In place of a missing rank's number: all are present.
const ALL_PRESENT: u32 = u32::MAX;
/// Where other launchers say how many ranks they started.
const FOREIGN_SIZES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "LOCAL_WORLD_SIZE"];

/// One rank's link to its launcher.
#[derive(Debug)]
pub struct LocalBootstrap {
    rank: u32,
    size: u32,
    /// A job of one rank needs none.
    launcher: Option<UnixStream>,
}

/// The links of a job whose ranks are threads of this process, in rank order.
pub fn in_process(ranks: u32) -> io::Result<Vec<LocalBootstrap>> {
    let (near, far): (Vec<_>, Vec<_>) = (0..ranks).map(|_| UnixStream::pair()).collect::<io::Result<_>>()?;
    std::thread::Builder::new().name("unisono-launch".to_owned()).spawn(move || serve(&near))?;
    Ok((0..)
        .zip(far)
        .map(|(rank, stream)| LocalBootstrap { rank, size: ranks, launcher: Some(stream) })
        .collect())
}

/// Starts `command(rank)` for each rank. The caller waits for them, and must outlive their start-up.
pub fn spawn(ranks: u32, mut command: impl FnMut(u32) -> Command) -> io::Result<Vec<Child>> {
    let mut start = |link: LocalBootstrap| {
        let stream = link.launcher.expect("in_process() links every rank");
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

/// Answers allgathers until a rank hangs up, and then tells the others which.
fn serve(ranks: &[UnixStream]) {
    let missing = loop {
        let mut reply = ALL_PRESENT.to_le_bytes().to_vec();
        if let Some(missing) = ranks.iter().position(|stream| read_record(stream, &mut reply).is_err()) {
            break missing as u32;
        }
        for mut stream in ranks {
            stream.write_all(&reply).ok();
        }
    };
    for mut stream in ranks {
        stream.write_all(&missing.to_le_bytes()).ok();
    }
}

fn read_record(stream: &UnixStream, into: &mut Vec<u8>) -> io::Result<()> {
    let len = read_number(stream)?.min(MOST_BYTES).into();
    match stream.take(len).read_to_end(into)? as u64 == len {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn read_number(mut stream: &UnixStream) -> io::Result<u32> {
    let mut bytes = [0; 4];
    stream.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}

impl LocalBootstrap {
    /// Whether [`spawn`], which is what `unisono run` calls, started this process.
    pub fn is_launched() -> bool {
        std::env::var_os(JOB_VARIABLE).is_some()
    }

    /// The link that [`spawn`] gave this process, or a job of one rank if no launcher started it.
    pub fn from_environment() -> Result<Self> {
        let Ok(job) = std::env::var(JOB_VARIABLE) else {
            return Self::refuse_other_launchers().map(|()| Self { rank: 0, size: 1, launcher: None });
        };
        let stale =
            || Error::invalid(format_args!("{JOB_VARIABLE}={job:?} does not lead to a launcher; unset it"));
        let numbers: Vec<u64> = job.split(',').map_while(|number| number.parse().ok()).collect();
        let [rank, size, descriptor, inode] = numbers[..] else { return Err(stale()) };
        // SAFETY: the descriptor is only looked at and duplicated, and its inode shows whether it is the one.
        let inherited = unsafe { BorrowedFd::borrow_raw(RawFd::try_from(descriptor).map_err(|_| stale())?) };
        if rank >= size || !rustix::fs::fstat(inherited).is_ok_and(|stat| stat.st_ino == inode) {
            return Err(stale());
        }
        // A program that this rank starts is not this rank.
        let stream = fcntl_setfd(inherited, FdFlags::CLOEXEC)
            .map_err(io::Error::from)
            .and_then(|()| inherited.try_clone_to_owned());
        let stream = stream.map_err(|cause| Error::system("reach the launcher", cause))?;
        Ok(Self { rank: rank as u32, size: size as u32, launcher: Some(stream.into()) })
    }

    /// Fails under mpirun, srun or torchrun, whose ranks would each take itself for a whole job.
    pub fn refuse_other_launchers() -> Result<()> {
        let is_several =
            |name: &&str| std::env::var(name).is_ok_and(|size| size.parse().is_ok_and(|size: u32| size > 1));
        FOREIGN_SIZES.into_iter().find(is_several).map_or(Ok(()), |name| {
            Err(Error::unsupported(format_args!(
                "{name} shows that another launcher started several ranks, and Unisono cannot join its job; \
                 start them with `unisono run`, or give the context a bootstrap of your own"
            )))
        })
    }
}

impl Bootstrap for LocalBootstrap {
    fn rank(&self) -> ContextRank {
        ContextRank(self.rank)
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let Some(mut stream) = self.launcher.as_ref() else { return Ok(mine.to_vec()) };
        if mine.len() > MOST_BYTES as usize {
            return Err(Error::invalid(format_args!(
                "the launcher exchanges at most {MOST_BYTES} bytes a rank"
            )));
        }
        let lost = |cause| Error::system("reach the launcher", cause);
        // If the launcher has hung up, its last words still say why.
        stream.write_all(&[&(mine.len() as u32).to_le_bytes(), mine].concat()).ok();
        let missing = read_number(stream).map_err(lost)?;
        if missing != ALL_PRESENT {
            let message = format!("rank {missing} ended before it had joined the job");
            return Err(Error::new(ErrorKind::PeerLost, message).blaming(TeamRank(missing)));
        }
        let mut all = vec![0; mine.len() * self.size as usize];
        stream.read_exact(&mut all).map(|()| all).map_err(lost)
    }
}
