//! Lets the ranks find each other through MPI.

use std::ffi::c_int;
use std::time::Instant;

use unisono::settings::LogLevel;
use unisono::{Bootstrap, ContextRank, Error, ErrorKind, Result, Settings};

use crate::abi::Abi;
use crate::mpi::{self, ask};

const ACTION: &str = "exchange addresses";

pub struct World<'a> {
    abi: &'a Abi,
    settings: &'a Settings,
    rank: u32,
    size: u32,
}

impl<'a> World<'a> {
    /// # Safety
    /// MPI is initialised while this lives.
    pub unsafe fn new(abi: &'a Abi, settings: &'a Settings) -> Result<Self> {
        // SAFETY: the caller's promise.
        let [rank, size] = [mpi::Comm_rank, mpi::Comm_size].map(|query| unsafe {
            ask(ACTION, |answer| query(abi.comm_world, answer)).map(|number| number as u32)
        });
        Ok(Self { abi, settings, rank: rank?, size: size? })
    }
}

impl Bootstrap for World<'_> {
    fn rank(&self) -> ContextRank {
        ContextRank(self.rank)
    }

    fn size(&self) -> u32 {
        self.size
    }

    /// It does not block, so that it can say what it waits for, and matches no blocking collective of a rank that
    /// lacks this library.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let (&Abi { byte, comm_world, .. }, len) = (self.abi, mine.len() as c_int);
        let mut all = vec![0; mine.len() * self.size as usize];
        let (start, mut has_warned) = (Instant::now(), false);
        // SAFETY: both buffers outlive the request, or the process ends.
        unsafe {
            let post = |request| {
                mpi::Iallgather(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, comm_world, request)
            };
            let mut request = ask(ACTION, post)?;
            while ask(ACTION, |is_done| mpi::Test(&mut request, is_done, self.abi.no_status()))? == 0 {
                let (rank, waited) = (self.rank, start.elapsed());
                let complaint = format_args!(
                    "rank {rank} has waited {waited:.0?} in MPI_Init for the others; \
                     start every program of the job with `unisono exec`"
                );
                if self.settings.timeout.is_some_and(|timeout| waited >= timeout) {
                    crate::boundary::end_process(Error::new(ErrorKind::TimedOut, complaint));
                }
                if waited >= self.settings.stall_warning && !std::mem::replace(&mut has_warned, true) {
                    unisono::log(self.settings.log, LogLevel::Warn, complaint);
                }
                std::thread::yield_now();
            }
        }
        Ok(all)
    }
}
