//! The connections of one rank, as a [`Wire`].

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem::{self, MaybeUninit};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use unisono_core::{
    Alarm, Bootstrap, Capabilities, ContextRank, Error, ErrorKind, Head, Lease, Link, Loss, MemoryKind,
    Result, Settings, Sink, Traffic, Wire,
};

use crate::greeting::{Heard, Secret, Threshold, Word};
use crate::meeting::{self, Address};
use crate::scratch::Scratch;
use crate::socket;
use crate::stream::{End, FRAME_BYTES, Stream};

/// An event's number is a rank, this, or a caller's number, which is greater.
const LISTENER: u64 = 1 << 32;
/// Beyond this many callers that have not greeted, the oldest is dropped. One of the job calls again.
const MOST_CALLERS: usize = 128;
const MOST_DIALS: u8 = 8;
/// What a kernel moves for one connection, however fast the link.
const MOST_BYTES_PER_NS: f64 = 3.0;
/// One poll of all reads a connection at most this often, so that none starves the others.
const READS_IN_A_POLL: usize = 16;

/// What TCP offers on interfaces of that speed, if it is known.
pub fn capabilities(gigabits: Option<u16>) -> Capabilities {
    let bytes_per_ns =
        gigabits.map_or(MOST_BYTES_PER_NS, |gigabits| (f64::from(gigabits) / 8.0).min(MOST_BYTES_PER_NS));
    Capabilities {
        name: Tcp::NAME,
        memory: &[MemoryKind::Host],
        fragment_bytes: FRAME_BYTES,
        buffered_bytes: 4 << 20,
        link: Link { latency_ns: 8000.0, overhead_ns: 3000.0, bytes_per_ns, multicast: false, crowding: 1.0 },
    }
}

enum Connection {
    /// With the number of calls so far, and whether this one has said hello.
    Calling(Threshold, u8, bool),
    /// The peer's call crossed ours, and is the one that stands.
    Yielding,
    Open(Stream),
    Ended,
}

/// One rank's end of the TCP wire.
pub struct Tcp {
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
    /// The peers whose streams may have a tail.
    backed_up: Vec<ContextRank>,
    losses: Vec<(ContextRank, Loss)>,
    scratch: Scratch,
    capabilities: Capabilities,
    /// How many, and their bytes: frames, tails that were copied, and callers that were dropped.
    counters: [[u64; 2]; 3],
}

impl Tcp {
    /// Its name in `UNISONO_TRANSPORTS`.
    pub const NAME: &str = "tcp";

    /// Listens, and connects to nobody. Every rank of the job calls it, and all fail if one does. Ranks
    /// that pass the same `machine` can reach each other by loopback.
    pub fn listen(bootstrap: &mut dyn Bootstrap, settings: &Settings, machine: u64) -> Result<Self> {
        let meeting = meeting::meet(bootstrap, settings, machine)?;
        let events = epoll::create(CreateFlags::CLOEXEC).and_then(|events| {
            epoll::add(&events, &meeting.listener, EventData::new_u64(LISTENER), EventFlags::IN)
                .map(|()| events)
        });
        let events = bootstrap.agree(events.map_err(|cause| Error::system("watch a socket", cause)))?;
        Ok(Self {
            me: bootstrap.rank(),
            secret: meeting.secret,
            connections: meeting.addresses.iter().map(|_| None).collect(),
            addresses: meeting.addresses,
            listener: meeting.listener,
            callers: BTreeMap::new(),
            last_caller: LISTENER,
            spare: events.try_clone().ok(),
            events,
            backed_up: Vec::new(),
            losses: Vec::new(),
            scratch: Scratch::new(),
            capabilities: capabilities(meeting.gigabits),
            counters: Default::default(),
        })
    }

    #[inline]
    fn stream(&mut self, peer: ContextRank) -> Option<&mut Stream> {
        match self.connections[peer.index()].as_deref_mut() {
            Some(Connection::Open(stream)) => Some(stream),
            _ => None,
        }
    }

    fn count(&mut self, row: usize, bytes: usize) {
        self.counters[row] = [self.counters[row][0] + 1, self.counters[row][1] + bytes as u64];
    }

    /// Returns what it replaces. That is no longer watched, since a forked child could keep it open.
    fn set(&mut self, peer: ContextRank, connection: Connection) -> Option<Connection> {
        let before = self.connections[peer.index()].take().map(|before| *before);
        if let Some((socket, _)) = before.as_ref().and_then(Connection::interest) {
            epoll::delete(&self.events, socket).ok();
        }
        let watched = connection.interest().map(|(socket, flags)| {
            epoll::add(&self.events, socket, EventData::new_u64(peer.0.into()), flags)
        });
        self.connections[peer.index()] = Some(Box::new(connection));
        if let Some(Err(cause)) = watched {
            self.fail(peer, cause);
        }
        before
    }

    /// Watches a stream for room as long as it has a tail.
    fn rewatch(&self, peer: ContextRank) {
        if let Some((socket, flags)) =
            self.connections[peer.index()].as_deref().and_then(Connection::interest)
        {
            epoll::modify(&self.events, socket, EventData::new_u64(peer.0.into()), flags).ok();
        }
    }

    #[cold]
    fn fail(&mut self, peer: ContextRank, cause: impl Display) {
        let address = SocketAddr::from(self.addresses[peer.index()]);
        let message = format!(
            "cannot reach it at {address}: {cause}; if it has not ended, name an interface that joins the nodes \
             in UNISONO_INTERFACE, and ports that the firewall allows in UNISONO_TCP_PORTS"
        );
        self.end(peer, Loss::Unreachable(Error::new(ErrorKind::PeerLost, message)));
    }

