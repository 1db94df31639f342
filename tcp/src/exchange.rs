//! Makes, accepts and ends connections.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use unisono_core::{ContextRank, Error, ErrorKind, Loss, Result};

use crate::greeting::{Heard, Secret, Threshold, Word};
use crate::meeting::{Address, Meeting};
use crate::socket;
use crate::stream::{End, Stream};

/// An event's number is a rank, this, or a caller's number, which is greater.
const LISTENER: u64 = 1 << 32;
/// Beyond this many callers that have not greeted, the oldest is dropped. One of the job calls again.
const MOST_CALLERS: usize = 128;
const MOST_DIALS: u8 = 8;
/// Thousands of ranks may wait for one, which must not lose its descriptors to them.
const MOST_LIFELINES: usize = 64;
const NO_DESCRIPTOR: &str = "raise the limit on open files with `ulimit -n`";
const NO_WAY: &str = "name an interface that joins the nodes in UNISONO_INTERFACE, and ports that the firewall \
                      allows in UNISONO_TCP_PORTS";

enum Connection {
    /// With the number of calls so far, and whether this one has said hello.
    Calling(Threshold, u8, bool),
    /// The peer's call crossed ours, and is the one that stands.
    Yielding,
    Open(Stream),
    Ended,
}

pub struct Exchange {
    me: ContextRank,
    secret: Secret,
    addresses: Vec<Address>,
    connections: Box<[Option<Box<Connection>>]>,
    listener: TcpListener,
    /// By number, oldest first.
    callers: BTreeMap<u64, Threshold>,
    last_caller: u64,
    events: OwnedFd,
    /// Closed to make room for refusing a call, when the process is out of descriptors.
    spare: Option<OwnedFd>,
    /// Connections carry nothing, so either end may close one, and only a refused call shows a peer's end.
    is_lifeline: bool,
    /// The peers that have a lifeline's socket, oldest first.
    lifelines: VecDeque<ContextRank>,
    pub losses: Vec<(ContextRank, Loss)>,
    /// Callers that were dropped.
    pub refused: u64,
    /// The segments and bytes that were sent again on connections that have ended.
    resent_earlier: [u64; 2],
}

impl Connection {
    fn add_resent(&self, sum: [u64; 2]) -> [u64; 2] {
        let Self::Open(stream) = self else { return sum };
        let [segments, bytes] = socket::resent(&stream.socket);
        [sum[0] + segments, sum[1] + bytes]
    }

    fn interest(&self) -> Option<(&OwnedFd, EventFlags)> {
        match self {
            Self::Calling(call, _, has_greeted) => {
                Some((&call.socket, if *has_greeted { EventFlags::IN } else { EventFlags::OUT }))
            }
            Self::Open(stream) if stream.has_tail() => {
                Some((&stream.socket, EventFlags::IN | EventFlags::OUT))
            }
            Self::Open(stream) => Some((&stream.socket, EventFlags::IN)),
            Self::Yielding | Self::Ended => None,
        }
    }
}

impl Exchange {
    pub fn new(me: ContextRank, Meeting { listener, addresses, secret, .. }: Meeting) -> Result<Self> {
        let events = epoll::create(CreateFlags::CLOEXEC)
            .and_then(|events| {
                epoll::add(&events, &listener, EventData::new_u64(LISTENER), EventFlags::IN).map(|()| events)
            })
            .map_err(|cause| Error::system("watch a socket", cause))?;
        Ok(Self {
            me,
            secret,
            connections: addresses.iter().map(|_| None).collect(),
            addresses,
            listener,
            callers: BTreeMap::new(),
            last_caller: LISTENER,
            spare: events.try_clone().ok(),
            events,
            is_lifeline: false,
            lifelines: VecDeque::new(),
            losses: Vec::new(),
            refused: 0,
            resent_earlier: [0; 2],
        })
    }

    /// The epoll set of all sockets.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    #[inline]
    pub fn stream(&mut self, peer: ContextRank) -> Option<&mut Stream> {
        match self.connections[peer.index()].as_deref_mut() {
            Some(Connection::Open(stream)) => Some(stream),
            _ => None,
        }
    }

    pub fn has_tail(&self, peer: ContextRank) -> bool {
        matches!(self.connections[peer.index()].as_deref(), Some(Connection::Open(stream)) if stream.has_tail())
    }

    /// The segments that the kernel has sent again on any connection, and their bytes.
    pub fn resent(&self) -> [u64; 2] {
        self.connections
            .iter()
            .flatten()
            .fold(self.resent_earlier, |sum, connection| connection.add_resent(sum))
    }

    /// Calls the peer, unless that has been done.
    #[inline]
    pub fn connect(&mut self, peer: ContextRank) {
        if self.connections[peer.index()].is_none() {
            self.dial(peer, 0);
        }
    }

