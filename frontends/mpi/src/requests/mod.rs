//! The requests of non-blocking and persistent collectives.
//!
//! The program knows each by a persistent request of MPI's that is never started. So the handle converts to Fortran's
//! like any other, and MPI passes over it in a list.

mod completion;

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use rustc_hash::FxHashMap;
use unisono::raw::{Call, Task};
use unisono::{Error, Result};

use crate::abi::{Class, Handle, SUCCESS};
use crate::boundary::{Detour, Served};
use crate::communicators::Communicator;
use crate::holdings::Holdings;
use crate::job::{Job, lock};
use crate::mpi;

/// One thread at a time uses a request, by MPI's rules. Only its end may come on another.
struct Request {
    /// Written once the request is in place.
    task: UnsafeCell<MaybeUninit<Task>>,
    call: Call<'static>,
    holdings: Holdings,
    comm: Arc<Communicator>,
    comm_handle: Handle,
    /// It has been started, and the program has not yet been told of its end.
    is_active: Cell<bool>,
    has_ended: AtomicBool,
    /// Written before `has_ended`.
    failure: Cell<Option<Error>>,
}

impl Request {
    fn task(&self) -> NonNull<Task> {
        NonNull::from(&self.task).cast()
    }

    fn is_persistent(&self) -> bool {
        self.call.tag.is_some()
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Acquire)
    }

    /// Whose handler gets its errors.
    fn comm(&self, job: &Job) -> Handle {
        if self.comm.is_freed.load(Ordering::Relaxed) { job.abi.comm_self } else { self.comm_handle }
    }

    /// It is not active.
    fn start(&self, job: &Job) {
        self.is_active.set(true);
        self.has_ended.store(false, Ordering::Relaxed);
        job.progress.begin();
        // SAFETY: the task is not running, and the request stays in place until it has ended.
        unsafe {
            match self.comm.team.start(self.task(), false, Self::end) {
                Poll::Ready(outcome) => Self::end(self.task(), outcome),
                Poll::Pending => job.progress.leave_running(&job.context),
            }
        }
    }

    /// # Safety
    /// The task is a request's.
    unsafe fn end(task: NonNull<Task>, outcome: Result<()>) {
        // SAFETY: the caller's promise. Nothing else reads the failure, or frees the request, before it has ended.
        let request = unsafe { task.byte_sub(offset_of!(Self, task)).cast::<Self>().as_ref() };
        if outcome.is_ok() {
            // SAFETY: the program has not been told of the end, so its buffers are still valid.
            unsafe { request.holdings.deliver() };
        }
        Job::get().inspect(|job| job.progress.end());
        request.failure.set(outcome.err());
        request.has_ended.store(true, Ordering::Release);
    }

    /// # Safety
    /// It came from [`Requests::make`], is not running, and is not used again.
    unsafe fn free(request: NonNull<Self>) {
        // SAFETY: the caller's promise.
        let mut request = unsafe { Box::from_raw(request.as_ptr()) };
        request.call.tag.inspect(|&tag| request.comm.team.retire_tag(tag));
        // SAFETY: `make` has written it.
        unsafe { request.task.get_mut().assume_init_drop() };
    }
}

#[derive(Default)]
pub struct Requests {
    table: Mutex<Table>,
    /// How many the program holds. While it holds none, its calls on requests go straight to MPI.
    held: AtomicUsize,
}

#[derive(Default)]
struct Table {
    by_handle: FxHashMap<Handle, NonNull<Request>>,
    spare_handles: Vec<Handle>,
}

