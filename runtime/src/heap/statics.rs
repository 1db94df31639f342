//! Makes a program's static variables symmetric, once a front end has put them in a file.

use std::cmp::Reverse;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use unisono_core::Result;
use unisono_memory::{Access, Mapping};
use unisono_net::Reach;

use super::descriptors;
use crate::onesided::{Exposure, Parts};
use crate::{Context, Team, Threading};

impl<M: Threading> Context<M> {
    /// Makes memory symmetric for good, among the ranks that pass the same `program`. All ranks call it. Each piece is
    /// given with its offset in the file. A rank that has no file takes no part, and its error goes into the message
    /// for any use of its pieces.
    ///
    /// # Safety
    /// The pieces are shared mappings of whole pages of the file, and stay so. Ranks that pass the same `program` pass
    /// the same offsets and lengths.
    #[doc(hidden)]
    pub unsafe fn share_statics(
        &self,
        program: u64,
        mut pieces: Vec<(u64, *mut [u8])>,
        file: Result<OwnedFd>,
    ) -> Result<()> {
        let world = self.world();
        let ranges = pieces.iter().map(|(_, piece)| piece.addr()..piece.addr() + piece.len()).collect();
        self.atlas().note_statics(ranges, file.as_ref().err().cloned());
        let programs = world.gather_cards(program)?;
        let first = programs.iter().position(|&other| other == program).filter(|_| file.is_ok());
        let (Some(team), Ok(file)) = (world.split(first.map(|rank| rank as u32), 0)?, file) else {
            return Ok(());
        };
        pieces.sort_by_key(|(_, piece)| Reverse(piece.len()));
        for (offset, own) in pieces {
            // SAFETY: the caller's promise.
            let parts = unsafe { parts(&team, file.as_fd(), offset, own) }?;
            self.atlas().add_for_good(Exposure::open(&team, parts)?);
        }
        Ok(())
    }
}

/// # Safety
/// `own` stays mapped as it is.
unsafe fn parts<M: Threading>(
    team: &Team<M>,
    file: BorrowedFd<'_>,
    offset: u64,
    own: *mut [u8],
) -> Result<Parts> {
    let (start, len) = (own.addr() as u64, own.len() as u64);
    let mappings =
        descriptors::exchange(team, file, |file| Mapping::new(file, offset..offset + len, Access::Write))?;
    let near = mappings.iter().map(|(member, mapping)| (*member, mapping.base())).collect();
    // SAFETY: the caller's promise.
    let vouched = unsafe { unisono_memory::vouch(start..start + len) };
    Ok(Parts { own, reach: Reach::Nic, near, keep: Box::new((vouched, mappings)) })
}
