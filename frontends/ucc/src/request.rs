//! Collective requests: init, post, completion and finalize.

use std::cell::Cell;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::Poll;

use unisono::cuda::Stream;
use unisono::raw::{self, Call, Task};
use unisono::{Error, ErrorKind, Result};

use crate::abi::{self, CollArgs, CollCallback, Status};
use crate::boundary::{Caller, Handle, Host, borrow, require};
use crate::shelf::{Key, Label};
use crate::team::{RuntimeTeam, Team, narrow};
use crate::translate::{self, Bindings, Reader};

/// The engine holds a pointer to its task while it runs, so it is reached only through raw pointers.
#[repr(C)]
pub struct Request {
    /// `ucc_collective_test` is inline, and reads this at offset 0.
    status: AtomicI32,
    caller: Caller,
    /// The driver was asked where its buffers live.
    was_looked_up: bool,
    flags: u64,
    team: *const RuntimeTeam,
    callback: CollCallback,
    task: MaybeUninit<Task>,
    call: Call<'static>,
    bindings: Bindings,
    owner: *const Team,
    /// Present while it is part of a graph: see [`Team::captures`].
    capture: Option<Arc<()>>,
    pub label: Label,
}

impl Request {
    /// Whether a buffer has been freed, and its address has gone to memory of another kind.
    #[inline(always)]
    pub fn is_stale(&self) -> bool {
        self.was_looked_up && raw::has_moved(&self.call)
    }

    /// # Safety
    /// The request came from [`make`], is not running, and is not used again.
    pub unsafe fn free(request: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            task_of(request).drop_in_place();
            drop(Box::from_raw(request));
        }
    }
}

/// # Safety
/// The arguments are as ucc.h describes them.
#[inline(always)]
unsafe fn init(args: &CollArgs, team: &Team) -> Result<*mut Request> {
    // SAFETY: the caller's promise. A team has a shelf only if its host initialises all of the arguments.
    unsafe {
        let Some((shelf, key)) = team.shelf.as_ref().and_then(|shelf| Some((shelf, Key::of(args)?))) else {
            return make(args, team);
        };
        if let Some(request) = shelf.take(&key) {
            (*request).status = AtomicI32::new(abi::OPERATION_INITIALIZED);
            (*request).callback = callback(args);
            return Ok(request);
        }
        let request = make(args, team)?;
        // A generic type's state lasts for one request.
        if (*request).bindings.iter().all(Option::is_none) {
            shelf.list(key, request);
        }
        Ok(request)
    }
}

#[inline(always)]
fn callback(args: &CollArgs) -> CollCallback {
    match args.mask & abi::COLL_ARGS_FIELD_CB {
        0 => CollCallback { cb: None, data: std::ptr::null_mut() },
        _ => args.cb,
    }
}

/// # Safety
/// As for [`init`].
#[inline(never)]
unsafe fn make(args: &CollArgs, team: &Team) -> Result<*mut Request> {
    let decline = |collective: &str, error: Error| {
        if error.kind() == ErrorKind::Unsupported {
            team.context().runtime.note_declined(collective, &error.to_string());
        }
        error.within(collective)
    };
    let kind = translate::kind(args).map_err(|error| decline("unknown", error))?;
    let mut runtime = team.ready.get().ok_or_else(|| decline(kind.into(), team.excuse()))?;
    let (caller, flags) = (team.caller(), translate::flags(args));
    let mut root = if kind.is_rooted() { args.root } else { 0 };
    if args.mask & abi::COLL_ARGS_FIELD_ACTIVE_SET != 0 || caller.host == Host::OpenShmem {
        (runtime, root) = renumber(args, team, runtime, kind.is_rooted().then_some(root))
            .map_err(|error| decline(kind.into(), error))?;
    }
    let mut request = Box::write(
        Box::new_uninit(),
        Request {
            status: AtomicI32::new(abi::OPERATION_INITIALIZED),
            caller,
            was_looked_up: false,
            flags,
            team: runtime,
            callback: callback(args),
            task: MaybeUninit::uninit(),
            call: Call::without_buffers(kind),
            bindings: Bindings::default(),
            owner: team,
            capture: None,
            label: Label::default(),
        },
    );
    let (me, ranks, met_unknown_memory) = (runtime.rank(), runtime.size(), Cell::new(false));
    let reader = Reader { args, kind, flags, host: caller.host, me, ranks, root, met_unknown_memory };
    // SAFETY: the request keeps call and bindings in place beside the task, and ucc.h has the team and
    // the buffers outlive its runs.
    unsafe {
        reader.read(&mut request.call, &mut request.bindings).map_err(|error| decline(kind.into(), error))?;
        if team.has_gpu_driver && reader.met_unknown_memory.get() {
            raw::look_up_memory(&mut request.call);
            request.was_looked_up = true;
        }
        let request = Box::into_raw(request);
        match runtime.prepare(&(*request).call, &mut (*request).task) {
            Ok(()) => Ok(request),
            Err(error) => {
                drop(Box::from_raw(request));
                Err(error)
            }
        }
    }
}

