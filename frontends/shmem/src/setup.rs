//! Initialization and finalization.

use std::ffi::{c_int, c_void};
use std::process;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use unisono::{Context, Result};

use crate::abi::{SHMEM_THREAD_MULTIPLE, SHMEM_THREAD_SERIALIZED, SHMEM_THREAD_SINGLE};
use crate::boundary::{Name, bad_argument, give, require, serve};
use crate::state::{self, Pe};
use crate::{contexts, ending, environment, locks, memory, teams};

/// The initializations that have yet to be finalized.
static DEPTH: Mutex<usize> = Mutex::new(0);
/// The process that is the PE, once there is one. A child that it forks is not.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn depth() -> MutexGuard<'static, usize> {
    DEPTH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The highest level that costs nothing.
pub fn init() -> Result<()> {
    enter(SHMEM_THREAD_SERIALIZED).map(drop)
}

pub unsafe fn init_thread(requested: c_int, provided: *mut c_int) -> Result<()> {
    if !(SHMEM_THREAD_SINGLE..=SHMEM_THREAD_MULTIPLE).contains(&requested) {
        return Err(bad_argument("requested", format_args!("{requested} is not a SHMEM_THREAD_ level")));
    }
    require(provided, "provided")?;
    // SAFETY: the caller's promise.
    unsafe { give(provided, "provided", enter(requested)?.thread_level) }
}

pub fn start_pes(_npes: c_int) -> Result<()> {
    if state::pe().is_ok() { Ok(()) } else { init() }
}

/// The specification wants it to do nothing: it is there for a profiler to replace.
pub fn pcontrol(_level: c_int) -> Result<()> {
    Ok(())
}

pub fn finalize() -> Result<()> {
    // An exit handler of the program's may call this.
    if must_not_meet() || IS_EXITING.load(Relaxed) {
        return Ok(());
    }
    let (mut depth, pe) = (depth(), state::pe()?);
    meet(pe, *depth == 1)?;
    *depth -= 1;
    if *depth == 0 {
        tear_down()?;
        // It warns of a trace that cannot be written, which is no reason to fail the job.
        pe.context.finish().ok();
        // SAFETY: no routine may run beside the last finalization, or after it.
        drop(unsafe { state::withdraw() });
    }
    Ok(())
}

/// Implicit finalization. It frees nothing, since later exit handlers may still read symmetric memory. A PE that
/// fails does not wait, because the others may be waiting for it somewhere else.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    IS_EXITING.store(true, Relaxed);
    let Some(pe) = state::pe().ok().filter(|_| !must_not_meet()) else { return };
    if status != 0 {
        return unisono::raw::omit_farewells();
    }
    serve(Name::new(c"exit without shmem_finalize"), || meet(pe, true).and_then(|()| memory::flush_all()))
}

/// Whether the other PEs have been told to go, or this is only a child of one.
fn must_not_meet() -> bool {
    ending::has_called() || ![0, process::id()].contains(&PROCESS.load(Relaxed))
}

fn meet(pe: &Pe, is_last: bool) -> Result<()> {
    if is_last {
        contexts::destroy_all()?;
    }
    pe.courier.quiet()?;
    pe.world.barrier()
}

fn enter(thread_level: c_int) -> Result<&'static Pe> {
    let mut depth = depth();
    if *depth == 0 {
        memory::prepare();
        let pe = state::publish(connect(thread_level)?);
        set_up(pe)?;
        if PROCESS.swap(process::id(), Relaxed) == 0 {
            // SAFETY: the handler ignores its argument. It runs before those that close the network and leave the
            // launcher, which were registered earlier.
            unsafe { on_exit(finalize_at_exit, std::ptr::null_mut()) };
            (pe.world.rank() == 0).then(environment::introduce);
        }
    }
    *depth += 1;
    state::pe()
}

fn connect(thread_level: c_int) -> Result<Pe> {
    let mut builder = Context::builder();
    if let Some(settings) = environment::settings()? {
        builder = builder.settings(settings);
    }
    let context = match thread_level {
        SHMEM_THREAD_MULTIPLE => builder.build_multi()?,
        // SAFETY: at the other levels the program promises to make one call at a time.
        _ => unsafe { builder.build_serialized() }?,
    };
    let world = context.world();
    Ok(Pe { courier: world.courier(), world, context, thread_level })
}

fn set_up(pe: &Pe) -> Result<()> {
    teams::set_up(pe)?;
    memory::open(pe)?;
    ending::set_up(&pe.world)?;
    pe.world.barrier()
}

/// All PEs have completed their operations.
fn tear_down() -> Result<()> {
    locks::forget_all();
    memory::close()?;
    ending::tear_down()?;
    teams::tear_down();
    Ok(())
}
