//! One party at one aggregator: its children's seats, its way to the parent, and its pool.

use std::time::{Duration, Instant};

use unisono_core::{Address, Compute, Datagrams};

use super::Host;
use super::pool::Pool;
use super::quota::Claim;
use crate::aggregate::duplex::{BROKEN_WAY, Duplex, Side, Stall};
use crate::aggregate::letter::{Berth, Carrier, Letter, NO_RANK};
use crate::aggregate::message::{Breach, Terms};
use crate::aggregate::{MOST_CHILDREN, draw_number};
use crate::seal::Secret;
use crate::stream::{Counts, sooner};

/// A child that has been quiet for so long is pinged. Its thread answers, also while its program computes.
const QUIET: Duration = Duration::from_secs(3);
/// Then its host is asked this often whether it has ended.
const KNOCKING_INTERVAL: Duration = Duration::from_secs(1);

/// What a child is told that was given up, should it ask after all.
const WAS_SILENT: &str = "has given the session up: the job was silent for longer than --patience allows";
const SEEMED_DEAD: &str = "took a child for dead, since a firewall refused a packet to it";

/// An aggregator's endpoints, by [`Carrier`].
pub type Wires = [Box<dyn Datagrams>];

/// Which of a session's streams a packet is for.
#[derive(Clone, Copy)]
pub enum Way {
    Child(usize),
    Parent,
}

/// The streams to a child or to the parent.
pub struct Link {
    pub duplex: Duplex,
    pub carrier: Carrier,
    stall: Stall,
}

struct Seat {
    link: Link,
    grant: Berth,
    /// Whence its letters come.
    caller: Address,
    /// Absent for an aggregator.
    rank: Option<u32>,
    heard_at: Instant,
    /// When it is next looked after.
    review_at: Instant,
}

pub struct Session {
    pub id: [u8; 16],
    pub claim: Claim,
    /// When it next wants to be flushed.
    pub due: Option<Instant>,
    terms: Terms,
    seats: Vec<Option<Seat>>,
    /// What it calls itself at the parent. The top has none.
    instance: Option<u64>,
    parent: Option<Link>,
    pool: Pool,
    message: Vec<u8>,
    /// Why it cannot go on, as the rest of a sentence about the aggregator.
    pub failure: Option<String>,
    /// Why it has given up a child that did not close.
    pub desertion: Option<&'static str>,
}

impl Session {
    /// What the session that a letter asks for would take, if it makes sense.
    pub fn claim(letter: &mut Letter, key: usize, wires: &Wires) -> Result<Claim, String> {
        let links = letter.hops[letter.level.into()..letter.levels.into()].iter().take(2);
        let fits = links.clone().all(|hop| {
            wires.get(hop.carrier() as usize).is_some_and(|wire| letter.terms.suit(wire.longest()))
        });
        let (links, hop) = (links.len() as u64, *letter.hop());
        if !fits || hop.position >= hop.children || usize::from(hop.children) > MOST_CHILDREN {
            return Err("cannot serve on the terms that it was asked for".into());
        }
        let each = Pool::bytes_per_child(&letter.terms) + Duplex::bytes(&letter.terms);
        Ok(Claim { key, job: letter.job, bytes: (u64::from(hop.children) + links - 1) * each })
    }

    pub fn new(letter: &mut Letter, claim: Claim) -> Result<Self, String> {
        let (children, is_top) = (letter.hop().children.into(), letter.is_at_last_level());
        Ok(Self {
            id: letter.session,
            claim,
            due: None,
            terms: letter.terms,
            seats: (0..children).map(|_| None).collect(),
            instance: (!is_top).then(draw_number).transpose().map_err(|error| error.to_string())?,
            parent: None,
            pool: Pool::new(letter.terms, children, is_top),
            message: Vec::new(),
            failure: None,
            desertion: None,
        })
    }

    pub fn children(&self) -> usize {
        self.seats.len()
    }

    /// Seats the child that sent a letter, unless it has been, and returns what its packets are marked with.
    pub fn seat(&mut self, letter: &mut Letter, wires: &Wires, now: Instant) -> Result<(u64, Way), String> {
        let (hop, theirs) = (*letter.hop(), letter.berth);
        let ours = (self.terms, self.seats.len(), self.instance.is_none());
        if ours != (letter.terms, hop.children.into(), letter.is_at_last_level()) {
            return Err("was told different things by the team's members".into());
        }
        let (position, carrier) = (usize::from(hop.position), hop.carrier());
        if self.seats[position].is_none() {
            let drawn = draw_number().and_then(|conduit| Ok((conduit, Secret::draw()?)));
            let (conduit, secret) = drawn.map_err(|error| error.to_string())?;
            let berth = Berth::at(&*wires[carrier as usize], theirs.instance);
            // All children send to one endpoint.
            let grant = Berth { conduit, secret, depth: berth.depth / u32::from(hop.children), ..berth };
            let address = if carrier == Carrier::Ud { theirs.address } else { hop.caller };
            let duplex = Duplex::new(Side::Parent, &grant, address, theirs.depth, &self.terms);
            self.seats[position] = Some(Seat {
                link: Link { duplex, carrier, stall: Stall::default() },
                grant,
                caller: hop.caller,
                rank: Some(hop.rank).filter(|&rank| rank != NO_RANK),
                heard_at: now,
                review_at: now + QUIET,
            });
        }
        let grant = self.grant(letter).filter(|grant| grant.instance == theirs.instance);
        Ok((grant.ok_or("has given this seat to another child")?.conduit, Way::Child(position)))
    }

    /// For the child that a letter came from.
    pub fn grant(&self, letter: &mut Letter) -> Option<Berth> {
        self.seats.get(usize::from(letter.hop().position))?.as_ref().map(|seat| seat.grant)
    }

