//! What a program asks of a new team.

use std::ffi::{c_int, c_long};

use unisono::{Result, Usage};

use super::entry;
use crate::abi::{
    SHMEM_TEAM_INVALID, SHMEM_TEAM_NUM_CONTEXTS, SHMEMX_TEAM_BARRIERS, SHMEMX_TEAM_POINT_TO_POINT,
    SHMEMX_TEAM_STUB, shmem_team_config_t,
};
use crate::boundary::{bad_argument, require};
use crate::handles::Handle;

#[derive(Clone, Copy, Default)]
pub struct Config {
    /// Only told back: a context needs nothing reserved, so a team has as many as the program makes.
    num_contexts: c_int,
    /// One of the `SHMEMX_TEAM_` bits, or none.
    usage: c_long,
}

impl Config {
    /// `names` are those of the two arguments.
    ///
    /// # Safety
    /// `config` is null or readable.
    #[inline]
    pub unsafe fn read(config: *const shmem_team_config_t, mask: c_long, names: [&str; 2]) -> Result<Self> {
        let (usage, [config_name, mask_name]) = (mask & !SHMEM_TEAM_NUM_CONTEXTS, names);
        if !matches!(usage, 0 | SHMEMX_TEAM_POINT_TO_POINT | SHMEMX_TEAM_BARRIERS | SHMEMX_TEAM_STUB) {
            let rule = "a mask has SHMEM_TEAM_NUM_CONTEXTS and at most one SHMEMX_TEAM_ usage";
            return Err(bad_argument(mask_name, format_args!("it is {mask:#x}, but {rule}")));
        }
        if mask == usage {
            return Ok(Self { num_contexts: 0, usage });
        }
        require(config, config_name)?;
        // SAFETY: the caller's promise.
        match unsafe { (*config).num_contexts } {
            count @ ..0 => Err(bad_argument(config_name, format_args!("its num_contexts is {count}"))),
            num_contexts => Ok(Self { num_contexts, usage }),
        }
    }

    /// `None` for a stub.
    pub fn usage(self) -> Option<Usage> {
        match self.usage {
            SHMEMX_TEAM_STUB => None,
            SHMEMX_TEAM_POINT_TO_POINT => Some(Usage::PointToPoint),
            SHMEMX_TEAM_BARRIERS => Some(Usage::Barriers),
            _ => Some(Usage::Full),
        }
    }
}

/// True for the invalid team. The mask may be the one that the team was made with.
pub unsafe fn get_config(team: Handle, mask: c_long, config: *mut shmem_team_config_t) -> Result<bool> {
    if team == SHMEM_TEAM_INVALID {
        return Ok(true);
    }
    let num_contexts = entry(team, "team")?.config.num_contexts;
    if mask & SHMEM_TEAM_NUM_CONTEXTS != 0 {
        require(config, "config")?;
        // SAFETY: the caller's promise.
        unsafe { (*config).num_contexts = num_contexts };
    }
    Ok(false)
}

pub fn usage(team: Handle) -> Result<c_long> {
    if team == SHMEM_TEAM_INVALID { Ok(-1) } else { Ok(entry(team, "team")?.config.usage) }
}
