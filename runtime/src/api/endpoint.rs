//! Messages between two ranks: tagged ones that a receive takes, and active ones that a handler takes.

use std::sync::{Arc, OnceLock};

use unisono_core::{Channel, ContextRank, Error, Result};

use super::{Collective, Destination, Request, Scope, Single, Source, Team, Threading};

/// The longest active message.
pub const MAX_ACTIVE_MESSAGE: usize = 1 << 20;

/// One member of a team, to exchange messages with. It costs nothing until it is used, and all endpoints
/// of a team for one member are the same.
///
/// # Order
///
/// - Tagged messages from one rank to another with one tag are matched in the order in which they were
///   posted. Those with different tags are independent, so threads may each use their own.
/// - Active messages from one rank to another are handled in the order in which they were sent.
/// - There is no order between the two kinds, or between either and collectives or [windows](super::Window).
///
/// ```
/// # let context = unisono::Context::new()?;
/// # let world = context.world();
/// if world.size() > 1 && world.rank() == 0 {
///     world.endpoint(1)?.send(7, &[1.5_f32, 2.5])?;
/// } else if world.rank() == 1 {
///     let mut pair = [0.0_f32; 2];
///     world.endpoint(0)?.receive(7, &mut pair)?;
/// }
/// # Ok::<(), unisono::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Endpoint<M: Threading = Single> {
    team: Team<M>,
    rank: u32,
    /// A tagged message is a broadcast in a team of its sender and its receiver: to the peer, and from it.
    pairs: [OnceLock<Team<M>>; 2],
}

/// A handler of active messages, from [`Team::on_message`]. Once this is dropped, its messages are too.
#[must_use = "the handler is removed when this is dropped"]
pub struct Handler<M: Threading = Single> {
    team: Team<M>,
    address: Channel,
}

impl<M: Threading> Team<M> {
    /// The member of that rank.
    pub fn endpoint(&self, rank: u32) -> Result<Endpoint<M>> {
        self.member(rank).map(|_| Endpoint { team: self.clone(), rank, pairs: Default::default() })
    }

    /// Calls `handler` with the sender and the bytes of each [active message](Endpoint::notify) with this id.
    ///
    /// Handlers run one at a time, on a thread that is waiting in this context or calls
    /// [`Context::progress`](super::Context::progress). They may send active messages, use windows and post
    /// requests, but must not wait for what another handler is to do. A message that comes before its handler
    /// waits for it, and so do its sender's later ones.
    pub fn on_message(
        &self,
        id: u32,
        handler: impl Fn(&Endpoint<M>, &[u8]) + Send + Sync + 'static,
    ) -> Result<Handler<M>> {
        struct OnItsThreads<M: Threading>(Team<M>);
        // SAFETY: a handler is called and dropped only by threads that may use the context.
        unsafe impl<M: Threading> Send for OnItsThreads<M> {}
        // SAFETY: as above.
        unsafe impl<M: Threading> Sync for OnItsThreads<M> {}

        let (team, address) = (OnItsThreads(self.clone()), self.state().handler_address(id));
        let handle = Arc::new(move |from: ContextRank, payload: &[u8]| {
            let OnItsThreads(team) = &team;
            let sender = team.state().members.position(from).and_then(|rank| team.endpoint(rank.0).ok());
            sender.inspect(|sender| handler(sender, payload));
        });
        let mut engine = self.shared().hold();
        if engine.messages.has_handler(address) {
            drop(engine);
            return Err(Error::invalid(format_args!("{} has a handler with id {id} already", self.state())));
        }
        engine.messages.set_handler(address, Some(handle));
        engine.expect_work();
        Ok(Handler { team: self.clone(), address })
    }
}

impl<M: Threading> Drop for Handler<M> {
    fn drop(&mut self) {
        let _dropped_without_the_engine = self.team.shared().hold().messages.set_handler(self.address, None);
    }
}

impl<M: Threading> Endpoint<M> {
    /// Its rank in the team.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Sends a tagged message, and returns when the buffer may be reused. That may be before the peer has
    /// posted its receive, or after. A rank sends itself only active messages.
    pub fn send<'a, T: 'a>(&self, tag: u32, data: impl Into<Source<'a, T>>) -> Result<()> {
        self.pair(0)?.run(Collective::message(data.into(), tag))
    }

    /// Waits for the peer's next message with this tag. It must be as long as the buffer: another length is an
    /// error, after which this direction between the two has failed, as a team does.
    pub fn receive<'a, T: 'a>(&self, tag: u32, into: impl Into<Destination<'a, T>>) -> Result<()> {
        self.pair(1)?.run(Collective::message(into.into(), tag))
    }

    /// Sends an active message of at most [`MAX_ACTIVE_MESSAGE`] bytes to the peer's [handler](Team::on_message).
    /// It waits for room, unless a handler calls it; a copy then goes with later progress.
    pub fn notify(&self, id: u32, payload: &[u8]) -> Result<()> {
        let (state, peer) = (self.team.state(), self.team.member(self.rank)?);
        let place = || format!("active message {id} on {state}");
        if payload.len() > MAX_ACTIVE_MESSAGE {
            let message = format!("it has {} bytes, and the limit is {MAX_ACTIVE_MESSAGE}", payload.len());
            return Err(Error::invalid(message).within(place()));
        }
        let mut engine = self.team.shared().hold();
        let number = engine.send_message(peer, state.handler_address(id), payload);
        if engine.messages.has_sent(peer, number) {
            return Ok(());
        }
        engine.expect_work();
        if engine.messages.handling == Some(std::thread::current().id()) {
            return Ok(());
        }
        drop(engine);
        self.team.shared().wait_on(state, peer, place, |engine| Ok(engine.messages.has_sent(peer, number)))
    }

    fn pair(&self, direction: usize) -> Result<&Team<M>> {
        if let Some(known) = self.pairs[direction].get() {
            return Ok(known);
        }
        let mut ends = [self.team.rank(), self.rank];
        if ends[0] == ends[1] {
            return Err(Error::invalid(format_args!(
                "rank {} of {} is this rank, which takes no tagged message from itself",
                self.rank,
                self.team.state()
            )));
        }
        ends.rotate_left(direction);
        self.team.pair(ends).map(|pair| self.pairs[direction].get_or_init(|| pair))
    }
}

impl<'env, M: Threading> Scope<'env, M> {
    /// Starts [`Endpoint::send`].
    pub fn send<T: 'env>(
        &self,
        to: &Endpoint<M>,
        tag: u32,
        data: impl Into<Source<'env, T>>,
    ) -> Result<Request<M>> {
        self.post(to.pair(0)?, Collective::message(data.into(), tag))
    }

    /// Starts [`Endpoint::receive`].
    pub fn receive<T: 'env>(
        &self,
        from: &Endpoint<M>,
        tag: u32,
        into: impl Into<Destination<'env, T>>,
    ) -> Result<Request<M>> {
        self.post(from.pair(1)?, Collective::message(into.into(), tag))
    }
}
