//! Initialization and finalization.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use unisono::{Context, Result};

use crate::abi::{SHMEM_THREAD_MULTIPLE, SHMEM_THREAD_SERIALIZED, SHMEM_THREAD_SINGLE};
use crate::boundary::{bad_argument, give, require};
use crate::state::{self, Pe};

/// The initializations that have yet to be finalized.
static DEPTH: Mutex<usize> = Mutex::new(0);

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
    let mut depth = depth();
    let pe = state::pe()?;
    pe.world.barrier()?;
    *depth -= 1;
    if *depth == 0 {
        tear_down(pe)?;
        // SAFETY: no routine may run beside the last finalization, or after it.
        drop(unsafe { state::withdraw() });
    }
    Ok(())
}

fn enter(thread_level: c_int) -> Result<&'static Pe> {
    let mut depth = depth();
    if *depth == 0 {
        set_up(state::publish(connect(thread_level)?))?;
    }
    *depth += 1;
    state::pe()
}

fn connect(thread_level: c_int) -> Result<Pe> {
    let builder = Context::builder();
    let context = match thread_level {
        SHMEM_THREAD_MULTIPLE => builder.build_multi()?,
        // SAFETY: at the other levels the program promises to make one call at a time.
        _ => unsafe { builder.build_serialized() }?,
    };
    Ok(Pe { world: context.world(), context, thread_level })
}

fn set_up(pe: &Pe) -> Result<()> {
    pe.world.barrier()
}

/// All PEs have completed their operations.
fn tear_down(_pe: &Pe) -> Result<()> {
    Ok(())
}
