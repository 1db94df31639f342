//! Owners of what SHARP hands out: a job with one group, and registered memory.

use std::ffi::{CString, c_int};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytemuck::Zeroable;
use unisono_core::{Error, Result};
use unisono_memory::{Pinned, Registration, RegistrationCache, Space, Vouched, page_size, vouch};

use super::line::{self, Line};
use super::shim::{Abilities, Handle, Member, Shim, Span};

/// This member's place in a SHARP job.
pub struct Place {
    /// The same on all members, and unlike that of any other job in the fabric.
    pub job: u64,
    pub rank: usize,
    pub size: usize,
    pub rank_in_node: usize,
    pub port: Option<CString>,
}

impl Place {
    fn member(&self, line: &Arc<Line>) -> Member {
        Member {
            job: self.job,
            rank: self.rank as c_int,
            size: self.size as c_int,
            rank_in_node: self.rank_in_node as c_int,
            port: self.port.as_ref().map_or(null(), |port| port.as_ptr()),
            line: Arc::as_ptr(line).cast(),
            barrier: line::barrier,
            broadcast: line::broadcast,
            gather: line::gather,
        }
    }
}

/// Only a party's members are there when it opens, so each party is a job of its own to SHARP.
pub struct Job {
    pub shim: &'static Shim,
    pub place: Place,
    /// SHARP keeps its address.
    pub line: Arc<Line>,
    context: Handle,
    comm: Handle,
}

// SAFETY: the context is made with SHARP's support for threads.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// All members call it. It blocks.
    pub fn start(place: Place, line: Arc<Line>) -> Result<Self> {
        let shim = Shim::get().map_err(Error::unsupported)?;
        let mut context = null_mut();
        // SAFETY: the port's name and the line outlive the context.
        let status = unsafe { (shim.init)(&place.member(&line), &mut context) };
        advise(shim.check("start a SHARP job", status), "check that `sharp_hello` runs on this node")?;
        Ok(Self { shim, place, line, context, comm: null_mut() })
    }

    /// All members call it, once. It blocks.
    pub fn join(&mut self) -> Result<()> {
        let mut comm = null_mut();
        // SAFETY: as in `start`.
        let status = unsafe { (self.shim.join)(self.context, &self.place.member(&self.line), &mut comm) };
        advise(self.shim.check("make a SHARP group", status), "use fewer teams, or ask for a larger quota")?;
        self.comm = comm;
        Ok(())
    }

    pub fn comm(&self) -> Handle {
        self.comm
    }

    pub fn abilities(&self) -> Result<Abilities> {
        let mut abilities = Abilities::zeroed();
        // SAFETY: the context is live.
        let status = unsafe { (self.shim.query)(self.context, &mut abilities) };
        self.shim.check("ask what SHARP can do", status).map(|()| abilities)
    }

    pub fn progress(&self) -> Result<()> {
        // SAFETY: the context is live.
        self.shim.check("go on with SHARP's collectives", unsafe { (self.shim.progress)(self.context) })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // SAFETY: each is released once, and regions and requests keep the job until they have gone.
        unsafe {
            if !self.comm.is_null() {
                (self.shim.leave)(self.comm);
            }
            (self.shim.finalize)(self.context);
        }
    }
}

fn advise<T>(outcome: Result<T>, remedy: &str) -> Result<T> {
    outcome.map_err(|error| Error::new(error.kind(), format_args!("{error}; {remedy}")))
}

struct Region {
    job: Arc<Job>,
    start: *mut u8,
    handle: Handle,
}

// SAFETY: see `Job`. The address is only handed on.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Registration for Region {
    fn address(&self) -> *const u8 {
        self.start
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it was registered with this context, and no request uses it.
        unsafe { (self.job.shim.unpin)(self.job.context, self.handle) };
    }
}

/// Memory of our own that SHARP reads and writes. The fields are dropped in this order.
pub struct Staging {
    region: Pinned<Region>,
    _vouched: Vouched,
    _memory: Vec<u8>,
}

impl Staging {
    pub fn new(job: &Arc<Job>, cache: &RegistrationCache, len: usize) -> Result<Self> {
        let len = len.next_multiple_of(page_size());
        let mut memory = vec![0u8; len + page_size()];
        let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(page_size());
        let range = address as u64..(address + len) as u64;
        // SAFETY: the memory outlives the guard.
        let vouched = unsafe { vouch(range.clone()) };
        let region = cache.pin(&Space::locking(job.context as u64), range, |range| {
            let (start, mut handle) = (range.start as *mut u8, null_mut());
            // SAFETY: the cache passes the range that was vouched for.
            let status = unsafe { (job.shim.pin)(job.context, start, len, &mut handle) };
            job.shim.check("register memory with SHARP", status)?;
            Ok(Region { job: job.clone(), start, handle })
        });
        let region = advise(region, "raise the locked-memory limit with `ulimit -l`")?;
        Ok(Self { region, _vouched: vouched, _memory: memory })
    }

    pub fn span(&self, part: Range<usize>) -> Span {
        let whole = self.region.range();
        assert!(part.end as u64 <= whole.end - whole.start);
        Span {
            start: self.region.start.wrapping_add(part.start),
            len: part.len(),
            region: self.region.handle,
        }
    }
}
