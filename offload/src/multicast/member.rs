//! One member's part in a party's multicast: its stream to the others, and theirs to it.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use unisono_core::{Address, ContextRank, Datagrams, Envelope, Key, Kind, Piece, RankMap, Snag, TeamRank};

use super::inbox::{Head, Inbox, Spares, bit_of};
use crate::seal::{Header, Lane, Seal, Secret};
use crate::station::{Group, Tenant};
use crate::stream::{Counts, End, FIRST_FREE_KIND, Receiver, Sender, Terms, sooner};

/// Shows that its sender's multicast arrives. It is as long as any packet, since some fabrics drop only long ones.
const GREETING: u8 = FIRST_FREE_KIND;
/// Sent together, so that a lossy network needs few rounds.
const GREETINGS: usize = 2;

/// What all members of a party have agreed on.
#[derive(Clone)]
pub struct Charter {
    /// The number in its packets.
    pub conduit: u64,
    /// What seals them.
    pub secret: Secret,
    /// Their ranks in the job.
    pub members: RankMap,
    /// Their endpoints.
    pub addresses: Vec<Address>,
    /// See [`Terms::longest`].
    pub longest: usize,
    /// See [`Terms::depth`].
    pub depth: usize,
    /// A member gives no more while it has so much that it has yet to send.
    pub backlog_bytes: usize,
    /// It asks an origin to wait while it has more than so much of that one's that it has yet to take.
    pub unread_bytes: usize,
}

struct Origin {
    receiver: Receiver,
    inbox: Inbox,
    is_stirred: bool,
}

/// The protocol of one member. The state for its own stream, and for each other's, is made on first use.
pub struct Member {
    charter: Charter,
    me: u16,
    seal: Arc<Seal>,
    terms: Terms,
    /// Let go, like the sender, when it has closed and settled.
    group: Option<Arc<Group>>,
    sender: Option<Sender>,
    origins: FxHashMap<u16, Origin>,
    /// The origins that may be owed a report.
    stirred: Vec<u16>,
    spares: Spares,
    /// The first message that came for each call. It shows a member that waits for the wrong root.
    first_heard: FxHashMap<Key, (u16, Envelope)>,
    /// The calls that run here, and in which all give. Each takes from one origin after another, and only once it
    /// has given, so members that held back whatever they had not asked for would wait for each other.
    gathers: Vec<Key>,
    /// The packets that have come in order, from all origins.
    delivered: u64,
    has_heard: Vec<bool>,
    must_greet: bool,
    is_closed: bool,
}

impl Member {
    /// The member with that number in the party.
    pub fn new(charter: Charter, me: usize, group: Arc<Group>) -> Self {
        let Charter { longest, depth, .. } = charter;
        let size = charter.addresses.len();
        Self {
            me: me as u16,
            seal: Arc::new(Seal::new(charter.conduit, &charter.secret)),
            terms: Terms { longest, depth, credit: u64::MAX, receivers: size - 1 },
            charter,
            group: Some(group),
            sender: None,
            origins: FxHashMap::default(),
            stirred: Vec::new(),
            spares: Spares::default(),
            first_heard: FxHashMap::default(),
            gathers: Vec::new(),
            delivered: 0,
            has_heard: (0..size).map(|member| member == me).collect(),
            must_greet: false,
            is_closed: false,
        }
    }

    /// Greets the group at the next flush.
    pub fn greet(&mut self) {
        self.must_greet = true;
    }

    /// The number of the first member whose greeting has not come.
    pub fn unheard(&self) -> Option<usize> {
        self.has_heard.iter().position(|has_heard| !has_heard)
    }

    /// Whether it may give a piece of that call now.
    pub fn has_room(&mut self, call: &Envelope, now: Instant) -> Result<bool, Snag> {
        self.compare(call)?;
        if do_all_give(call) && !self.gathers.contains(&call.key) {
            self.gathers.push(call.key);
            self.visit_all(now, |_| {});
        }
        let Some(sender) = &mut self.sender else { return Ok(true) };
        let held = sender.notes() & bit_of(&call.key);
        if held != 0 {
            sender.ask(held, now);
        }
        Ok(held == 0 && sender.unsent() * self.terms.longest < self.charter.backlog_bytes)
    }