/// The team that a call runs on, and its root there. An active set's root is a rank of the whole team,
/// and OSHMEM's is a rank of the whole job.
#[inline(never)]
fn renumber<'a>(
    args: &CollArgs,
    team: &'a Team,
    whole: &'a RuntimeTeam,
    root: Option<u64>,
) -> Result<(&'a RuntimeTeam, u64)> {
    let (runtime, outer) = match args.mask & abi::COLL_ARGS_FIELD_ACTIVE_SET {
        0 => (whole, &team.context().runtime.world()),
        _ => (team.active_set(whole, args.active_set)?, whole),
    };
    let Some(root) = root else { return Ok((runtime, 0)) };
    let inner = outer.translate(narrow(root), runtime);
    Ok((
        runtime,
        inner.ok_or_else(|| Error::invalid(format_args!("root {root} is not in the active set")))?.into(),
    ))
}

/// # Safety
/// The request is live, and so is its team.
#[inline(always)]
pub unsafe fn post(request: *mut Request) -> Result<Status> {
    // SAFETY: the caller's promise. Once the task is started, another thread or a callback may finalize
    // the request, so it is touched again only if it has no callback and its caller is waiting here.
    unsafe {
        let (status, flags, team) = (&(*request).status, (*request).flags, &*(*request).team);
        require_at_rest(request)?;
        let will_wait = flags & abi::COLL_ARGS_HINT_OPTIMIZE_LATENCY != 0 && (*request).callback.cb.is_none();
        status.store(abi::INPROGRESS, Ordering::Relaxed);
        match team.start(task_of(request), will_wait, on_end) {
            Poll::Ready(outcome) => complete(request, outcome),
            // The caller's own loop polls its network too, and would notice the end later.
            Poll::Pending if will_wait => team.linger(|| status.load(Ordering::Relaxed) != abi::INPROGRESS),
            Poll::Pending => {}
        }
    }
    Ok(abi::OK)
}

/// Posts a request in a stream's order. If the stream is being captured, nothing runs until the graph is
/// launched, so the request counts as complete unless a launch fails.
///
/// # Safety
/// As for [`post`].
pub unsafe fn post_on(request: *mut Request, stream: &Stream) -> Result<Status> {
    // SAFETY: the caller's promise. Once the task is started, the request is not touched again.
    unsafe {
        require_at_rest(request)?;
        let is_captured = stream.is_capturing()?;
        if is_captured {
            require_repeatable(&*request)?;
            (*request).capture = Some((*(*request).owner).captures.clone());
        }
        let status = &(*request).status;
        let before = status.swap(if is_captured { abi::OK } else { abi::INPROGRESS }, Ordering::Relaxed);
        (*(*request).team).start_on(task_of(request), stream, on_end).map(|_| abi::OK).inspect_err(|_| {
            (*request).capture = None;
            status.store(before, Ordering::Relaxed);
        })
    }
}

/// # Safety
/// The request is live.
#[inline(always)]
unsafe fn require_at_rest(request: *mut Request) -> Result<()> {
    // SAFETY: the caller's promise.
    let (status, flags, capture) = unsafe { (&(*request).status, (*request).flags, &(*request).capture) };
    match status.load(Ordering::Relaxed) {
        abi::OPERATION_INITIALIZED => Ok(()),
        abi::OK if capture.is_some() => Err(Error::invalid(
            "a request that is part of a CUDA graph is posted again; make another request for that",
        )),
        abi::OK if flags & abi::COLL_ARGS_FLAG_PERSISTENT != 0 => Ok(()),
        _ => {
            Err(Error::invalid("a request is posted again, but is not persistent, is running or has failed"))
        }
    }
}