    /// See [`Wire::watch`](unisono_core::Wire::watch).
    pub fn watch(&mut self, peer: ContextRank) {
        match self.connections[peer.index()].as_deref() {
            None | Some(Connection::Yielding) => self.dial(peer, 0),
            Some(connection)
                if connection.interest().is_some_and(|(socket, _)| socket::is_unanswered(socket)) =>
            {
                self.give_up(peer, "its node does not answer", NO_WAY);
            }
            Some(_) => {}
        }
    }

    /// See [`Wire::only_watch`](unisono_core::Wire::only_watch).
    pub fn only_watch(&mut self, is_lifeline: bool) {
        let has_socket = |peer: &ContextRank| {
            self.connections[peer.index()].as_deref().and_then(Connection::interest).is_some()
        };
        let peers = (0..self.addresses.len() as u32).map(ContextRank);
        (self.is_lifeline, self.lifelines) =
            (is_lifeline, peers.filter(|_| is_lifeline).filter(has_socket).collect());
        while self.lifelines.len() > MOST_LIFELINES && self.make_room() {}
    }

    /// Acts on an event. Returns the peer whose connection it is about, if it is about one.
    pub fn attend(&mut self, event: EventData) -> Option<ContextRank> {
        match event.u64() {
            LISTENER => self.accept_calls(),
            number if number > LISTENER => self.hear_caller(number),
            rank => return Some(ContextRank(rank as u32)).inspect(|&peer| self.advance_call(peer)),
        }
        None
    }

    /// Watches a stream for room as long as it has a tail.
    pub fn rewatch(&self, peer: ContextRank) {
        if let Some((socket, flags)) =
            self.connections[peer.index()].as_deref().and_then(Connection::interest)
        {
            epoll::modify(&self.events, socket, EventData::new_u64(peer.0.into()), flags).ok();
        }
    }

    #[cold]
    pub fn end_stream(&mut self, peer: ContextRank, end: End) {
        match end {
            End::Closed if self.is_lifeline => _ = self.set(peer, None),
            End::Closed => self.lose(peer, Loss::Closed),
            End::Failed(cause) => self.fail(peer, cause),
            End::Malformed => {
                self.give_up(peer, "it sent a malformed frame", "run one version of Unisono on all nodes")
            }
        }
    }

    pub fn forget(&mut self, peer: ContextRank) {
        self.set(peer, Some(Connection::Ended));
    }

    /// Returns what it replaces. That is no longer watched, since a forked child could keep it open.
    fn set(&mut self, peer: ContextRank, connection: Option<Connection>) -> Option<Connection> {
        let before = self.connections[peer.index()].take().map(|before| *before);
        self.resent_earlier = before.iter().fold(self.resent_earlier, |sum, before| before.add_resent(sum));
        if let Some((socket, _)) = before.as_ref().and_then(Connection::interest) {
            epoll::delete(&self.events, socket).ok();
            self.lifelines.retain(|&other| other != peer);
        }
        let watched = connection.as_ref().and_then(Connection::interest).map(|(socket, flags)| {
            epoll::add(&self.events, socket, EventData::new_u64(peer.0.into()), flags)
        });
        self.lifelines.extend(watched.filter(|_| self.is_lifeline).map(|_| peer));
        self.connections[peer.index()] = connection.map(Box::new);
        if let Some(Err(cause)) = watched {
            self.fail(peer, cause);
        }
        before
    }

    /// Closes the oldest lifeline that has been answered, if there are too many. False if there is no room.
    fn make_room(&mut self) -> bool {
        let is_open = |peer: &&ContextRank| {
            matches!(self.connections[peer.index()].as_deref(), Some(Connection::Open(_)))
        };
        self.lifelines.len() < MOST_LIFELINES
            || self.lifelines.iter().find(is_open).copied().map(|oldest| self.set(oldest, None)).is_some()
    }

    #[cold]
    fn fail(&mut self, peer: ContextRank, cause: Errno) {
        let is_shortage =
            [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::NOSPC, Errno::ADDRNOTAVAIL]
                .contains(&cause);
        match cause {
            // Start-up has shown that no firewall is in a lifeline's way.
            Errno::CONNREFUSED if self.is_lifeline => self.lose(peer, Loss::Closed),
            _ if is_shortage && self.is_lifeline => _ = self.set(peer, None),
            _ => self.give_up(peer, cause, if is_shortage { NO_DESCRIPTOR } else { NO_WAY }),
        }
    }

    fn give_up(&mut self, peer: ContextRank, cause: impl Display, remedy: &str) {
        let address = SocketAddr::from(self.addresses[peer.index()]);
        let message = format!("cannot reach it at {address}: {cause}; if it has not ended, {remedy}");
        self.lose(peer, Loss::Unreachable(Error::new(ErrorKind::PeerLost, message)));
    }

