use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use unisono_algorithms::Algorithm;
use unisono_core::{Call, Channel, ContextRank, Error, Kind, Offload, Result, TeamRank, Tender};

use super::context::Owner;
use super::{Collective, Members, Single, Stub, Threading};
use crate::engine::{Form, Name, TeamState, Usage};
use crate::profile::TeamShape;
use crate::selector::Explanation;
use crate::shared::Shared;

/// An ordered set of ranks that call collectives together. Clones are the same team.
///
/// Members call a team's untagged collectives in the same order. After an error of any kind but
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) and [`Unsupported`](crate::ErrorKind::Unsupported),
/// the team has failed and every later call on it says so. Other teams go on.
pub struct Team<M: Threading = Single> {
    inner: Arc<Inner<M>>,
    threading: PhantomData<M>,
}

struct Inner<M: Threading> {
    state: TeamState,
    stub: Stub<M>,
    /// The owner's, one pointer nearer.
    shared: Arc<Shared>,
    owner: Arc<Owner>,
    /// The teams that carry tagged messages, by sender and receiver.
    pairs: Mutex<BTreeMap<[u32; 2], Arc<Inner<M>>>>,
}

// SAFETY: the state's cells are touched only while the engine is held.
unsafe impl<M: Threading> Send for Inner<M> {}
// SAFETY: as above.
unsafe impl<M: Threading> Sync for Inner<M> {}

impl<M: Threading> Drop for Inner<M> {
    fn drop(&mut self) {
        self.shared.hold().close_team(&self.state);
    }
}

