//! Making teams. None of these communicates, and each returns true if it has failed, which is no error.

use std::ffi::{c_int, c_long};

use unisono::settings::LogLevel;
use unisono::{Error, Members, Multi, Result, Stub};

use super::{Body, Config, Entry, TEAMS, members};
use crate::abi::{SHMEM_TEAM_INVALID, shmem_team_config_t};
use crate::boundary::require;
use crate::handles::Handle;
use crate::state;

/// The arguments about one new team: its configuration, their mask, and where its handle goes.
type Arguments = (*const shmem_team_config_t, c_long, *mut Handle);
/// What the specification calls them.
type Names = [&'static str; 3];

const ALONE: Names = ["config", "config_mask", "new_team"];
const X: Names = ["xaxis_config", "xaxis_mask", "xaxis_team"];
const Y: Names = ["yaxis_config", "yaxis_mask", "yaxis_team"];
const Z: Names = ["zaxis_config", "zaxis_mask", "zaxis_team"];

/// A PE that is not picked succeeds, and gets no team.
pub unsafe fn split_strided(parent: Handle, triplet: [c_int; 3], new: Arguments) -> Result<bool> {
    let pick = |parent: &Stub<Multi>| {
        parent.stub(strided(triplet)?).map(|child| child.rank().is_some().then_some([child]))
    };
    // SAFETY: the caller's promise.
    unsafe { make(parent, [(new, ALONE)], pick) }
}

/// A PE that is not picked fails, unless it asks for a stub.
pub unsafe fn create_strided(parent: Handle, triplet: [c_int; 3], new: Arguments) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe { make(parent, [(new, ALONE)], |parent| Ok(Some([parent.stub(strided(triplet)?)?]))) }
}

pub unsafe fn create_listed(parent: Handle, pes: *const c_int, size: c_int, new: Arguments) -> Result<bool> {
    if size > 0 {
        require(pes, "pes")?;
    }
    let pick = |parent: &Stub<Multi>| {
        // SAFETY: the caller's promise.
        let ranks = (0..natural(size, "size")? as usize).map(|index| unsafe { pes.add(index).read() });
        let ranks = ranks.map(|pe| natural(pe, "a PE")).collect::<Result<Vec<_>>>()?;
        Ok(Some([parent.stub(Members::Listed(&ranks))?]))
    };
    // SAFETY: the caller's promise.
    unsafe { make(parent, [(new, ALONE)], pick) }
}

pub unsafe fn split_2d(parent: Handle, xrange: c_int, [x, y]: [Arguments; 2]) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe { make(parent, [(x, X), (y, Y)], |parent| parent.split_2d(natural(xrange, "xrange")?)) }
}

pub unsafe fn split_3d(parent: Handle, ranges: [c_int; 3], [x, y, z]: [Arguments; 3]) -> Result<bool> {
    let [xrange, yrange, zrange] = ranges.map(|range| natural(range, "a range"));
    // SAFETY: the caller's promise.
    unsafe { make(parent, [(x, X), (y, Y), (z, Z)], |parent| parent.split_3d([xrange?, yrange?, zrange?])) }
}

#[inline(always)]
fn strided([start, stride, size]: [c_int; 3]) -> Result<Members<'static>> {
    Ok(Members::Strided {
        start: natural(start, "start")?,
        stride: stride.into(),
        size: natural(size, "size")?,
    })
}

#[inline(always)]
fn natural(number: c_int, name: &str) -> Result<u32> {
    u32::try_from(number).map_err(|_| Error::invalid(format_args!("{name} is {number}")))
}

/// Gives the program a handle for each stub that is picked, or only invalid ones.
///
/// # Safety
/// The pointers are null or valid.
#[inline(always)]
unsafe fn make<const COUNT: usize>(
    parent: Handle,
    new: [(Arguments, Names); COUNT],
    pick: impl FnOnce(&Stub<Multi>) -> Result<Option<[Stub<Multi>; COUNT]>>,
) -> Result<bool> {
    let parent = members(parent, "parent_team")?;
    let mut configs = [Config::default(); COUNT];
    for (read, ((config, mask, handle), [config_name, mask_name, name])) in configs.iter_mut().zip(new) {
        require(handle, name)?;
        // SAFETY: the caller's promise.
        unsafe {
            *read = Config::read(config, mask, [config_name, mask_name])?;
            handle.write(SHMEM_TEAM_INVALID);
        }
    }
    let stubs = match parent.ok_or_else(|| Error::invalid("the parent is SHMEM_TEAM_INVALID")).and_then(pick)
    {
        Ok(stubs) => stubs.into_iter().flatten(),
        Err(reason) => return fail(reason),
    };
    for ((stub, config), ((_, _, handle), _)) in stubs.zip(configs).zip(new) {
        let body = match config.usage().map(|usage| stub.team(usage)) {
            None => Body::Stub(stub),
            Some(Ok(team)) => Body::Real(team),
            // Only a lone team can leave this PE out, so no other handle has been given.
            Some(Err(reason)) => return fail(reason),
        };
        // SAFETY: the caller's promise.
        unsafe { handle.write(enter(Entry { body, config })?) };
    }
    Ok(false)
}

/// The other members could not be told of a failure here, so it ends the job.
#[inline(always)]
fn enter(entry: Entry) -> Result<Handle> {
    TEAMS.insert(entry).ok_or_else(|| Error::system("make a team", "all handles are in use; destroy some"))
}

#[cold]
fn fail(reason: Error) -> Result<bool> {
    let level = state::pe()?.context.settings().log;
    unisono::log(level, LogLevel::Info, format_args!("no team was made: {reason}"));
    Ok(true)
}