    fn end(&mut self, peer: ContextRank, loss: Loss) {
        self.set(peer, Connection::Ended);
        self.losses.push((peer, loss));
    }

    #[cold]
    fn dial(&mut self, peer: ContextRank, dials: u8) {
        match socket::dial(self.addresses[peer.index()].into()) {
            _ if dials == MOST_DIALS => self
                .fail(peer, "it hangs up: it has given this rank up, or is out of descriptors (`ulimit -n`)"),
            Ok(socket) => _ = self.set(peer, Connection::Calling(Threshold::new(socket), dials + 1, false)),
            Err(cause) => self.fail(peer, cause),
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
                if let Some(Connection::Calling(call, ..)) = self.set(peer, Connection::Yielding) {
                    self.set(peer, Connection::Open(Stream::new(call.socket)));
                }
            }
            Heard::Word(Word::Crossed, from) if from == peer => _ = self.set(peer, Connection::Yielding),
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
        oldest.map(|_| self.count(2, 0)).is_some()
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
        let (Some(caller), Heard::Word(Word::Hello, peer)) = (self.take_caller(number), heard) else {
            return self.count(2, 0);
        };
        let answer = match self.connections[peer.index()].as_deref() {
            Some(Connection::Ended) => return,
            Some(Connection::Open(_)) => Word::Crossed,
            Some(Connection::Calling(..)) if self.me < peer => Word::Crossed,
            _ => Word::Welcome,
        };
        if caller.say(&self.secret, answer, self.me, peer).is_ok() && answer == Word::Welcome {
            self.set(peer, Connection::Open(Stream::new(caller.socket)));
        }
    }

    /// True if there may be more to read.
    #[inline]
    fn read(&mut self, peer: ContextRank, sink: &mut dyn Sink) -> bool {
        let Some(Connection::Open(stream)) = self.connections[peer.index()].as_deref_mut() else {
            return false;
        };
        match stream.read(peer, &mut self.scratch, sink) {
            Ok(has_more) => return has_more,
            Err(End::Closed) => self.end(peer, Loss::Closed),
            Err(End::Failed(cause)) => self.fail(peer, cause),
            Err(End::Malformed) => self.fail(peer, "it sent a malformed frame"),
        }
        false
    }

    fn report_losses(&mut self, sink: &mut dyn Sink) {
        self.losses.drain(..).for_each(|(peer, loss)| sink.lose(peer, loss));
    }
}

impl Connection {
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

impl Wire for Tcp {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        if self.connections[to.index()].is_none() {
            self.dial(to, 0);
        }
        // SAFETY: the caller's promise.
        let payload = if payload.is_empty() { &[] } else { unsafe { &*payload } };
        let Some(copied) = self.stream(to).and_then(|stream| stream.write(head, payload)) else {
            return false;
        };
        self.count(0, payload.len());
        if copied > 0 {
            self.count(1, copied);
            self.backed_up.extend((!self.backed_up.contains(&to)).then_some(to));
        }
        true
    }

    fn holds_back(&self, to: ContextRank) -> bool {
        matches!(self.connections[to.index()].as_deref(), Some(Connection::Open(stream)) if stream.has_tail())
    }

    fn flush(&mut self, to: ContextRank) {
        self.stream(to).into_iter().for_each(Stream::flush);
    }

    fn watch(&mut self, peer: ContextRank) {
        match self.connections[peer.index()].as_deref() {
            None | Some(Connection::Yielding) => self.dial(peer, 0),
            Some(connection)
                if connection.interest().is_some_and(|(socket, _)| socket::is_unanswered(socket)) =>
            {
                self.fail(peer, "its node does not answer");
            }
            Some(_) => {}
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        for peer in mem::take(&mut self.backed_up) {
            self.flush(peer);
            match self.holds_back(peer) {
                true => self.backed_up.push(peer),
                false => self.rewatch(peer),
            }
        }
        let mut room = [MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.events, &mut room, Some(&Default::default())).map(|(ready, _)| ready);
        for event in ready.unwrap_or_default() {
            match event.data.u64() {
                LISTENER => self.accept_calls(),
                number if number > LISTENER => self.hear_caller(number),
                rank => {
                    let peer = ContextRank(rank as u32);
                    self.advance_call(peer);
                    // Those who poll it on its own take each long frame straight to its place.
                    if self.stream(peer).is_some_and(|stream| !mem::take(&mut stream.is_attended)) {
                        (0..READS_IN_A_POLL).all(|_| self.read(peer, sink));
                    }
                }
            }
        }
        self.report_losses(sink);
    }

    fn poll_peer(&mut self, from: ContextRank, sink: &mut dyn Sink) {
        let Some(stream) = self.stream(from) else { return self.poll(sink) };
        stream.is_attended = true;
        stream.flush();
        self.read(from, sink);
        if !self.losses.is_empty() {
            self.report_losses(sink);
        }
    }

    fn give_back(&mut self, lease: Lease) {
        self.scratch.give_back(lease);
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        self.stream(to).is_none_or(|stream| !stream.has_tail() && socket::is_drained(&stream.socket))
    }

    fn forget(&mut self, peer: ContextRank) {
        self.set(peer, Connection::Ended);
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        self.backed_up.iter().for_each(|&peer| self.rewatch(peer));
        alarm.descriptors.push(self.events.as_raw_fd());
        if !self.losses.is_empty() {
            alarm.within(Duration::ZERO);
        }
    }

    fn traffic(&self) -> Vec<Traffic> {
        let rows = ["stream", "copied", "refused"].into_iter().zip(self.counters);
        rows.map(|(mechanism, [messages, bytes])| Traffic {
            transport: Self::NAME,
            mechanism,
            messages,
            bytes,
        })
        .collect()
    }
}
