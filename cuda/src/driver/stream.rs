//! Streams and events.

use std::ffi::c_void;
use std::ptr::null_mut;

use unisono_core::Result;

use super::sys::{self, CUevent, CUresult, CUstream, CUstream_flags};
use super::{Context, Status, ask, call, status};

/// A CUDA stream.
#[derive(Debug)]
pub struct Stream {
    pub(crate) context: Context,
    pub(crate) raw: CUstream,
    is_owned: bool,
}

// SAFETY: the driver lets any threads use a stream.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// One that waits for no other stream. An urgent one goes before the program's kernels.
    pub(crate) fn new(context: Context, is_urgent: bool) -> Result<Self> {
        let (_entered, flags) = (context.enter()?, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // The driver clamps a priority to its range, in which less is more.
        let priority = if is_urgent { i32::MIN } else { 0 };
        // SAFETY: a context is current.
        let raw = unsafe { ask!(cuStreamCreateWithPriority(_, flags, priority)) }?;
        Ok(Self { context, raw, is_owned: true })
    }

    /// The context's default stream, which follows all those that are not non-blocking.
    pub(crate) fn legacy(context: Context) -> Self {
        Self { context, raw: null_mut(), is_owned: false }
    }

    /// Borrows a `cudaStream_t` or `CUstream`. Null is the default stream of the current context.
    ///
    /// # Safety
    /// The stream outlives the result.
    pub unsafe fn from_raw(raw: *mut c_void) -> Result<Self> {
        super::version()?;
        // SAFETY: the caller's promise.
        let context = unsafe { Context::from_raw(ask!(cuStreamGetCtx(raw.cast(),; _))?) }?;
        Ok(Self { context, raw: raw.cast(), is_owned: false })
    }

    /// Its `CUstream`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.cast()
    }

    /// Waits for all that has been put on it.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }

    /// Whether all that has been put on it has ended. It fails once a kernel of the context has.
    pub fn is_idle(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is live.
        is_ready("cuStreamQuery", unsafe { status!(cuStreamQuery(self.raw)) })
    }

    /// Whether what is put on it goes into a graph.
    pub fn is_capturing(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is live.
        let status = unsafe { ask!(cuStreamIsCapturing(self.raw,; _)) }?;
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Copies between memory of any kinds.
    ///
    /// # Safety
    /// The ranges do not overlap, and stay valid until the stream has passed this.
    pub(crate) unsafe fn copy(&self, from: u64, into: u64, len: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyAsync(into, from, len, self.raw)) }
    }

    /// Sets bytes on a device to zero.
    ///
    /// # Safety
    /// They stay valid until the stream has passed this.
    pub(crate) unsafe fn zero(&self, start: u64, len: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemsetD8Async(start, 0, len, self.raw)) }
    }

    /// Copies rows that lie equally on both sides, and nothing between them.
    ///
    /// # Safety
    /// As for [`Stream::copy`]. One side is host memory: within a device, only some pitches are allowed.
    pub(crate) unsafe fn copy_rows(&self, from: u64, into: u64, rows: Rows) -> Result<()> {
        if rows.height == 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.copy(from, into, rows.width) };
        }
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: std::ptr::null(),
            srcDevice: from,
            srcArray: null_mut(),
            srcPitch: rows.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: null_mut(),
            dstDevice: into,
            dstArray: null_mut(),
            dstPitch: rows.pitch,
            WidthInBytes: rows.width,
            Height: rows.height,
        };
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpy2DAsync_v2(&copy, self.raw)) }
    }
}

/// `height` runs of `width` bytes, which begin `pitch` bytes apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub width: usize,
    pub pitch: usize,
    pub height: usize,
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: it is ours, and the driver lets its work end.
            self.context.release(|| unsafe { status!(cuStreamDestroy_v2(self.raw)) });
        }
    }
}

/// A place in a stream.
#[derive(Debug)]
pub struct Event {
    context: Context,
    raw: CUevent,
}

impl Event {
    /// One that has happened.
    pub fn new(context: Context) -> Result<Self> {
        let (_entered, flags) = (context.enter()?, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: a context is current.
        Ok(Self { context, raw: unsafe { ask!(cuEventCreate(_, flags)) }? })
    }

    /// Moves it to the present end of a stream of its context.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: both are live.
        unsafe { call!(cuEventRecord(self.raw, stream.raw)) }
    }

    /// Whether its stream has passed it.
    pub fn has_happened(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: it is live.
        is_ready("cuEventQuery", unsafe { status!(cuEventQuery(self.raw)) })
    }

    /// Waits for that.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: it is live.
        unsafe { call!(cuEventSynchronize(self.raw)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        self.context.release(|| unsafe { status!(cuEventDestroy_v2(self.raw)) });
    }
}

fn is_ready(function: &str, status: Status) -> Result<bool> {
    if status.is(CUresult::CUDA_ERROR_NOT_READY) { Ok(false) } else { status.of(function).map(|()| true) }
}