impl<M: Threading> Team<M> {
    pub(crate) fn new(owner: Arc<Owner>, state: TeamState) -> Self {
        Self {
            inner: Arc::new(Inner {
                stub: Stub::founded_by(Arc::clone(&owner), &state),
                state,
                shared: Arc::clone(&owner.shared),
                owner,
                pairs: Mutex::default(),
            }),
            threading: PhantomData,
        }
    }

    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.state().me.0
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.state().size
    }

    /// Which collectives it takes.
    #[inline]
    pub fn usage(&self) -> Usage {
        self.state().usage
    }

    /// The number that a member of this team has in another team of the context, if it is in both.
    /// [`Stub::translate`] on [`Team::as_ref`] also translates into a stub.
    pub fn translate(&self, rank: u32, into: &Self) -> Option<u32> {
        self.inner.stub.translate(rank, into)
    }

    /// Runs a collective, and returns when this rank's part of it is done.
    #[inline(always)]
    pub fn run(&self, collective: Collective<'_>) -> Result<()> {
        // SAFETY: the collective borrows its buffers until this returns.
        unsafe { self.run_call(collective.call_on(self.shared())?) }
    }

    /// [`Team::run`] for arguments that the compiler cannot vouch for.
    ///
    /// # Safety
    /// The buffers are as the call describes them, and nothing else uses them until this returns.
    #[inline(always)]
    pub unsafe fn run_call(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_formed(call, Form::of(call)) }
    }

    /// # Safety
    /// As for [`Team::run_call`].
    unsafe fn run_formed(&self, call: &Call<'_>, form: Option<Form>) -> Result<()> {
        let shared = self.shared();
        let mut engine = shared.hold();
        let mut place = MaybeUninit::uninit();
        // SAFETY: the task stays on this stack, and ends before this returns or unwinds.
        unsafe {
            let task = match engine.run(self.state(), call, form, &mut place, shared.spins) {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(task) => NonNull::from(task),
            };
            engine.enqueue(task, None, None);
            drop(engine);
            let outcome = shared.wait_for(task);
            task.drop_in_place();
            outcome
        }
    }

    /// Waits until all members have called this, and then drops this handle. So once it returns, no member has
    /// anything more to do on the team. Just dropping a team waits for nobody.
    pub fn close(self) -> Result<()> {
        self.run(Collective::barrier().on_any_route())
    }

    /// Lists the routes that a call could take, each with its modelled time or its reason for declining, and says
    /// which it takes and why. Nothing is sent, so one member may ask alone.
    ///
    /// These are the routes for host memory. An offload that the team has not tested is taken to work, and
    /// [`Team::run_symmetric`] may take the route `symmetric` instead.
    ///
    /// ```
    /// use unisono::{Basis, Collective, Context, Op};
    ///
    /// let world = Context::new()?.world();
    /// let mut sums = [1.0_f32; 1024];
    /// let call = Collective::allreduce_in_place(&mut sums, Op::Sum);
    /// for offer in world.explain(&call)?.offers.iter().filter(|offer| offer.cost.is_ok()) {
    ///     world.force_route(Some(&offer.route))?;
    ///     assert_eq!(world.explain(&call)?.basis, Basis::Forced);
    /// }
    /// # Ok::<(), unisono::Error>(())
    /// ```
    pub fn explain(&self, collective: &Collective<'_>) -> Result<Explanation> {
        self.shared().hold().explain(self.state(), collective.call_on(self.shared())?)
    }

    /// [`Team::explain`] without buffers, given the bytes in one rank's block. A reduction is taken to be a sum of
    /// 32-bit floats.
    pub fn explain_blocks(&self, kind: Kind, block_bytes: u64) -> Explanation {
        self.shared().hold().explain_blocks(self.state(), kind, block_bytes)
    }

    /// What a [profile](crate::profile) knows it by.
    pub fn shape(&self) -> TeamShape {
        self.shared().hold().shape(self.state())
    }

    /// Forces a route on this team's later calls, in place of `UNISONO_ROUTE`. With `None`, the profile or the model
    /// chooses. All members must do the same.
    pub fn force_route(&self, route: Option<&str>) -> Result<()> {
        self.shared().hold().force_route(self.state(), route)
    }

    /// Tests an offload between this team's nodes, as its first call that wanted it would, and returns what it
    /// can do. Every member calls it. If it cannot be used, all get an [`Unsupported`](crate::ErrorKind) error
    /// with the reason.
    pub fn test_offload(&self, offload: Offload) -> Result<Tender> {
        let trial = self.subteam(Members::Strided { start: 0, stride: 1, size: self.size() })?;
        let route = Algorithm::Leaders(&Algorithm::OFFLOADED[offload as usize]);
        trial.force_route(Some(&route.to_string()))?;
        let outcome = trial.barrier();
        let finding = self.shared().hold().finding(trial.state(), route);
        match (finding, outcome) {
            (Err(reason), _) => Err(Error::unsupported(reason)),
            (Ok(tender), outcome) => outcome.map(|()| tender),
        }
    }

    /// Whether no request on this team is in progress.
    pub fn is_idle(&self) -> bool {
        self.shared().hold().is_team_idle(self.state())
    }

    /// The team that carries tagged messages from one member to another. It is the same each time.
    pub(super) fn pair(&self, ends: [u32; 2]) -> Result<Self> {
        let mut pairs = self.inner.pairs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = pairs.get(&ends) {
            return Ok(Self { inner: Arc::clone(known), threading: PhantomData });
        }
        let (parent, [from, to]) = (self.state(), ends);
        let (name, members) =
            (format!("from rank {from} to rank {to} of {parent}"), parent.members.listed(&ends)?);
        let channel = parent.pair_channel(&members);
        let state = self.shared().hold().make_team(Name::Given(name), members, channel)?;
        let pair = Self::new(Arc::clone(&self.inner.owner), state.for_messages_of(parent));
        pairs.insert(ends, Arc::clone(&pair.inner));
        Ok(pair)
    }

    /// A team of the same members for the library's own calls, on a channel that they all know.
    pub(crate) fn twin(&self, name: &str, channel: Channel) -> Result<Self> {
        let state = self.shared().hold().make_team(name.into(), self.state().members.clone(), channel)?;
        Ok(Self::new(Arc::clone(&self.inner.owner), state))
    }

    /// A member's rank in the job.
    pub(crate) fn member(&self, rank: u32) -> Result<ContextRank> {
        match rank < self.size() {
            true => Ok(self.state().members.get(TeamRank(rank))),
            false => Err(Error::invalid(format_args!("rank {rank} is outside {}", self.state()))),
        }
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> &TeamState {
        &self.inner.state
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.inner.shared
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.inner.owner
    }
}

/// Its members, as a stub.
impl<M: Threading> AsRef<Stub<M>> for Team<M> {
    #[inline]
    fn as_ref(&self) -> &Stub<M> {
        &self.inner.stub
    }
}

impl<M: Threading> Clone for Team<M> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner), threading: PhantomData }
    }
}

impl<M: Threading> std::fmt::Debug for Team<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.rank(), self.state())
    }
}
