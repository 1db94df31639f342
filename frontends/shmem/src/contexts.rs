//! Contexts. Each is a courier of its team, so it has that team's numbering and its own outstanding operations.

use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use unisono::raw::{Courier, Target};
use unisono::{Error, Multi, Result};

use crate::abi::{
    SHMEM_CTX_DEFAULT, SHMEM_CTX_INVALID, SHMEM_CTX_NOSTORE, SHMEM_CTX_PRIVATE, SHMEM_CTX_SERIALIZED,
    SHMEM_TEAM_INVALID, SHMEM_TEAM_WORLD,
};
use crate::boundary::{bad_argument, give, require};
use crate::handles::{Handle, Handles};
use crate::{state, teams};

struct Context {
    courier: Courier<Multi>,
    team: Handle,
}

/// All but the default one, which is the PE's.
static CONTEXTS: Handles<Context> = Handles::new("context");
/// Spares the destruction of a team a search among them.
static LIVE: AtomicUsize = AtomicUsize::new(0);

/// They are promises that would spare us no work.
const OPTIONS: c_long = SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE;

/// A context's courier, for the length of the routine that asks.
#[inline(always)]
pub fn courier(ctx: Handle) -> Result<&'static Courier<Multi>> {
    if ctx == SHMEM_CTX_DEFAULT { Ok(&state::pe()?.courier) } else { Ok(&context(ctx)?.courier) }
}

#[inline(always)]
fn context(ctx: Handle) -> Result<&'static Context> {
    // SAFETY: a program does not destroy a context that it is using.
    unsafe { CONTEXTS.get(ctx, "ctx") }
}

/// The bytes that `pe` has at a symmetric address, which is the argument `name`.
#[inline(always)]
pub fn locate<'a, T>(
    courier: &'a Courier<Multi>,
    name: &str,
    address: *const T,
    len: usize,
    pe: c_int,
) -> Result<Target<'a>> {
    // SAFETY: a program does not free memory that it is using.
    let target = unsafe { courier.locate(pe.cast_unsigned(), address.cast(), len) };
    target.map_err(|error| blame(courier, name, pe, error))
}

#[cold]
#[inline(never)]
fn blame(courier: &Courier<Multi>, name: &str, pe: c_int, error: Error) -> Error {
    rank_of(courier, "pe", pe).err().unwrap_or_else(|| bad_argument(name, error))
}

/// Checks the argument `name`, which is a PE of the context's team.
pub fn rank_of(courier: &Courier<Multi>, name: &str, pe: c_int) -> Result<u32> {
    let size = courier.team().size();
    u32::try_from(pe).ok().filter(|&rank| rank < size).ok_or_else(|| {
        bad_argument(name, format_args!("PE {pe} is outside the team, whose PEs are 0 to {}", size - 1))
    })
}

/// True if it has failed, which is no error.
pub unsafe fn create(team: Handle, options: c_long, ctx: *mut Handle) -> Result<bool> {
    state::pe()?;
    require(ctx, "ctx")?;
    let mut made = None;
    if team != SHMEM_TEAM_INVALID && options & !OPTIONS == 0 {
        made = CONTEXTS.insert(Context { courier: teams::for_point_to_point(team)?.courier(), team });
        LIVE.fetch_add(made.is_some().into(), Relaxed);
    }
    // SAFETY: the caller's promise.
    unsafe { give(ctx, "ctx", made.unwrap_or(SHMEM_CTX_INVALID)) }.map(|()| made.is_none())
}

pub fn destroy(ctx: Handle) -> Result<()> {
    match ctx {
        SHMEM_CTX_INVALID => Ok(()),
        SHMEM_CTX_DEFAULT => Err(bad_argument("ctx", "the default context cannot be destroyed")),
        _ => retire(CONTEXTS.remove(ctx, "ctx")?),
    }
}

/// The private ones go too, so that a later use of one is told.
pub fn destroy_all_of(team: Handle) -> Result<()> {
    match LIVE.load(Relaxed) {
        0 => Ok(()),
        _ => CONTEXTS.remove_all(|context| context.team == team).into_iter().try_for_each(retire),
    }
}

pub fn destroy_all() -> Result<()> {
    CONTEXTS.remove_all(|_| true).into_iter().try_for_each(retire)
}

fn retire(context: Context) -> Result<()> {
    LIVE.fetch_sub(1, Relaxed);
    context.courier.quiet()
}

/// True for the invalid context.
pub unsafe fn get_team(ctx: Handle, team: *mut Handle) -> Result<bool> {
    let answer = match ctx {
        SHMEM_CTX_INVALID => SHMEM_TEAM_INVALID,
        SHMEM_CTX_DEFAULT => state::pe().map(|_| SHMEM_TEAM_WORLD)?,
        _ => context(ctx)?.team,
    };
    // SAFETY: the caller's promise.
    unsafe { give(team, "team", answer) }.map(|()| answer == SHMEM_TEAM_INVALID)
}

#[inline(always)]
pub fn fence(ctx: Handle) -> Result<()> {
    if ctx == SHMEM_CTX_INVALID { Ok(()) } else { courier(ctx)?.fence() }
}

#[inline(always)]
pub fn quiet(ctx: Handle) -> Result<()> {
    if ctx == SHMEM_CTX_INVALID { Ok(()) } else { courier(ctx)?.quiet() }
}

pub unsafe fn pe_quiet(ctx: Handle, target_pes: *const c_int, npes: usize) -> Result<()> {
    if ctx == SHMEM_CTX_INVALID || npes == 0 {
        return Ok(());
    }
    let courier = courier(ctx)?;
    require(target_pes, "target_pes")?;
    // SAFETY: the caller's promise.
    let mut pes = (0..npes).map(|index| unsafe { target_pes.add(index).read() });
    pes.try_for_each(|pe| courier.quiet_to(rank_of(courier, "target_pes", pe)?))
}