    /// How it asks the parent for a seat.
    pub fn berth(&self, wire: &dyn Datagrams) -> Option<Berth> {
        self.instance.map(|instance| Berth::at(wire, instance))
    }

    /// Whether the parent's answer is to this session's own request.
    pub fn has_asked_for(&self, grant: &Berth) -> bool {
        self.instance == Some(grant.instance)
    }

    /// Takes its seat at the parent, unless it has.
    pub fn attach(&mut self, grant: &Berth, carrier: Carrier, parent: Address) -> u64 {
        let address = if carrier == Carrier::Ud { grant.address } else { parent };
        let link = self.parent.get_or_insert_with(|| {
            let duplex = Duplex::new(Side::Child, grant, address, grant.depth, &self.terms);
            Link { duplex, carrier, stall: Stall::default() }
        });
        link.duplex.conduit()
    }

    fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.seats.iter_mut().flatten().map(|seat| &mut seat.link).chain(&mut self.parent)
    }

    /// Notes that a letter has come that way, and adds to it the ranks that its piece lacks here.
    pub fn hear(&mut self, way: Way, letter: &mut Letter, now: Instant) {
        let (link, whom) = match way {
            Way::Parent => (self.parent.as_mut(), "its parent"),
            Way::Child(child) => {
                let missing = self.pool.missing(letter.piece);
                let seats = self.seats.iter().enumerate().filter(|(child, _)| missing & 1 << child != 0);
                let ranks = seats.filter_map(|(_, seat)| seat.as_ref()?.rank);
                let blanks = letter.missing.iter_mut().filter(|rank| **rank == NO_RANK);
                blanks.zip(ranks).for_each(|(blank, rank)| *blank = rank);
                // Anybody can repeat a letter, which then says nothing of the child.
                let seat = self.seats.get_mut(child).and_then(Option::as_mut);
                (seat.filter(|seat| seat.caller == letter.hop().caller).map(|seat| &mut seat.link), "a child")
            }
        };
        let Some(link) = link else { return };
        if link.stall.note(link.duplex.backlog(), now) {
            self.failure = Some(format!("cannot reach {whom}: {BROKEN_WAY}"));
        } else if link.duplex.has_closed() && self.desertion.is_some() && matches!(way, Way::Child(_)) {
            self.failure = self.desertion.map(Into::into);
        }
    }

    /// False if the packet was of no use.
    pub fn receive(&mut self, way: Way, packet: &mut [u8], now: Instant, compute: &mut dyn Compute) -> bool {
        let (received, whom) = match (way, &mut self.parent) {
            _ if self.failure.is_some() => return false,
            (Way::Parent, None) => return false,
            (Way::Parent, Some(link)) => {
                (link.duplex.receive(packet, now, |message| self.pool.relay(message)), "its parent")
            }
            (Way::Child(child), _) => {
                let Some(seat) = &mut self.seats[child] else { return false };
                let received = seat
                    .link
                    .duplex
                    .receive(packet, now, |message| self.pool.contribute(child, message, compute));
                if received == Ok(true) {
                    (seat.heard_at, seat.review_at) = (now, now + QUIET);
                }
                (received, "a child")
            }
        };
        received.unwrap_or_else(|Breach(what)| {
            self.failure = Some(format!("has ended the session: {whom} sent {what}"));
            true
        })
    }

    /// Closes the seats of children that have ended. Silence proves nothing, since a rank may be stopped: only
    /// if all have been silent for longer than `patience` are they given up.
    pub fn review(&mut self, host: &mut dyn Host, patience: Duration, now: Instant) {
        let is_silent = self.seats.iter().flatten().all(|seat| now.duration_since(seat.heard_at) >= patience);
        for seat in self.seats.iter_mut().flatten() {
            let duplex = &mut seat.link.duplex;
            if now < seat.review_at || duplex.has_closed() {
                continue;
            }
            seat.review_at = now + KNOCKING_INTERVAL;
            if duplex.backlog().is_none() {
                duplex.ping();
            } else if is_silent || host.has_ended(&seat.caller) {
                duplex.close(now);
                self.desertion = Some(if is_silent { WAS_SILENT } else { SEEMED_DEAD });
            }
        }
    }

    /// Whether it has failed, or every child that came has gone.
    pub fn is_over(&self) -> bool {
        self.failure.is_some() || self.seats.iter().flatten().all(|seat| seat.link.duplex.has_closed())
    }

    /// Says farewell at the next flush, and returns what its packets were marked with.
    pub fn close(&mut self, now: Instant) -> Vec<u64> {
        self.links().for_each(|link| link.duplex.close(now));
        self.links().map(|link| link.duplex.conduit()).collect()
    }

    /// The way to the parent, if it has one.
    pub fn into_parent(self) -> Option<Link> {
        self.parent
    }

    /// Sends what is due.
    pub fn flush(&mut self, wires: &mut Wires, now: Instant, counts: &mut Counts) {
        let Self { pool, message, due, .. } = self;
        let mut flush = |link: &mut Link, next: &mut dyn FnMut(&mut Vec<u8>) -> bool| {
            link.duplex.flush(&mut *wires[link.carrier as usize], now, counts, message, next)
        };
        *due = self.parent.as_mut().and_then(|link| flush(link, &mut |into| pool.next_up(into)));
        for (child, seat) in self.seats.iter_mut().enumerate() {
            let Some(seat) = seat else { continue };
            *due = sooner(*due, flush(&mut seat.link, &mut |into| pool.next_down(child, into)));
            *due = sooner(*due, Some(seat.review_at).filter(|_| !seat.link.duplex.has_closed()));
        }
    }
}
