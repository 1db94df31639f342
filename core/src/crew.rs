//! How a back end's own collective talks to the other members: by collectives that the engine runs for it.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;

use bytemuck::Pod;

use crate::{
    Call, Channel, ContextRank, Data, Datatype, Error, Key, Kind, Op, Part, Placement, RankMap, Result,
    Scalar, TeamRank,
};

/// The most that the members hear of one's reason.
const REASON_BYTES: usize = 400;
const ON_RANK: &str = "on rank ";

/// A collective that a crew waits for.
pub struct Errand {
    /// Who takes part.
    pub members: RankMap,
    /// What its messages are matched by.
    pub key: Key,
    /// This rank's arguments. They stay valid until the errand is done, or the script is dropped.
    pub call: Call<'static>,
    /// For the engine to set.
    pub is_done: Rc<Cell<bool>>,
}

/// A peer that may still write this rank's buffers, although the call has been given up.
pub struct Claim {
    /// The peer.
    pub holder: ContextRank,
    /// Whether it has done.
    pub is_released: Box<dyn Fn() -> bool>,
}

/// What the crews of one call leave for the engine.
#[derive(Default)]
pub struct Desk {
    /// Those that have yet to be started.
    pub errands: RefCell<Vec<Errand>>,
    /// The call has not ended until each is released, or its holder is gone.
    pub claims: RefCell<Vec<Claim>>,
    /// Why the call cannot go on.
    pub failure: Cell<Option<Error>>,
    /// The script waits for every member by its own means.
    pub needs_all: Cell<bool>,
}

/// Members of one call, who make the same collectives in the same order.
///
/// If one of those fails, so does the call: it never returns, and the script is dropped.
pub struct Crew {
    desk: Rc<Desk>,
    members: RankMap,
    me: TeamRank,
    placement: Placement,
    channel: Channel,
    sequence: Cell<u32>,
}

impl Crew {
    /// `channel` is the same on all members, and serves nothing else.
    pub fn new(
        desk: Rc<Desk>,
        members: RankMap,
        me: TeamRank,
        placement: Placement,
        channel: Channel,
    ) -> Self {
        Self { desk, members, me, placement, channel, sequence: Cell::new(0) }
    }

    /// This rank's number in it.
    pub fn rank(&self) -> usize {
        self.me.index()
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.members.size() as usize
    }

    /// The members' ranks in the job.
    pub fn members(&self) -> &RankMap {
        &self.members
    }

    /// Which members share a node.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// A crew of some members, among them this rank. Crews of the same members need different labels.
    pub fn part(&self, ranks: &[u32], label: u64) -> Result<Self> {
        let members = self.members.listed(ranks)?;
        let me = ranks.iter().position(|&rank| rank == self.me.0).expect("a rank makes only its own crews");
        let placement = Placement::of(ranks.iter().map(|&rank| self.placement.node_of(TeamRank(rank))));
        let channel = members.digest(self.channel.derive(label));
        Ok(Self::new(self.desk.clone(), members, TeamRank(me as u32), placement, channel))
    }

    /// Runs a collective by one of the host's schedules, on memory of any kind.
    ///
    /// # Safety
    /// The buffers are as the call describes them. The future is dropped early only with the whole script.
    pub async unsafe fn run(&self, call: Call<'_>) {
        let sequence = self.sequence.replace(self.sequence.get().wrapping_add(1));
        let key = Key { channel: self.channel, sequence, part: Part::default() };
        // SAFETY: only the lifetime changes, and the engine ends its errands before it drops their script.
        let call =
            unsafe { std::mem::transmute::<Call<'_>, Call<'static>>(Call { any_route: true, ..call }) };
        let is_done = Rc::new(Cell::new(false));
        let errand = Errand { members: self.members.clone(), key, call, is_done: is_done.clone() };
        self.desk.errands.borrow_mut().push(errand);
        poll_fn(|_| if is_done.get() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// No member leaves before all have entered.
    pub async fn barrier(&self) {
        // SAFETY: it has no buffers.
        unsafe { self.run(Call::without_buffers(Kind::Barrier)) }.await;
    }

    /// Every member's items, in rank order. All pass equally many.
    pub async fn allgather<T: Pod>(&self, mine: &[T]) -> Vec<T> {
        let mut all = vec![T::zeroed(); mine.len() * self.size()];
        let source = bytes(mine.as_ptr().cast_mut(), mine.len());
        let call = Call::new(Kind::Allgather, source, bytes(all.as_mut_ptr(), all.len()));
        // SAFETY: both buffers live in this future.
        unsafe { self.run(call) }.await;
        all
    }

    /// Gives every member the root's item.
    pub async fn broadcast<T: Pod>(&self, mut item: T, root: usize) -> T {
        let call = Call::new(Kind::Broadcast, Data::NONE, bytes(&raw mut item, 1));
        // SAFETY: the buffer lives in this future.
        unsafe { self.run(Call { root: root as u64, ..call }) }.await;
        item
    }

    /// Every member's word, combined.
    pub async fn combine(&self, mine: u64, op: Op) -> u64 {
        let mut words = [mine, 0];
        let [source, destination] = words
            .each_mut()
            .map(|word| Data::new(std::ptr::from_mut(word).cast(), Datatype::Scalar(Scalar::U64), 1));
        // SAFETY: both buffers live in this future.
        unsafe { self.run(Call { operator: op.into(), ..Call::new(Kind::Allreduce, source, destination) }) }
            .await;
        words[1]
    }

    /// This member's outcome if all succeeded, and otherwise the reason of the first that did not.
    pub async fn agree<T>(&self, mine: Result<T, impl ToString>) -> Result<T, String> {
        let first = self.combine(if mine.is_ok() { u64::MAX } else { self.me.0.into() }, Op::Min).await;
        let reason = match mine {
            Ok(value) if first == u64::MAX => return Ok(value),
            Ok(_) => String::new(),
            Err(reason) => reason.to_string(),
        };
        let text: [u8; REASON_BYTES] =
            std::array::from_fn(|at| reason.as_bytes().get(at).copied().unwrap_or(0));
        let text = self.broadcast(text, first as usize).await;
        let text = String::from_utf8_lossy(&text).trim_end_matches('\0').to_owned();
        // A reason that a part of the crew has agreed on names its rank already.
        let rank = self.members.get(TeamRank(first as u32));
        Err(if text.starts_with(ON_RANK) { text } else { format!("{ON_RANK}{rank} of the job, {text}") })
    }

    /// Waits for something in which every member takes part by other means. The call fails if one has
    /// gone meanwhile, so a collective of the crew must follow.
    pub async fn with_all<T>(&self, joint: impl Future<Output = T>) -> T {
        self.desk.needs_all.set(true);
        let outcome = joint.await;
        self.desk.needs_all.set(false);
        outcome
    }

    /// Fails the call, and leaves it to the engine to drop the script, after the errands of other crews.
    pub async fn fail<T>(&self, error: Error) -> T {
        self.desk.failure.set(Some(error));
        pending().await
    }

    /// Keeps a call that was given up from ending while a member may write its buffers.
    pub fn await_release(&self, holder: usize, is_released: impl Fn() -> bool + 'static) {
        let holder = self.members.get(TeamRank(holder as u32));
        self.desk.claims.borrow_mut().push(Claim { holder, is_released: Box::new(is_released) });
    }
}

fn bytes<T>(items: *mut T, count: usize) -> Data<'static> {
    Data::new(items.cast(), Datatype::Scalar(Scalar::U8), count * size_of::<T>())
}
