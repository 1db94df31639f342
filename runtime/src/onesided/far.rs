//! A courier's operations that cross the network, from their start until they are known to have taken effect.

use std::collections::BTreeMap;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use unisono_core::{ContextRank, Error, MemoryKind, Result};
use unisono_net::{Errand, Job, Network, RemoteWindow, Update};

use super::{Completion, Courier, Target};
use crate::Threading;
use crate::shared::HostEngine;

/// Each may hold registered memory, so a further one waits for the oldest.
const MOST_UNFINISHED: usize = 256;

/// Its lock is never held while waiting, and the engine is never taken under it.
#[derive(Default)]
pub(super) struct Outstanding {
    books: Mutex<Books>,
    /// Lets a fence or quiet skip the lock.
    has_entries: AtomicBool,
}

#[derive(Default)]
struct Books {
    serial: u64,
    /// Errands that have returned to their callers, and still use their memory.
    unfinished: BTreeMap<u64, Errand>,
    /// The number of the last write to each peer that no flush has followed.
    written: BTreeMap<ContextRank, u64>,
}

// SAFETY: an errand's pointers lead to memory that its caller has promised, and that belongs to no thread.
unsafe impl Send for Books {}

impl Outstanding {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.has_entries.load(Relaxed)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<R>(&self, change: impl FnOnce(&mut Books) -> R) -> R {
        let mut books = self.books();
        let result = change(&mut books);
        self.has_entries.store(!books.unfinished.is_empty() || !books.written.is_empty(), Relaxed);
        result
    }
}

/// Cancels the errands that it still holds, so that nothing touches their memory afterwards.
struct Running<'a, M: Threading>(&'a Courier<M>, Vec<Errand>);

impl<M: Threading> Drop for Running<'_, M> {
    fn drop(&mut self) {
        self.1.iter_mut().for_each(|errand| network(&self.0.team.shared().hold()).cancel(errand));
    }
}

impl<M: Threading> Courier<M> {
    /// # Safety
    /// The job's memory is valid until the completion.
    #[inline(never)]
    pub(super) unsafe fn dispatch(&self, target: Target<'_>, job: Job, completion: Completion) -> Result<()> {
        let mut running = Running(self, vec![Errand::new(target.peer, target.window(), target.offset, job)]);
        let errand = &mut running.1[0];
        // No thread of ours would send the rest of a write, for which its target may be waiting.
        let may_return = |errand: &Errand| completion == Completion::ByQuiet && errand.is_under_way();
        let mut has_ended = false;
        self.wait_on(target.peer, job, |network| {
            // SAFETY: the caller's promise. The errand ends, is kept or is cancelled here.
            has_ended = unsafe { network.advance(errand) }?;
            Ok(has_ended || may_return(errand))
        })?;
        let unfinished = running.1.pop().filter(|_| !has_ended);
        let excess = self.outstanding.change(|books| {
            books.serial += 1;
            books.written.extend(job.outlasts_its_errand().then_some((target.peer, books.serial)));
            books.unfinished.extend(unfinished.map(|errand| (books.serial, errand)));
            books.unfinished.keys().next().copied().filter(|_| books.unfinished.len() > MOST_UNFINISHED)
        });
        excess.map_or(Ok(()), |oldest| self.finish(oldest))
    }

    /// # Safety
    /// As for [`Courier::update`], which has checked the word.
    #[inline(never)]
    pub(super) unsafe fn update_far(
        &self,
        word: Target<'_>,
        update: Update,
        old: *mut u8,
        completion: Completion,
    ) -> Result<()> {
        let job = match update.on_device() {
            _ if word.memory() != MemoryKind::Host => {
                return Err(Error::unsupported(
                    "the word lies on a GPU, which takes no atomics or signals; keep it in host memory",
                ));
            }
            _ if !word.is_updated_by_device() => Job::Update(update, slice_from_raw_parts_mut(old, word.len)),
            Some(atomic) => Job::DeviceAtomic(atomic, old.cast()),
            // SAFETY: the caller's promise.
            None => return unsafe { self.update_by_swaps(word, update, old) },
        };
        // SAFETY: as above.
        unsafe { self.dispatch(word, job, completion) }
    }

