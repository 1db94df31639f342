//! The route `symmetric`: the members meet, move the data straight between their buffers, and meet again.
//!
//! The first meeting says that a member's buffers are ready, and where in its symmetric memory they lie. Mappings and
//! keys are those of the heaps, so nothing is staged, lent or asked for. Both meetings carry the call's signature,
//! so a mismatch, a stall and a death are told as on any route.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull, slice_from_raw_parts};
use std::task::Poll;

use unisono_core::{Call, Data, Datatype, Kind, MemoryKind, Result, Scalar, Shape};

use super::Completion;
use super::cards::{Card, Extents};
use super::shares::Share;
use crate::engine::Occasion;
use crate::shared::HostEngine;
use crate::{Collective, Team, Threading};

/// A shorter block is quicker through the ring, where it travels with its signal.
const SHORTEST: usize = 16 << 10;
/// The same where a meeting crosses the network.
const SHORTEST_ACROSS_NODES: usize = 128 << 10;

impl<M: Threading> Team<M> {
    /// [`Team::run`] for buffers in a symmetric heap. All members make the call in this way. Long broadcasts,
    /// allgathers, alltoalls, allreduces and scans then take the route `symmetric`, unless a route is forced or some
    /// member's buffers do not suit it.
    #[inline(always)]
    pub fn run_symmetric(&self, collective: Collective<'_>) -> Result<()> {
        // SAFETY: the collective borrows its buffers until this returns.
        unsafe { self.run_symmetric_call(collective.call_on(self.shared())?, ptr::null_mut()) }
    }

    /// [`Team::run_symmetric`] for arguments that the compiler cannot vouch for. A broadcast's root also copies its
    /// buffer to the symmetric address `echo`, unless that is null.
    ///
    /// # Safety
    /// As for [`Team::run_call`]. No heap that a member's buffer lies in is closed meanwhile, and `echo` is the root's
    /// buffer or apart from it.
    #[inline(always)]
    pub unsafe fn run_symmetric_call(&self, call: &Call<'_>, echo: *mut u8) -> Result<()> {
        let is_short = |data: &Data<'_>| match data.shape {
            Shape::Count(count) => count.saturating_mul(data.datatype.size()) < SHORTEST,
            Shape::Blocks { .. } => false,
        };
        // SAFETY: the caller's promise.
        unsafe {
            if !(is_short(&call.source) && is_short(&call.destination)) && self.run_directly(call, echo)? {
                return Ok(());
            }
            self.run_call(call)?;
            if echo.is_null() || echo == call.destination.base {
                Ok(())
            } else {
                self.echo(&call.destination, echo)
            }
        }
    }

    #[inline(never)]
    unsafe fn echo(&self, sent: &Data<'_>, into: *mut u8) -> Result<()> {
        let len = sent.shape.extent() * sent.datatype.size();
        let kinds = [sent.memory, self.owner().atlas.memory_of(into, len)?];
        // SAFETY: the caller's promise.
        unsafe {
            if kinds == [MemoryKind::Host; 2] {
                sent.base.copy_to(into, len);
                return Ok(());
            }
            let courier = self.courier();
            courier.put(
                &courier.locate(self.rank(), into, len)?,
                slice_from_raw_parts(sent.base, len),
                Completion::Now,
            )
        }
    }

    /// False if no member has touched a buffer, and all go on to the selector's route.
    #[inline(never)]
    unsafe fn run_directly(&self, call: &Call<'_>, echo: *mut u8) -> Result<bool> {
        let mut engine = self.shared().hold();
        let occasion = engine.occasion(self.state(), call)?;
        let is_worthwhile =
            |occasion: &Occasion| self.gains(&engine, call.kind, occasion.geometry.block_bytes);
        let Some(occasion) = occasion.filter(is_worthwhile) else { return Ok(false) };
        drop(engine);

        let (atlas, geometry) = (&self.owner().atlas, &occasion.geometry);
        let extents = Extents::of(call, geometry, self.size());
        let mut card = Card::of(call, geometry, echo, &extents, (atlas, self.state()));
        let mut cards = vec![card; self.size() as usize];
        let words = |cards: *mut Card, count: usize| {
            Data::new(
                cards.cast(),
                Datatype::Scalar(Scalar::U64),
                count * size_of::<Card>() / size_of::<u64>(),
            )
        };
        let showing =
            Call::new(Kind::Allgather, words(&raw mut card, 1), words(cards.as_mut_ptr(), cards.len()));
        // SAFETY: the cards are ours, and every member leaves its buffers to the others until the second meeting.
        unsafe {
            self.meet(showing, &occasion, Ok(()))?;
            if !cards.iter().all(Card::suits) {
                return Ok(false);
            }
            let moved =
                Share::of(self, &occasion, &extents, &cards).and_then(|mut share| share.take(call.kind));
            self.meet(Call::without_buffers(Kind::Barrier), &occasion, moved).map(|()| true)
        }
    }

    /// Whether the route is quicker than the selector's. It rests on what all members know.
    fn gains(&self, engine: &HostEngine, kind: Kind, block_bytes: usize) -> bool {
        use Kind::*;
        let (nodes, size) = (self.state().routes.borrow().placement().nodes(), self.size());
        if nodes == 1 {
            let is_served =
                matches!(kind, Broadcast | Allgather | Allgatherv | Alltoall | Allreduce | Scan | Exscan);
            return is_served && size > 1 && block_bytes >= SHORTEST;
        }
        // A NIC cannot reduce, and elsewhere a tree or a hierarchy sends less. TCP has no keys, and needs no loans.
        let sends_least =
            kind == Alltoall || kind == Allgather && nodes == size || kind == Broadcast && size == 2;
        let network = engine.transport().network.as_ref();
        sends_least
            && block_bytes >= SHORTEST_ACROSS_NODES
            && network.is_some_and(|network| network.has_circuits_for(size))
    }

    /// Runs a meeting, or, after an error, fails the team in its place.
    ///
    /// # Safety
    /// As for [`Team::run_call`].
    unsafe fn meet(&self, meeting: Call<'_>, about: &Occasion, so_far: Result<()>) -> Result<()> {
        let meeting = Call { any_route: true, tag: about.tag, timeout: about.timeout, ..meeting };
        let (shared, mut place) = (self.shared(), MaybeUninit::uninit());
        let mut engine = shared.hold();
        // SAFETY: the caller's promise, and the task stays on this stack until it has ended.
        unsafe {
            let task = engine.prepare_meeting(self.state(), &meeting, about, &mut place)?;
            let outcome = match so_far.map(|()| engine.start_meeting(task, shared.spins)) {
                Err(error) => Err(engine.miss_meeting(task, error)),
                Ok(Poll::Ready(outcome)) => outcome,
                Ok(Poll::Pending) => {
                    let task = NonNull::from(task);
                    engine.enqueue(task, None, None);
                    drop(engine);
                    shared.wait_for(task)
                }
            };
            place.assume_init_drop();
            outcome
        }
    }
}
