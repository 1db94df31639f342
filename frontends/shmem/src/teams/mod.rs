//! Teams: their handles, the queries about them, and their end.

mod active_sets;
mod config;
mod splits;

use std::ffi::c_int;

use unisono::{Kind, Members, Multi, Result, Stub, Team};

use crate::abi::{SHMEM_TEAM_INVALID, SHMEM_TEAM_SHARED, SHMEM_TEAM_WORLD};
use crate::boundary::{About, bad_argument};
use crate::contexts;
use crate::handles::{Handle, Handles};
use crate::state::Pe;
pub use active_sets::active_set;
use config::Config;
pub use config::{get_config, usage};
pub use splits::{create_listed, create_strided, split_2d, split_3d, split_strided};

struct Entry {
    body: Body,
    config: Config,
}

enum Body {
    Real(Team<Multi>),
    Stub(Stub<Multi>),
}

static TEAMS: Handles<Entry> = Handles::new("team");

pub fn set_up(pe: &Pe) -> Result<()> {
    let nodes = pe.context.nodes();
    let mine = nodes[pe.world.rank() as usize];
    let neighbours = Vec::from_iter((0..pe.world.size()).filter(|&rank| nodes[rank as usize] == mine));
    let shared = pe.world.subteam(Members::Listed(&neighbours))?;
    for (handle, team) in [(SHMEM_TEAM_WORLD, pe.world.clone()), (SHMEM_TEAM_SHARED, shared)] {
        TEAMS.define(handle, Entry { body: Body::Real(team), config: Config::default() });
    }
    active_sets::set_up(&pe.world)
}

pub fn tear_down() {
    active_sets::tear_down();
    TEAMS.remove_all(|_| true);
}

#[inline(always)]
fn entry(team: Handle, name: &str) -> Result<&'static Entry> {
    // SAFETY: a program does not destroy a team that it is using.
    unsafe { TEAMS.get(team, name) }
}

/// The members of any kind of team, or `None` for the invalid one.
#[inline(always)]
pub fn members(team: Handle, name: &str) -> Result<Option<&'static Stub<Multi>>> {
    if team == SHMEM_TEAM_INVALID {
        return Ok(None);
    }
    Ok(Some(match &entry(team, name)?.body {
        Body::Real(team) => team.as_ref(),
        Body::Stub(stub) => stub,
    }))
}

/// A team that has contexts and heaps: any but a stub. It lasts for the routine that asks.
#[inline(always)]
pub fn for_point_to_point(team: Handle) -> Result<&'static Team<Multi>> {
    match &entry(team, "team")?.body {
        Body::Real(team) => Ok(team),
        Body::Stub(_) => {
            Err(bad_argument("team", "it is a stub, which cannot communicate; split a team from it"))
        }
    }
}

#[inline(always)]
pub fn for_barriers(team: Handle) -> Result<&'static Team<Multi>> {
    taking(team, Kind::Barrier)
}

/// A team that takes every collective.
#[inline(always)]
pub fn for_collectives(team: Handle) -> Result<&'static Team<Multi>> {
    taking(team, Kind::Allreduce)
}

#[inline(always)]
fn taking(team: Handle, kind: Kind) -> Result<&'static Team<Multi>> {
    let team = for_point_to_point(team)?;
    team.usage().admit(kind).about("team").map(|()| team)
}

fn or_minus_one(number: Option<u32>) -> c_int {
    number.map_or(-1, u32::cast_signed)
}

pub fn my_pe(team: Handle) -> Result<c_int> {
    Ok(or_minus_one(members(team, "team")?.and_then(Stub::rank)))
}

pub fn n_pes(team: Handle) -> Result<c_int> {
    Ok(or_minus_one(members(team, "team")?.map(Stub::size)))
}

pub fn translate_pe(src_team: Handle, src_pe: c_int, dest_team: Handle) -> Result<c_int> {
    let teams = members(src_team, "src_team")?.zip(members(dest_team, "dest_team")?);
    // A negative number becomes one that no team has.
    Ok(or_minus_one(teams.and_then(|(from, into)| from.translate(src_pe.cast_unsigned(), into))))
}

/// Once it returns, what any member began on the team's contexts is complete.
pub fn destroy(team: Handle) -> Result<()> {
    if team == SHMEM_TEAM_INVALID {
        return Ok(());
    }
    if team.is_predefined() {
        return entry(team, "team").and(Err(bad_argument("team", "a predefined team cannot be destroyed")));
    }
    match TEAMS.remove(team, "team")?.body {
        Body::Real(real) => contexts::destroy_all_of(team).and_then(|()| real.close()),
        Body::Stub(_) => Ok(()),
    }
}
