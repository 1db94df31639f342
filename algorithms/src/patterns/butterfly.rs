//! Exchanges in groups, at growing distances, for any team size.

use std::ops::Range;

use super::{Stage, aligned, leader, stages};
use crate::Position;

/// The most ranks, up to `size`, that fill all groups: a power of the radix, times a narrower last stage.
pub fn seats(size: u32, radix: u32) -> u32 {
    size - size % radix.pow(size.ilog(radix))
}

/// A butterfly as one rank sees it.
///
/// Where ranks outnumber seats, the first seats are shared by two neighbours. One of them sits out: it
/// hands its data to its twin beforehand, and gets its result afterwards.
pub struct Butterfly {
    me: Position,
    radix: u32,
    pub seats: u32,
    pub seat: u32,
}

impl Butterfly {
    pub fn new(me: Position, radix: u32) -> Self {
        let mut butterfly = Self { me, radix, seats: seats(me.size, radix), seat: 0 };
        butterfly.seat = butterfly.seat_of(me.rank());
        butterfly
    }

    pub fn stages(&self) -> impl DoubleEndedIterator<Item = Stage> + use<> {
        stages(self.seats, self.radix)
    }

    pub fn is_last(&self, stage: Stage) -> bool {
        stage.reach() == self.seats
    }

    pub fn seat_of(&self, rank: u32) -> u32 {
        rank - (rank.div_ceil(2)).min(self.shared_seats())
    }

    /// The rank that takes part for a seat.
    pub fn player(&self, seat: u32) -> u32 {
        leader(&self.ranks_in(seat..seat + 1), self.me.root.0)
    }

    /// The rank that takes part for this one, if this one sits out.
    pub fn proxy(&self) -> Option<u32> {
        Some(self.player(self.seat)).filter(|&player| player != self.me.rank())
    }

    /// The ranks in this rank's seat.
    pub fn seatmates(&self) -> Range<u32> {
        self.ranks_in(self.seat..self.seat + 1)
    }

    /// The other rank in this rank's seat.
    pub fn twin(&self) -> Option<u32> {
        self.seatmates().find(|&rank| rank != self.me.rank())
    }

    /// The players that exchange with each other in a stage, this rank among them, in rank order.
    pub fn group(&self, stage: Stage) -> impl Iterator<Item = u32> {
        let first = aligned(self.seat, stage.reach()).start + self.seat % stage.distance;
        (0..stage.width).map(move |member| self.player(first + member * stage.distance))
    }

    /// The [`group`](Self::group) without this rank.
    pub fn peers(&self, stage: Stage) -> impl Iterator<Item = u32> {
        self.group(stage).filter(|&rank| rank != self.me.rank())
    }

    /// The ranks that a player has heard from before a stage.
    pub fn heard_by(&self, player: u32, stage: Stage) -> Range<u32> {
        self.ranks_in(aligned(self.seat_of(player), stage.distance))
    }

    fn ranks_in(&self, seats: Range<u32>) -> Range<u32> {
        let first_rank = |seat: u32| seat + seat.min(self.shared_seats());
        first_rank(seats.start)..first_rank(seats.end)
    }

    fn shared_seats(&self) -> u32 {
        self.me.size - self.seats
    }
}
