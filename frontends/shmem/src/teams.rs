//! Teams.

use unisono::{Multi, Result, Team};

use crate::abi::SHMEM_TEAM_WORLD;
use crate::boundary::bad_argument;
use crate::handles::Handle;
use crate::state;

pub fn for_point_to_point(team: Handle) -> Result<&'static Team<Multi>> {
    match team {
        SHMEM_TEAM_WORLD => Ok(&state::pe()?.world),
        _ => Err(bad_argument("team", "it is not a team")),
    }
}
