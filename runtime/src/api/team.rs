use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use unisono_algorithms::Algorithm;
use unisono_core::{Call, Channel, ContextRank, Error, Offload, RankMap, Result, TeamRank, Tender};

use super::context::Owner;
use super::{Collective, Single, Threading};
use crate::engine::{Form, TeamState};
use crate::shared::Shared;

/// An ordered set of ranks that call collectives together. Clones are the same team.
///
/// Members call a team's untagged collectives in the same order. After an error of any kind but
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) and [`Unsupported`](crate::ErrorKind::Unsupported),
/// the team has failed and every later call on it says so. Other teams go on.
pub struct Team<M: Threading = Single> {
    inner: Arc<Inner>,
    threading: PhantomData<M>,
}

struct Inner {
    state: TeamState,
    /// The owner's, one pointer nearer.
    shared: Arc<Shared>,
    owner: Arc<Owner>,
    /// The teams that carry tagged messages, by sender and receiver.
    pairs: Mutex<BTreeMap<[u32; 2], Arc<Inner>>>,
}

// SAFETY: the state's cells are touched only while the engine is held.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shared.hold().close_team(&self.state);
    }
}

/// Which ranks of a parent team make up a child, in the child's order.
#[derive(Clone, Copy, Debug)]
pub enum Members<'a> {
    /// `start`, `start + stride` and so on. A negative stride runs backwards.
    Strided {
        /// The child's rank 0.
        start: u32,
        /// The distance from one member to the next.
        stride: i64,
        /// How many there are.
        size: u32,
    },
    /// These.
    Listed(&'a [u32]),
}

impl<M: Threading> Team<M> {
    pub(crate) fn new(owner: Arc<Owner>, state: TeamState) -> Self {
        Self {
            inner: Arc::new(Inner {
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

    /// The number that a member of this team has in another team of the context, if it is in both.
    pub fn translate(&self, rank: u32, into: &Self) -> Option<u32> {
        let member = (rank < self.size()).then(|| self.state().members.get(TeamRank(rank)))?;
        into.state().members.position(member).map(|rank| rank.0)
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

    /// A team of some of these ranks. Only they call this, and it neither waits nor communicates.
    ///
    /// A child may outlive its parent. Children with the same members are told apart by the order in
    /// which they are made, so that order must be the same on each member.
    pub fn subteam(&self, members: Members<'_>) -> Result<Self> {
        self.child(members, None)
    }

    /// [`Team::subteam`], told apart from children with the same members by an id that all of them pass.
    /// Children with different ids may be made in any order, and an id may be used again.
    pub fn subteam_with_id(&self, members: Members<'_>, id: u64) -> Result<Self> {
        self.child(members, Some(id))
    }

    /// Makes a team of the ranks that pass the same colour, in the order of their keys and then of their
    /// ranks here. All members call this; one that passes no colour joins no team.
    pub fn split(&self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        let mine = [colour.map_or(-1, i64::from), key];
        let mut all = vec![0; 2 * self.size() as usize];
        self.run(Collective::allgather(&mine, &mut all).on_any_route())?;
        let mut ranks: Vec<u32> =
            (0..self.size()).filter(|&rank| all[2 * rank as usize] == mine[0]).collect();
        ranks.sort_by_key(|&rank| all[2 * rank as usize + 1]);
        // Its own id keeps it apart from children that the members make without the others.
        colour.map(|_| self.child(Members::Listed(&ranks), Some(u64::MAX))).transpose()
    }

    /// Forces a route on this team's later calls, in place of `UNISONO_ROUTE`. With `None`, the selector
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

    fn child(&self, members: Members<'_>, id: Option<u64>) -> Result<Self> {
        let (parent, engine) = (self.state(), self.shared().hold());
        let make = |members: RankMap| {
            let name =
                id.filter(|&id| id != u64::MAX).map_or_else(|| format!("{members}"), |id| format!("id {id}"));
            let mut state = engine.make_team(name, members, Channel::default())?;
            state.channel = parent.child_channel(&state.members, id);
            Ok(state)
        };
        let members = match members {
            Members::Strided { start, stride, size } => parent.members.strided(start, stride, size),
            Members::Listed(ranks) => parent.members.listed(ranks),
        };
        let state = members
            .and_then(make)
            .map_err(|error: Error| error.within(format_args!("a child of {parent}")))?;
        Ok(Self::new(Arc::clone(&self.inner.owner), state))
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
        let state = self.shared().hold().make_team(name, members, channel)?;
        let pair = Self::new(Arc::clone(&self.inner.owner), state.for_messages_of(parent));
        pairs.insert(ends, Arc::clone(&pair.inner));
        Ok(pair)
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