    /// Queues the call's next piece, for which there [is room](Self::has_room).
    pub fn give(&mut self, call: &Envelope, bytes: &[u8]) {
        let (lane, terms) = (self.lane_to(Lane::EVERYONE), self.terms);
        let sender = self.sender.get_or_insert_with(|| {
            let (before, from_me) = self.charter.addresses.split_at(self.me.into());
            let others = before.iter().chain(&from_me[1..]).copied();
            Sender::new(
                self.seal.clone(),
                lane,
                others,
                self.group.as_ref().map(|group| group.address),
                terms,
            )
        });
        sender.set_share(terms.depth / if do_all_give(call) { terms.receivers } else { 1 });
        let head = Head { envelope: call.to_words(), len: bytes.len() as u64 };
        let (first, rest) = bytes.split_at(bytes.len().min(terms.body() - size_of::<Head>()));
        sender.push(&[bytemuck::bytes_of(&head), first]);
        rest.chunks(terms.body()).for_each(|body| sender.push(&[body]));
    }

    /// Exchanges `bytes` for the piece that a member gave. False if that has not come.
    pub fn take(
        &mut self,
        from: ContextRank,
        piece: &Piece,
        bytes: &mut Vec<u8>,
        now: Instant,
    ) -> Result<bool, Snag> {
        self.compare(&piece.envelope)?;
        let number = self.number_of(from).expect("a schedule takes only from members of the party");
        let Some(parcel) = self.visit(number, now, |origin, _| origin.inbox.take(&piece.envelope.key)) else {
            return Ok(false);
        };
        if parcel.envelope != piece.envelope || parcel.bytes.len() != piece.len {
            return Err(Snag::Mismatch(from, parcel.envelope));
        }
        self.spares.put(std::mem::replace(bytes, parcel.bytes));
        Ok(true)
    }

    /// Whether some of what that member gave in the call is here.
    pub fn has_come(&self, from: ContextRank, call: &Key) -> bool {
        let origin = || self.number_of(from).and_then(|number| self.origins.get(&number));
        self.first_heard.contains_key(call) && origin().is_some_and(|origin| origin.inbox.has_some_of(call))
    }

    /// Forgets a call whose pieces it has all given and taken.
    pub fn finish(&mut self, call: &Key) {
        self.first_heard.remove(call);
        self.gathers.retain(|gather| gather != call);
    }

    /// Grows whenever data has come, or has reached all receivers. Probes and their answers leave it alone.
    pub fn headway(&self) -> u64 {
        self.delivered + self.sender.as_ref().map_or(0, |sender| sender.pushed() - sender.kept() as u64)
    }

    /// The members that its own stream waits for.
    pub fn awaited(&self) -> impl Iterator<Item = ContextRank> {
        self.sender.iter().flat_map(Sender::awaited).map(|receiver| self.rank_of_receiver(receiver))
    }

    /// The most that it keeps of any one origin.
    pub fn unread_bytes(&self) -> usize {
        self.origins.values().map(|origin| origin.inbox.unread_bytes()).max().unwrap_or(0)
    }

    fn compare(&self, ours: &Envelope) -> Result<(), Snag> {
        match self.first_heard.get(&ours.key) {
            Some(&(origin, theirs)) if theirs.signature != ours.signature => {
                Err(Snag::Mismatch(self.charter.members.get(TeamRank(origin.into())), theirs))
            }
            _ => Ok(()),
        }
    }

    /// Shows `work` an origin's state, and then brings its note up to date.
    fn visit<R>(&mut self, number: u16, now: Instant, work: impl FnOnce(&mut Origin, &mut Spares) -> R) -> R {
        let lane = self.lane_to(number);
        let origin = self.origins.entry(number).or_insert_with(|| {
            let address = self.charter.addresses[usize::from(number)];
            let mut receiver = Receiver::new(self.seal.clone(), lane, address, self.terms);
            if self.is_closed {
                receiver.close(now);
            }
            Origin { receiver, inbox: Inbox::default(), is_stirred: false }
        });
        let result = work(origin, &mut self.spares);
        origin.receiver.set_note(origin.inbox.note(self.charter.unread_bytes, &self.gathers), now);
        if origin.receiver.deadline().is_some() && !std::mem::replace(&mut origin.is_stirred, true) {
            self.stirred.push(number);
        }
        result
    }

