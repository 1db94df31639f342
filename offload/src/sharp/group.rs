//! SHARP's non-blocking collectives, on a few slots of registered memory.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{slice, thread};

use unisono_core::{Error, Op, Result, Scalar};
use unisono_memory::RegistrationCache;

use super::job::{Job, Staging};
use super::shim::{Handle, OPS, SCALARS, Span};

/// How many fragments may be under way.
pub const SLOTS: usize = 4;
const CHECK_BYTES: usize = 128;
const DATA_BYTES: usize = 480 << 10;
/// How long a group that is dropped waits for its requests.
pub const LINGER: Duration = Duration::from_secs(1);
/// Between the polls of a thread that has nothing else to do.
pub const NAP: Duration = Duration::from_micros(100);

/// The memory of one request.
#[derive(Clone, Copy)]
pub enum Area {
    Check(usize),
    Data(usize),
}

impl Area {
    fn index(self) -> usize {
        match self {
            Self::Check(slot) => slot,
            Self::Data(slot) => SLOTS + slot,
        }
    }
}

/// All members must post the same collectives in the same order.
pub struct Group {
    job: Arc<Job>,
    staging: ManuallyDrop<Staging>,
    /// By area. While there is one, the area is SHARP's.
    requests: [Option<Handle>; 2 * SLOTS],
}

// SAFETY: requests belong to the job's context, which any thread may use.
unsafe impl Send for Group {}

impl Group {
    /// The job has joined its group.
    pub fn new(job: Arc<Job>, cache: &RegistrationCache) -> Result<Self> {
        let staging = ManuallyDrop::new(Staging::new(&job, cache, SLOTS * (DATA_BYTES + CHECK_BYTES))?);
        Ok(Self { job, staging, requests: [None; 2 * SLOTS] })
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn is_busy(&self, area: Area) -> bool {
        self.requests[area.index()].is_some()
    }

    /// The start of an area that is not busy, aligned for any type.
    pub fn bytes(&mut self, area: Area, len: usize) -> &mut [u8] {
        // SAFETY: the span is initialised memory of ours, and no request uses it.
        unsafe { slice::from_raw_parts_mut(self.span(area, len).start, len) }
    }

    pub fn allreduce(&mut self, area: Area, len: usize, scalar: Scalar, op: Op) -> Result<()> {
        let places = SCALARS.iter().position(|&it| it == scalar).zip(OPS.iter().position(|&it| it == op));
        let (type_place, op_place) =
            places.ok_or_else(|| Error::unsupported(format_args!("SHARP has no {op} of {scalar}")))?;
        let (shim, span, count) = (self.job.shim, self.span(area, len), len / scalar.size());
        let mut request = null_mut();
        // SAFETY: the span is registered, and is left alone until the request is retired.
        let status =
            unsafe { (shim.allreduce)(self.job.comm(), &span, count, type_place, op_place, &mut request) };
        self.note(area, "start SHARP's allreduce", status, request)
    }

    pub fn broadcast(&mut self, area: Area, len: usize, root: usize) -> Result<()> {
        let (shim, span, mut request) = (self.job.shim, self.span(area, len), null_mut());
        // SAFETY: as in `allreduce`.
        let status = unsafe { (shim.broadcast)(self.job.comm(), &span, root as c_int, &mut request) };
        if status != shim.unsupported {
            return self.note(area, "start SHARP's broadcast", status, request);
        }
        // SHARP declines some lengths, on all members alike. Adding zeros to the root's words does as well.
        let kept = if root == self.job.place.rank { len } else { 0 };
        let padded = len.next_multiple_of(size_of::<u32>());
        self.bytes(area, padded)[kept..].fill(0);
        self.allreduce(area, padded, Scalar::U32, Op::Sum)
    }

    /// True if a request has completed.
    pub fn poll(&mut self) -> Result<bool> {
        self.job.progress()?;
        // SAFETY: each request is live, and is forgotten once it has been freed.
        let retire = |request: &mut Handle| unsafe { (self.job.shim.retire)(*request) };
        Ok(self.requests.iter_mut().filter_map(|request| request.take_if(retire)).count() > 0)
    }

    fn span(&self, area: Area, len: usize) -> Span {
        let (start, room) = match area {
            Area::Data(slot) => (slot * DATA_BYTES, DATA_BYTES),
            Area::Check(slot) => (SLOTS * DATA_BYTES + slot * CHECK_BYTES, CHECK_BYTES),
        };
        assert!(len <= room && !self.is_busy(area));
        self.staging.span(start..start + len)
    }

    fn note(&mut self, area: Area, action: &str, status: c_int, request: Handle) -> Result<()> {
        self.job.shim.check(action, status)?;
        self.requests[area.index()] = Some(request).filter(|request| !request.is_null());
        Ok(())
    }
}

/// It may block. SHARP cannot cancel a request, so one that never completes keeps the memory and the job.
impl Drop for Group {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.requests.iter().any(Option::is_some) {
            if self.poll().is_err() || start.elapsed() > LINGER {
                return;
            }
            thread::sleep(NAP);
        }
        // SAFETY: nothing uses it after this.
        unsafe { ManuallyDrop::drop(&mut self.staging) };
    }
}