    /// Makes an update that a NIC lacks from the one that it has.
    unsafe fn update_by_swaps(&self, word: Target<'_>, update: Update, old: *mut u8) -> Result<()> {
        let (mut guess, mut seen) = (0, 0_u64);
        loop {
            let attempt = Update::CompareSwap(guess, update.result_on(guess));
            // SAFETY: `seen` outlives the call.
            unsafe { self.update_far(word, attempt, (&raw mut seen).cast(), Completion::Now) }?;
            if std::mem::replace(&mut guess, seen) == seen {
                break;
            }
        }
        if !old.is_null() {
            // SAFETY: the caller's promise.
            unsafe { old.cast::<u64>().write_unaligned(seen) };
        }
        Ok(())
    }

    /// A fence, to one peer or to all.
    #[inline(never)]
    pub(super) fn order(&self, only: Option<ContextRank>) -> Result<()> {
        let keeps_order = network(&self.team.shared().hold()).keeps_order();
        if keeps_order { self.finish_all(only) } else { self.complete(only) }
    }

    /// A quiet, to one peer or to all.
    #[inline(never)]
    pub(super) fn complete(&self, only: Option<ContextRank>) -> Result<()> {
        // A write that is noted here is in no errand but those that are finished next.
        let mut written =
            Vec::from_iter(self.outstanding.books().written.iter().map(|(&peer, &last)| (peer, last)));
        written.retain(|&(peer, _)| only.is_none_or(|only| only == peer));
        self.finish_all(only)?;
        let flush = |&(peer, _): &_| Errand::new(peer, RemoteWindow::default(), 0, Job::Flush);
        let mut running = Running(self, written.iter().map(flush).collect());
        // All begin before any is waited for. An error comes again in the wait.
        for errand in running.1.iter_mut().rev().skip(1) {
            // SAFETY: a flush has no memory.
            unsafe { network(&self.team.shared().hold()).advance(errand) }.ok();
        }
        while let Some(errand) = running.1.last_mut() {
            // SAFETY: as above.
            self.wait_on(errand.peer(), Job::Flush, |network| unsafe { network.advance(errand) })?;
            running.1.pop();
        }
        // Another thread may have written since.
        self.outstanding.change(|books| {
            books.written.retain(|&peer, &mut last| written.binary_search(&(peer, last)).is_err())
        });
        Ok(())
    }

    fn finish_all(&self, only: Option<ContextRank>) -> Result<()> {
        let books = self.outstanding.books();
        let chosen =
            books.unfinished.iter().filter(|(_, errand)| only.is_none_or(|only| only == errand.peer()));
        let numbers: Vec<_> = chosen.map(|(&number, _)| number).collect();
        drop(books);
        numbers.into_iter().try_for_each(|number| self.finish(number))
    }

    /// Waits until that errand has ended, on this thread or another. If it has failed, it stays to say so again.
    fn finish(&self, number: u64) -> Result<()> {
        let about =
            self.outstanding.books().unfinished.get(&number).map(|errand| (errand.peer(), errand.job()));
        let Some((peer, job)) = about else { return Ok(()) };
        self.wait_on(peer, job, |network| {
            self.outstanding.change(|books| {
                let Some(errand) = books.unfinished.get_mut(&number) else { return Ok(true) };
                // SAFETY: its caller has promised its memory until a quiet has returned.
                Ok(unsafe { network.advance(errand) }? && books.unfinished.remove(&number).is_some())
            })
        })
    }

    fn wait_on(
        &self,
        peer: ContextRank,
        job: Job,
        mut step: impl FnMut(&Network) -> Result<bool>,
    ) -> Result<()> {
        let team = self.team.state();
        let place = || format!("{} on {team}", job.name());
        self.team.shared().wait_on(team, peer, place, |engine| step(network(engine)))
    }
}

impl<M: Threading> Drop for Courier<M> {
    fn drop(&mut self) {
        let unfinished = std::mem::take(&mut self.outstanding.books().unfinished);
        drop(Running(self, unfinished.into_values().collect()));
    }
}

fn network(engine: &HostEngine) -> &Network {
    engine.transport().network.as_ref().expect("a member is on another node")
}
