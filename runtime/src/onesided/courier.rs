//! Puts, gets and atomics. Within a node they are loads and stores, and leave nothing to keep track of.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use unisono_core::{ContextRank, Error, RankMap, Result, TeamRank};
use unisono_net::{Job, Update, store};

use super::far::Outstanding;
use super::{Atlas, Target};
use crate::{Team, Threading};

/// When an operation has done with the caller's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When it returns.
    Now,
    /// At the latest when its courier's next [quiet](Courier::quiet) returns.
    ByQuiet,
}

/// Carries one-sided operations to the members of a team, and knows which of its own are outstanding. It is
/// OpenSHMEM's context. Any threads of a [`Multi`](crate::Multi) context may use it at once.
///
/// A put, and an update that fetches nothing, may still be on their way when they have returned.
pub struct Courier<M: Threading> {
    pub(super) team: Team<M>,
    /// The team's and the context's, some pointers nearer.
    members: RankMap,
    pub(super) atlas: Arc<Atlas>,
    pub(super) outstanding: Outstanding,
}

impl<M: Threading> Team<M> {
    /// A courier that numbers ranks as this team does. It takes no communication.
    pub fn courier(&self) -> Courier<M> {
        let (members, atlas) = (self.state().members.clone(), Arc::clone(&self.owner().atlas));
        Courier { team: self.clone(), members, atlas, outstanding: Outstanding::default() }
    }
}

impl<M: Threading> Courier<M> {
    /// Its team.
    pub fn team(&self) -> &Team<M> {
        &self.team
    }

    /// A member's rank in the job, unless the team has no such rank.
    #[inline(always)]
    pub fn member(&self, rank: u32) -> Option<ContextRank> {
        (rank < self.members.size()).then(|| self.members.get(TeamRank(rank)))
    }

    /// The bytes that a member has at a symmetric address of ours.
    ///
    /// # Safety
    /// The memory is not freed while the target is used.
    #[inline(always)]
    pub unsafe fn locate(&self, rank: u32, address: *const u8, len: usize) -> Result<Target<'_>> {
        // SAFETY: the caller's promise, and the atlas gives only offsets that all members have.
        let target = unsafe {
            let place = self.member(rank).zip(self.atlas.find(address, len));
            place.and_then(|(peer, (exposure, offset))| exposure.target(peer, offset, len))
        };
        target.ok_or_else(|| self.refusal(rank, address, len))
    }

    /// Writes the target from `from`.
    ///
    /// # Safety
    /// `from` holds as many bytes, which stay unchanged until the completion.
    #[inline(always)]
    pub unsafe fn put(&self, target: &Target<'_>, from: *const [u8], completion: Completion) -> Result<()> {
        debug_assert_eq!(from.len(), target.len);
        // SAFETY: the caller's promise, and no reference to exposed memory exists.
        unsafe {
            match target.address() {
                _ if self.atlas.has_gpu_memory() && self.transfer_by_driver(*target, Job::Put(from))? => {}
                Some(into) => copy_near(from.cast(), into, target.len),
                None => self.dispatch(*target, Job::Put(from), completion)?,
            }
        }
        Ok(())
    }

    /// Reads the target into `into`.
    ///
    /// # Safety
    /// `into` has room for as many bytes, and is left alone until the completion.
    #[inline(always)]
    pub unsafe fn get(&self, target: &Target<'_>, into: *mut [u8], completion: Completion) -> Result<()> {
        debug_assert_eq!(into.len(), target.len);
        // SAFETY: as in `put`.
        unsafe {
            match target.address() {
                _ if self.atlas.has_gpu_memory() && self.transfer_by_driver(*target, Job::Get(into))? => {}
                Some(from) => copy_near(from, into.cast(), target.len),
                None => self.dispatch(*target, Job::Get(into), completion)?,
            }
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Updates a word of 4 or 8 bytes atomically, and writes its old value to `old` unless that is null.
    ///
    /// # Safety
    /// `old` is null, or has room for the word and is left alone until the completion.
    #[inline(always)]
    pub unsafe fn update(
        &self,
        word: &Target<'_>,
        update: Update,
        old: *mut u8,
        completion: Completion,
    ) -> Result<()> {
        // Every part starts on a page.
        if !matches!(word.len, 4 | 8) || !word.offset.is_multiple_of(word.len) {
            return Err(misaligned(word.len));
        }
        // SAFETY: the caller's promise, and the word was checked.
        unsafe {
            match word.address().filter(|_| !word.is_updated_by_device()) {
                Some(near) => update.apply(std::ptr::slice_from_raw_parts_mut(near, word.len), old),
                None => self.update_far(*word, update, old, completion)?,
            }
        }
        Ok(())
    }

    /// Has the puts and updates so far take effect before later ones on the same member. It may have to wait.
    #[inline(always)]
    pub fn fence(&self) -> Result<()> {
        fence(Ordering::Release);
        if self.outstanding.is_empty() { Ok(()) } else { self.order(None) }
    }

    /// [`Courier::fence`] for the target's member alone.
    #[inline(always)]
    pub fn fence_to(&self, target: &Target<'_>) -> Result<()> {
        fence(Ordering::Release);
        if self.outstanding.is_empty() { Ok(()) } else { self.order(Some(target.peer)) }
    }

    /// Waits until all its operations so far have taken effect.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        if self.outstanding.is_empty() { Ok(()) } else { self.complete(None) }
    }

    /// [`Courier::quiet`] for one member.
    pub fn quiet_to(&self, rank: u32) -> Result<()> {
        fence(Ordering::SeqCst);
        self.complete(Some(self.team.member(rank)?))
    }

    /// Waits until `is_ready`, which polls memory that others write. It fails if a rank of the job has died or left,
    /// since any may be the one that was to write it.
    #[inline(always)]
    pub fn wait_until(&self, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        if !is_ready() {
            self.team.shared().wait_for_memory(&mut is_ready)?;
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    /// One turn of [`Courier::wait_until`], for a caller that polls by itself and has found nothing.
    pub fn give_way(&self) -> Result<()> {
        self.team.shared().miss_in_memory()
    }

    #[cold]
    fn refusal(&self, rank: u32, address: *const u8, len: usize) -> Error {
        match (self.team.member(rank), self.atlas.memory_of(address, len)) {
            (Err(error), _) | (_, Err(error)) => error,
            _ if self.atlas.is_static(address) => Error::invalid(format_args!(
                "{address:p} is a static variable, and rank {rank} runs another executable or could not share its \
                 variables; use the symmetric heap"
            )),
            _ => Error::invalid(format_args!(
                "{address:p} lies in the heap of a team that rank {rank} is not in"
            )),
        }
    }
}

/// # Safety
/// Both ranges are valid. They may overlap.
#[inline(always)]
unsafe fn copy_near(from: *const u8, into: *mut u8, len: usize) {
    /// From about the size of a core's own cache, the C library may choose a slower way.
    const LONG: usize = 512 << 10;
    // SAFETY: the caller's promise.
    unsafe {
        match len >= LONG && from.addr().abs_diff(into.addr()) >= len {
            true => unisono_shm::to_peer(from, into, len),
            false => store(from, into, len),
        }
    }
}

#[cold]
fn misaligned(len: usize) -> Error {
    Error::invalid(format_args!(
        "an atomic needs a word of 4 or 8 bytes that is aligned to them, and these {len} are not"
    ))
}
