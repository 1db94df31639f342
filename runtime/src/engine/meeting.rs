//! Short collectives that stand for a call whose data moves outside the executor. They carry its signature.

use std::mem::MaybeUninit;
use std::task::Poll;
use std::time::Duration;

use unisono_core::{Call, Compute, Envelope, Error, Kind, Result, Signature, Transport};

use super::starting::require_sound;
use super::{Engine, Task, TeamState};
use crate::arguments::Geometry;
use crate::executor::Fault;
use crate::selector::{SYMMETRIC, SYMMETRIC_NUMBER};

/// A checked call on the route `symmetric`.
pub struct Occasion {
    pub geometry: Geometry,
    /// Its results are written round the cache.
    pub streams: bool,
    pub tag: Option<u32>,
    pub timeout: Option<Duration>,
    envelope: Envelope,
}

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Checks a call. `None` if a route is forced on it.
    pub fn occasion(&mut self, team: &TeamState, call: &Call<'_>) -> Result<Option<Occasion>> {
        require_sound(team, call)?;
        let mut place = MaybeUninit::uninit();
        // SAFETY: the task is only looked at, and then dropped.
        let geometry = unsafe {
            self.prepare(team, call, &mut place)?;
            place.assume_init().plan.geometry
        };
        let signature = Signature::new(call.kind, geometry.root.0 as u16, geometry.reduction);
        let (signature, bytes) = (signature.on_route(SYMMETRIC_NUMBER), geometry.block_bytes as u64);
        let envelope = Envelope { key: Default::default(), signature, bytes };
        let routes = team.routes.borrow();
        let (is_free, streams) =
            (routes.forced_on(call, &self.settings).is_none(), routes.pace().streams(&geometry));
        Ok(is_free.then_some(Occasion { geometry, streams, tag: call.tag, timeout: call.timeout, envelope }))
    }

    /// [`Engine::prepare`] of a meeting.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn prepare_meeting<'a>(
        &mut self,
        team: &TeamState,
        meeting: &Call<'_>,
        Occasion { envelope, .. }: &Occasion,
        place: &'a mut MaybeUninit<Task>,
    ) -> Result<&'a mut Task> {
        require_sound(team, meeting)?;
        // SAFETY: the caller's promise.
        let task = unsafe { self.prepare(team, meeting, place) }?;
        let row = self.stats.row(envelope.signature.kind().expect("it was made from a call"), SYMMETRIC);
        (task.plan.envelope, task.plan.choice.row) = (*envelope, row as u32);
        Ok(task)
    }

    /// [`Engine::start`] of a meeting. Only a call's last, its barrier, counts in the statistics.
    ///
    /// # Safety
    /// As for that, and the engine has been held since it was prepared.
    pub unsafe fn start_meeting(&mut self, task: &mut Task, spins: u32) -> Poll<Result<()>> {
        // SAFETY: the caller's promise.
        let state = unsafe { self.start(task, spins) };
        if task.call().kind != Kind::Barrier {
            self.stats.recount(task.plan.choice.row as usize, None, task.plan.envelope.bytes);
        }
        state
    }

    /// Fails the team in place of a meeting that this rank cannot come to.
    pub fn miss_meeting(&mut self, task: &mut Task, error: Error) -> Error {
        task.plan.envelope.key = task.team().next_key(task.call().tag);
        self.fail(task, Fault::Local(error))
    }
}