    fn lose(&mut self, peer: ContextRank, loss: Loss) {
        self.forget(peer);
        self.losses.push((peer, loss));
    }

    #[cold]
    fn dial(&mut self, peer: ContextRank, dials: u8) {
        self.set(peer, None);
        if dials == MOST_DIALS && !self.is_lifeline {
            self.give_up(peer, "it hangs up", NO_DESCRIPTOR);
        } else if dials < MOST_DIALS && self.make_room() {
            match socket::dial(self.addresses[peer.index()].into()) {
                Ok(socket) => {
                    _ = self.set(peer, Some(Connection::Calling(Threshold::new(socket), dials + 1, false)))
                }
                Err(cause) => self.fail(peer, cause),
            }
        }
    }

    fn advance_call(&mut self, peer: ContextRank) {
        let Some(Connection::Calling(call, dials, has_greeted)) =
            self.connections[peer.index()].as_deref_mut()
        else {
            return;
        };
        let dials = *dials;
        if !*has_greeted {
            return match call.say(&self.secret, Word::Hello, self.me, peer) {
                Ok(()) => {
                    *has_greeted = true;
                    self.rewatch(peer);
                }
                Err(Errno::AGAIN) => {}
                Err(Errno::CONNRESET | Errno::PIPE) => self.dial(peer, dials),
                Err(cause) => self.fail(peer, cause),
            };
        }
        match call.listen(&self.secret, self.me, self.addresses.len()) {
            Heard::NotYet => {}
            Heard::Word(Word::Welcome, from) if from == peer => {
                if let Some(Connection::Calling(call, ..)) = self.set(peer, None) {
                    self.set(peer, Some(Connection::Open(Stream::new(call.socket))));
                }
            }
            Heard::Word(Word::Crossed, from) if from == peer => {
                _ = self.set(peer, Some(Connection::Yielding))
            }
            Heard::Word(Word::GivenUp, from) if from == peer => {
                self.give_up(
                    peer,
                    "it has lost this rank",
                    "`unisono probe` under the same launcher tests the links",
                );
            }
            // Another program has its port now.
            _ if call.has_spoken() => self.fail(peer, Errno::CONNREFUSED),
            _ => self.dial(peer, dials),
        }
    }

    fn accept_calls(&mut self) {
        for _ in 0..MOST_CALLERS {
            match socket::accept(&self.listener) {
                Ok(socket) => {
                    self.last_caller += 1;
                    if epoll::add(&self.events, &socket, EventData::new_u64(self.last_caller), EventFlags::IN)
                        .is_ok()
                    {
                        self.callers.insert(self.last_caller, Threshold::new(socket));
                        self.hear_caller(self.last_caller);
                    }
                    if self.callers.len() > MOST_CALLERS {
                        self.drop_oldest_caller();
                    }
                }
                Err(Errno::MFILE | Errno::NFILE) if self.drop_oldest_caller() => {}
                Err(Errno::MFILE | Errno::NFILE) => {
                    drop(self.spare.take());
                    drop(socket::accept(&self.listener));
                    self.spare = self.events.try_clone().ok();
                    return;
                }
                Err(_) => return,
            }
        }
    }

    fn drop_oldest_caller(&mut self) -> bool {
        let oldest = self.callers.keys().next().copied().and_then(|number| self.take_caller(number));
        oldest.map(|_| self.refused += 1).is_some()
    }

    fn take_caller(&mut self, number: u64) -> Option<Threshold> {
        self.callers.remove(&number).inspect(|caller| _ = epoll::delete(&self.events, &caller.socket))
    }

    fn hear_caller(&mut self, number: u64) {
        let heard = self
            .callers
            .get_mut(&number)
            .map(|caller| caller.listen(&self.secret, self.me, self.addresses.len()));
        let Some(heard) = heard.filter(|heard| !matches!(heard, Heard::NotYet)) else { return };
        let Some(caller) = self.take_caller(number) else { return };
        let Heard::Word(Word::Hello, peer) = heard else {
            // One of the job hangs up in silence when its call has crossed ours.
            self.refused += u64::from(caller.has_spoken());
            caller.turn_away();
            return;
        };
        let answer = match self.connections[peer.index()].as_deref() {
            Some(Connection::Ended) => Word::GivenUp,
            Some(Connection::Open(_)) => Word::Crossed,
            Some(Connection::Calling(..)) if self.me < peer => Word::Crossed,
            _ => Word::Welcome,
        };
        if caller.say(&self.secret, answer, self.me, peer).is_ok()
            && answer == Word::Welcome
            && self.make_room()
        {
            self.set(peer, Some(Connection::Open(Stream::new(caller.socket))));
        }
    }
}