impl Requests {
    /// A request that is not persistent is also started.
    ///
    /// # Safety
    /// The call's buffers are valid whenever it runs, and the holdings are its own.
    pub unsafe fn make(
        &self,
        job: &Job,
        (comm, comm_handle): (&Communicator, Handle),
        (call, holdings): (Call<'static>, Holdings),
        is_persistent: bool,
    ) -> Result<Handle> {
        let request = Box::new(Request {
            task: UnsafeCell::new(MaybeUninit::uninit()),
            call: Call {
                tag: is_persistent.then(|| comm.persistent_requests.load(Ordering::Relaxed)),
                ..call
            },
            holdings,
            comm: comm.share(),
            comm_handle,
            is_active: Cell::new(false),
            has_ended: AtomicBool::new(false),
            failure: Cell::new(None),
        });
        let pointer = NonNull::from(Box::leak(request));
        // SAFETY: the caller's promise. The request keeps its team, call and task together and in place.
        unsafe {
            let request = pointer.as_ref();
            let prepared = comm.team.prepare(&request.call, &mut *request.task.get());
            prepared.inspect_err(|_| drop(Box::from_raw(pointer.as_ptr())))?;
            let handle = self.enter(job, pointer).inspect_err(|_| Request::free(pointer))?;
            // A call that was refused has taken no tag, so it may be made again.
            if is_persistent {
                comm.persistent_requests.fetch_add(1, Ordering::Relaxed);
            } else {
                request.start(job);
            }
            Ok(handle)
        }
    }

    fn enter(&self, job: &Job, request: NonNull<Request>) -> Result<Handle> {
        let mut table = lock(&self.table);
        let handle = table.spare_handles.pop().map_or_else(|| job.private.placeholder(&job.abi), Ok)?;
        table.by_handle.insert(handle, request);
        self.held.store(table.by_handle.len(), Ordering::Relaxed);
        Ok(handle)
    }

    /// Those in the program's list that are ours, with their places. If there is none, the call is MPI's.
    ///
    /// # Safety
    /// The list is null or has so many handles, whose requests outlive the result.
    #[inline]
    unsafe fn among(
        &self,
        job: &Job,
        count: c_int,
        handles: *const c_void,
    ) -> Result<Vec<(usize, &Request)>, Detour> {
        if self.held.load(Ordering::Relaxed) == 0 || handles.is_null() {
            return Err(Detour::Pass);
        }
        let table = lock(&self.table);
        // SAFETY: the caller's promise.
        let find =
            |index| unsafe { Some((index, table.by_handle.get(&job.abi.read(handles, index))?.as_ref())) };
        let ours: Vec<_> = (0..count.max(0) as usize).filter_map(find).collect();
        if ours.is_empty() { Err(Detour::Pass) } else { Ok(ours) }
    }

    /// Frees one in the program's list, and leaves `MPI_REQUEST_NULL` there.
    ///
    /// # Safety
    /// It is ours, not running, and not used again.
    unsafe fn release(&self, job: &Job, handles: *mut c_void, index: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut handle, mut table) = (job.abi.read(handles, index), lock(&self.table));
            let request = table.by_handle.remove(&handle).expect("it is ours");
            // Fortran's bindings hang memory on the handle of a persistent one, which goes when MPI frees that.
            let is_spare = !request.as_ref().is_persistent();
            table.spare_handles.extend(is_spare.then_some(handle));
            self.held.store(table.by_handle.len(), Ordering::Relaxed);
            drop(table);
            Request::free(request);
            if !is_spare {
                mpi::Request_free(&mut handle);
            }
            job.abi.write(handles, index, job.abi.request_null);
        }
    }

    /// Frees all that the program has left.
    ///
    /// # Safety
    /// None is used again.
    pub unsafe fn clear(&self) {
        let Table { by_handle, mut spare_handles } = std::mem::take(&mut *lock(&self.table));
        // SAFETY: the caller's promise.
        unsafe {
            for (handle, request) in by_handle {
                request.as_ref().comm.team.abort(request.as_ref().task());
                Request::free(request);
                spare_handles.push(handle);
            }
            spare_handles.iter_mut().for_each(|handle| _ = mpi::Request_free(handle));
        }
    }
}

intercept! {
    ["Start"] (request: *mut c_void) |job| start(job, 1, request);
    ["Startall"] (count: c_int, requests: *mut c_void) |job| start(job, count, requests);
    ["Cancel"] (request: *mut c_void) |job| {
        Err(misuse(job, job.requests.among(job, 1, request)?[0].1, "MPI_Cancel: a collective cannot be cancelled"))
    };
    ["Request_free"] (handle: *mut c_void) |job| {
        let (_, request) = job.requests.among(job, 1, handle)?[0];
        if request.is_active.get() && !request.has_ended() {
            return Err(misuse(job, request, "MPI_Request_free: the collective has not ended; wait for it first"));
        }
        job.requests.release(job, handle, 0);
        Ok(SUCCESS)
    };
}

/// # Safety
/// MPI's rules.
unsafe fn start(job: &Job, count: c_int, handles: *mut c_void) -> Served {
    // SAFETY: the caller's promise.
    let mut ours = unsafe { job.requests.among(job, count, handles) }?.into_iter().peekable();
    for index in 0..count as usize {
        match ours.next_if(|&(place, _)| place == index) {
            Some((_, request)) if request.is_active.get() => {
                return Err(misuse(job, request, "MPI_Start: the request is active already"));
            }
            Some((_, request)) => request.start(job),
            // SAFETY: as above.
            None => match unsafe { mpi::Start(handles.byte_add(index * job.abi.handle_bytes)) } {
                SUCCESS => {}
                code => return Ok(code),
            },
        }
    }
    job.progress.count_call();
    Ok(SUCCESS)
}

#[cold]
fn misuse(job: &Job, request: &Request, message: &str) -> Detour {
    job.raise(request.comm(job), Class::Request, &Error::invalid(message))
}
