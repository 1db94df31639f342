//! The one connection of this process to another project's launcher, which lets a rank connect only once.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{process, ptr};

use unisono_core::{Bootstrap, ContextRank, Error, Result};

use crate::patience::Patience;

pub trait Connection: Send {
    /// As [`Bootstrap::allgather`]. Each call has a new `round`, from which keys can be made.
    fn allgather(&mut self, round: u64, mine: &[u8]) -> Result<Vec<u8>>;

    /// Tells the launcher that this rank ends as planned.
    fn finalize(&mut self) {}
}

pub struct Joined {
    pub rank: u32,
    pub size: u32,
    pub connection: Box<dyn Connection>,
}

struct Session {
    process: u32,
    rounds: u64,
    /// An error stays, because the ranks are out of step after it.
    joined: Result<Joined>,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<Session>> {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    fn joined(&mut self) -> Result<&mut Joined> {
        if self.process != process::id() {
            return Err(Error::unsupported("a process that a rank has forked cannot join the rank's job"));
        }
        self.joined.as_mut().map_err(|error| error.clone())
    }
}

/// A handle of the session.
pub struct Shared {
    rank: u32,
    size: u32,
}

/// Calls `connect` the first time.
pub fn share(connect: fn(Patience) -> Result<Joined>) -> Result<Shared> {
    let mut session = lock();
    let session = session.get_or_insert_with(|| {
        let joined = connect(Patience::from_environment());
        // SAFETY: the handler is a plain function that ignores its argument. Being registered after
        // `connect`, it runs before the handlers of any library that this has loaded.
        unsafe { on_exit(finalize, ptr::null_mut()) };
        Session { process: process::id(), rounds: 0, joined }
    });
    session.joined().map(|&mut Joined { rank, size, .. }| Shared { rank, size })
}

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn finalize(status: c_int, _: *mut c_void) {
    leave(status);
}

/// Takes leave of the launcher as `exit` does, for a process that will end by `_exit` with this status.
pub fn leave(status: c_int) {
    // A rank that fails does not finalize, which is what makes mpiexec end those that wait for it.
    if status == 0
        && let Ok(mut session) = SESSION.try_lock()
        && let Some(Ok(joined)) = session.as_mut().map(Session::joined)
    {
        joined.connection.finalize();
    }
}

impl Bootstrap for Shared {
    fn rank(&self) -> ContextRank {
        ContextRank(self.rank)
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut session = lock();
        let session = session.as_mut().expect("a handle comes from a session");
        let round = session.rounds;
        session.rounds += 1;
        let all = session.joined()?.connection.allgather(round, mine);
        all.inspect_err(|error| session.joined = Err(error.clone()))
    }
}

/// The error for a record of another length than ours.
pub fn out_of_step(rank: u32) -> Error {
    let message =
        format!("rank {rank} is at another step of start-up; make contexts in one order on all ranks");
    Error::new(unisono_core::ErrorKind::Mismatch, message)
}