fn require_repeatable(request: &Request) -> Result<()> {
    if request.flags & abi::COLL_ARGS_FLAG_PERSISTENT == 0 {
        return Err(Error::invalid(
            "a request on a stream that is being captured needs UCC_COLL_ARGS_FLAG_PERSISTENT",
        ));
    }
    // Its states are closed after each run, and a launch that succeeds is not reported.
    if request.bindings.iter().flatten().any(|binding| binding.is_packed()) {
        return Err(Error::unsupported("a datatype with pack callbacks cannot be captured in a CUDA graph"));
    }
    Ok(())
}

#[inline(always)]
unsafe fn task_of(request: *mut Request) -> NonNull<Task> {
    // SAFETY: the request is live, so its field is not null.
    unsafe { NonNull::new_unchecked(&raw mut (*request).task).cast() }
}

unsafe fn on_end(task: NonNull<Task>, outcome: Result<()>) {
    // SAFETY: this callback is given only for tasks that lie in a request.
    unsafe { complete(task.as_ptr().byte_sub(offset_of!(Request, task)).cast(), outcome) }
}

/// # Safety
/// The request is live, and its task has ended.
#[inline(always)]
unsafe fn complete(request: *mut Request, outcome: Result<()>) {
    // SAFETY: the caller's promise. The request may be gone as soon as its status is set.
    unsafe {
        (*request).bindings.iter().flatten().for_each(|binding| binding.finish());
        let status = outcome.map_or_else(|error| (*request).caller.report(&error), |()| abi::OK);
        let CollCallback { cb, data } = (*request).callback;
        (*request).status.store(status, Ordering::Release);
        if let Some(callback) = cb {
            callback(data, status);
        }
    }
}

/// Runs the body of an exported function that takes a request.
///
/// # Safety
/// The pointer is null or a live request.
#[inline(always)]
pub unsafe fn serve(request: *mut Request, body: impl FnOnce() -> Result<Status>) -> Status {
    match require(request, "request") {
        // SAFETY: the caller's promise.
        Ok(()) => unsafe { (*request).caller }.serve(body),
        Err(error) => Caller::UNKNOWN.report(&error),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_init(
    args: *const CollArgs,
    request: *mut *mut Request,
    team: *const Team,
) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe {
        Team::serve(team, |team| {
            require(request, "request")?;
            request.write(init(borrow(args, "coll_args")?, team)?);
            Ok(abi::OK)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_post(request: *mut Request) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe { serve(request, || post(request)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_init_and_post(
    args: *const CollArgs,
    request: *mut *mut Request,
    team: *const Team,
) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe {
        match ucc_collective_init(args, request, team) {
            abi::OK => ucc_collective_post(*request),
            status => status,
        }
    }
}

/// Takes a request's task out of the engine.
///
/// # Safety
/// The request is live, and so is its team.
#[cold]
unsafe fn withdraw(request: *mut Request) {
    // SAFETY: the caller's promise.
    unsafe {
        let while_queued = if (*request).capture.is_some() { abi::OK } else { abi::INPROGRESS };
        let is_queued = || (*request).status.load(Ordering::Acquire) == while_queued;
        if is_queued() && !(*(*request).team).abort(task_of(request)) {
            // Another thread is completing it.
            while is_queued() {
                std::thread::yield_now();
            }
        }
        (*request).capture = None;
    }
}

/// A request that is still running is aborted, which fails its team. One between launches of its graph is not.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_finalize(request: *mut Request) -> Status {
    // SAFETY: the rules of ucc.h. A team is not destroyed while one of its requests runs or is captured.
    unsafe {
        serve(request, || {
            let is_running = (*request).status.load(Ordering::Acquire) == abi::INPROGRESS;
            if is_running | (*request).capture.is_some() {
                withdraw(request);
            }
            if !(*request).label.shelve() {
                Request::free(request);
            }
            Ok(abi::OK)
        })
    }
}
