//! The teams behind active sets. The members make each at its first use, and it lasts until finalization.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unisono::{Members, Multi, Result, Stub, Team, Usage};

use crate::boundary::bad_argument;
use crate::state;

/// The first PE, the logarithm of the stride, and the size.
type Triplet = [c_int; 3];

struct ActiveSet {
    triplet: Triplet,
    team: Team<Multi>,
}

struct Known {
    /// A parent of their own keeps them out of the order in which the program makes its teams.
    parent: Stub<Multi>,
    sets: BTreeMap<Triplet, Arc<ActiveSet>>,
}

static KNOWN: Mutex<Option<Known>> = Mutex::new(None);
/// Null, or one that is known.
static LAST: AtomicPtr<ActiveSet> = AtomicPtr::new(ptr::null_mut());

fn known() -> MutexGuard<'static, Option<Known>> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn set_up(world: &Team<Multi>) -> Result<()> {
    let parent = world.as_ref().team(Usage::PointToPoint)?.as_ref().clone();
    *known() = Some(Known { parent, sets: BTreeMap::new() });
    Ok(())
}

pub fn tear_down() {
    LAST.store(ptr::null_mut(), Release);
    *known() = None;
}

/// The team of an active set that this PE is in, for the length of the routine that asks.
#[inline(always)]
pub fn active_set(start: c_int, log_stride: c_int, size: c_int) -> Result<&'static Team<Multi>> {
    let triplet = [start, log_stride, size];
    // SAFETY: a known set stays until finalization, beside which no routine runs.
    match unsafe { LAST.load(Acquire).as_ref() } {
        Some(last) if last.triplet == triplet => Ok(&last.team),
        _ => find(triplet),
    }
}

#[inline(never)]
fn find(triplet: Triplet) -> Result<&'static Team<Multi>> {
    state::pe()?;
    let mut known = known();
    let Known { parent, sets } = known.as_mut().expect("initialization has set them up");
    let set = match sets.entry(triplet) {
        Entry::Occupied(set) => set.into_mut(),
        Entry::Vacant(place) => place.insert(Arc::new(ActiveSet { triplet, team: make(parent, triplet)? })),
    };
    let set = Arc::as_ptr(set);
    LAST.store(set.cast_mut(), Release);
    // SAFETY: as in `active_set`.
    Ok(unsafe { &(*set).team })
}

fn make(world: &Stub<Multi>, [start, log_stride, size]: Triplet) -> Result<Team<Multi>> {
    let last = world.size() - 1;
    if start.cast_unsigned() > last {
        let complaint = format_args!("PE {start} is outside the job, whose PEs are 0 to {last}");
        return Err(bad_argument("PE_start", complaint));
    }
    if log_stride < 0 {
        return Err(bad_argument(
            "logPE_stride",
            format_args!("it is {log_stride}, and must not be negative"),
        ));
    }
    let set = || format!("the active set of {size} PEs from PE {start} with a stride of 2^{log_stride}");
    // Any longer stride leaves the job too.
    let stride = 1 << log_stride.min(32);
    let members = Members::Strided { start: start.cast_unsigned(), stride, size: size.cast_unsigned() };
    let stub = world.stub(members).map_err(|_| {
        bad_argument("PE_size", format_args!("{} is empty, or runs past the last PE, {last}", set()))
    })?;
    stub.team(Usage::Full).map_err(|_| {
        bad_argument("PE_start", format_args!("this PE is not in {}; only its members make the call", set()))
    })
}
