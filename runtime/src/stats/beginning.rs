//! Has all ranks start to observe, if any has asked.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{self, PathBuf};

use bytemuck::{Pod, Zeroable};
use unisono_core::settings::Statistics;
use unisono_core::{Channel, ContextRank, Error, MAX_TEAM_SIZE, Result, Settings};

use super::clock::JobClock;
use super::trace::{Author, Trace, TraceFile};
use super::{Observer, Stats, ending};
use crate::{Context, Team, Threading};

const CHANNEL: Channel = Channel(0).derive(1);

/// What a rank's settings ask of the job.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wishes {
    summary: u8,
    trace: u8,
}

impl Wishes {
    pub fn of(settings: &Settings) -> Self {
        Self { summary: (settings.stats != Statistics::Off).into(), trace: settings.trace.is_some().into() }
    }

    pub fn wants_summary(self) -> bool {
        self.summary != 0
    }

    fn wants_trace(self) -> bool {
        self.trace != 0
    }
}

/// Every rank calls it as its context is made. It sends nothing unless some rank has a wish.
pub fn begin<M: Threading>(context: &Context<M>) -> Result<()> {
    let world = context.world();
    let engine = world.shared().hold();
    let wants_summary = engine.directory().wishes().any(Wishes::wants_summary);
    let tracer = engine.directory().wishes().position(Wishes::wants_trace);
    let (rank, ranks, host) =
        (world.rank(), world.size(), engine.directory().host(ContextRank(world.rank())));
    drop(engine);
    if !wants_summary && tracer.is_none() {
        return Ok(());
    }
    if ranks <= MAX_TEAM_SIZE {
        let team = world.twin("statistics", CHANNEL)?;
        let clock = JobClock::align(context, &team)?;
        let author = Author { rank, ranks, host, clock_error: clock.error() };
        let trace = tracer.map(|tracer| open_trace(&team, tracer as u32, context.settings().trace, author));
        let observer = Observer::new(rank, ranks, clock, trace.transpose()?);
        let mut engine = world.shared().hold();
        engine.rewind(&Stats::default());
        engine.observer = Some(Box::new(observer));
    }
    ending::expect(&world.owner().shared);
    Ok(())
}

/// The path is that of the first rank that has one. Rank 0 writes the file, so it finds out now whether it can.
fn open_trace<M: Threading>(
    team: &Team<M>,
    tracer: u32,
    own: Option<PathBuf>,
    author: Author,
) -> Result<Trace> {
    // The program may change its folder.
    let own = own.map(|path| path::absolute(&path).unwrap_or(path));
    let wanted = path_of(team, tracer, own)?;
    let file = team.agree((team.rank() == 0).then(|| TraceFile::claim(&wanted)).transpose())?;
    let path = path_of(team, 0, file.as_ref().map(|file| file.path.clone()))?;
    Ok(Trace::new(author, path, file))
}

fn path_of<M: Threading>(team: &Team<M>, rank: u32, own: Option<PathBuf>) -> Result<PathBuf> {
    let mut bytes =
        team.words_of(rank, own.unwrap_or_default().into_os_string().into_vec(), libc::PATH_MAX as _)?;
    let len = bytes.iter().position(|&byte| byte == 0);
    bytes.truncate(len.ok_or_else(|| Error::invalid("UNISONO_TRACE: the path is too long"))?);
    Ok(OsString::from_vec(bytes).into())
}