    fn visit_all(&mut self, now: Instant, work: impl Fn(&mut Origin)) {
        for number in self.origins.keys().copied().collect::<Vec<_>>() {
            self.visit(number, now, |origin, _| work(origin));
        }
    }

    fn accept_from_origin(&mut self, header: &Header, body: &[u8], now: Instant) -> bool {
        let (from, mut first_heard) = (header.lane.from, std::mem::take(&mut self.first_heard));
        let mut delivered = 0;
        let is_useful = self.visit(from, now, |Origin { receiver, inbox, .. }, spares| {
            receiver.accept(header, body, now, |body| {
                delivered += 1;
                if let Some(envelope) = inbox.add(body, spares) {
                    first_heard.entry(envelope.key).or_insert((from, envelope));
                }
            })
        });
        (self.first_heard, self.delivered) = (first_heard, self.delivered + delivered);
        is_useful
    }

    fn lane_to(&self, to: u16) -> Lane {
        Lane { from: self.me, to }
    }

    fn number_of(&self, rank: ContextRank) -> Option<u16> {
        self.charter.members.position(rank).map(|number| number.0 as u16)
    }

    /// The receivers of its stream are the members without itself.
    fn rank_of_receiver(&self, receiver: usize) -> ContextRank {
        self.charter.members.get(TeamRank((receiver + usize::from(receiver >= self.me.into())) as u32))
    }
}

fn do_all_give(call: &Envelope) -> bool {
    matches!(call.signature.kind(), Some(Kind::Allgather | Kind::Allgatherv))
}

impl Tenant for Member {
    fn receive(&mut self, _: Option<Address>, packet: &mut [u8], now: Instant) -> bool {
        let is_for_me = |Header { lane: Lane { from, to }, .. }| {
            from != self.me
                && usize::from(from) < self.has_heard.len()
                && [self.me, Lane::EVERYONE].contains(&to)
        };
        if !Header::peek(packet).is_some_and(is_for_me) {
            return false;
        }
        let Some((header, body)) = self.seal.open(packet) else { return false };
        let from = usize::from(header.lane.from);
        match End::of(&header) {
            Some(End::Receiver) => self.accept_from_origin(&header, body, now),
            Some(End::Sender) => {
                let receiver = from - usize::from(from > self.me.into());
                self.sender.as_mut().is_some_and(|sender| sender.accept(receiver, &header, body, now))
            }
            None => {
                self.has_heard[from] |= header.kind == GREETING;
                header.kind == GREETING
            }
        }
    }

    fn flush(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> Option<Instant> {
        if let (true, Some(group)) = (std::mem::take(&mut self.must_greet), &self.group) {
            let mut packet = vec![0; self.terms.longest];
            self.seal.close(self.lane_to(Lane::EVERYONE), GREETING, 0, &mut packet);
            wire.send(&group.address, &[&packet[..]; GREETINGS]);
        }
        // Reports go first, so that they do not wait behind data in this rank's own queue.
        let mut due = None;
        self.stirred.retain(|number| {
            let origin = self.origins.get_mut(number).expect("an origin stays");
            let next = origin.receiver.flush(wire, now, counts);
            (due, origin.is_stirred) = (sooner(due, next), next.is_some());
            origin.is_stirred
        });
        due = sooner(due, self.sender.as_mut().and_then(|sender| sender.flush(wire, now, counts)));
        if self.is_closed && self.is_settled() {
            (self.group, self.sender) = (None, None);
        }
        due
    }

    fn close(&mut self, now: Instant) {
        self.is_closed = true;
        (self.spares, self.first_heard) = Default::default();
        self.visit_all(now, |origin| {
            origin.inbox = Inbox::default();
            origin.receiver.close(now);
        });
    }

    fn is_settled(&self) -> bool {
        self.sender.as_ref().is_none_or(|sender| sender.kept() == 0)
    }

    fn give_up_on(&mut self, is_gone: &dyn Fn(ContextRank) -> bool) {
        let awaited = self.sender.iter().flat_map(Sender::awaited);
        for receiver in awaited.filter(|&one| is_gone(self.rank_of_receiver(one))).collect::<Vec<_>>() {
            self.sender.iter_mut().for_each(|sender| sender.drop_receiver(receiver));
        }
    }
}
