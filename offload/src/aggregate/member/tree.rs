//! Who is whose child, and in what order. Each member works it out from the chains of all.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use unisono_core::Datagrams;

use crate::aggregate::letter::{Berth, Carrier, Errand, Letter, NO_RANK};
use crate::aggregate::{MOST_CHILDREN, MOST_LEVELS};

/// One aggregator, as a member's greeting found it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stop {
    aggregator: u64,
    rate: f64,
    longest: u32,
    is_ud: u32,
}

/// The aggregators from one member to the top.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chain {
    stops: [Stop; MOST_LEVELS],
    levels: u32,
    rank: u32,
}

impl Chain {
    /// From the answer to the greeting of that rank of the job.
    pub fn new(greeted: &Letter, rank: u32) -> Self {
        let stops = greeted.hops.map(|hop| Stop {
            aggregator: hop.aggregator,
            rate: hop.rate,
            longest: hop.longest,
            is_ud: hop.is_ud,
        });
        Self { stops, levels: greeted.levels.into(), rank }
    }

    /// How many aggregators there are.
    pub fn levels(&self) -> usize {
        (self.levels as usize).clamp(1, MOST_LEVELS)
    }

    /// What carries the member's own data.
    pub fn carrier(&self) -> Carrier {
        if self.stops[0].is_ud == 0 { Carrier::Udp } else { Carrier::Ud }
    }

    /// The bytes that the slowest takes in a nanosecond.
    pub fn rate(&self) -> f64 {
        self.below(0).iter().map(|stop| stop.rate).fold(f64::INFINITY, f64::min)
    }

    /// Without so many at the top.
    fn below(&self, skipped: usize) -> &[Stop] {
        &self.stops[..self.levels().saturating_sub(skipped)]
    }

    /// Each aggregator of those, and the child by which the member reaches it.
    fn edges(&self, skipped: usize) -> impl Iterator<Item = (u64, Child)> {
        let aggregators = || self.below(skipped).iter().map(|stop| stop.aggregator);
        aggregators().zip([Child::Rank(self.rank)].into_iter().chain(aggregators().map(Child::Aggregator)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Child {
    Rank(u32),
    Aggregator(u64),
}

/// A party's aggregators, up to the lowest that is above all its members.
pub struct Tree {
    /// At each level above this member: the children, and the place among them of the one below.
    seats: Vec<(usize, usize)>,
    rank: u32,
    /// The most children of one aggregator.
    pub fan_in: usize,
    /// The bytes that the slowest takes in a nanosecond.
    pub rate: f64,
    /// The longest packet that every link takes.
    pub longest: usize,
    /// Whether some link is UD.
    pub has_ud: bool,
}

impl Tree {
    /// Children are in the order of their first members.
    pub fn new(chains: &[Chain], me: usize) -> Result<Self, String> {
        let top = |chain: &Chain, skipped| chain.below(skipped).last().map(|stop| stop.aggregator);
        let stray = |skipped| {
            let first = top(&chains[0], skipped);
            chains.iter().find(|chain| first.is_none() || top(chain, skipped) != first)
        };
        if let Some(stray) = stray(0) {
            return Err(format!(
                "the aggregators of ranks {} and {} have no common top; give them one with `unisono aggregate --parent`",
                chains[0].rank, stray.rank
            ));
        }
        let skipped = (1..).take_while(|&skipped| stray(skipped).is_none()).count();
        let mut children = FxHashMap::<u64, Vec<Child>>::default();
        for chain in chains {
            for (aggregator, child) in chain.edges(skipped) {
                let children = children.entry(aggregator).or_default();
                if !children.contains(&child) {
                    children.push(child);
                }
                if children.len() > MOST_CHILDREN {
                    return Err(format!(
                        "an aggregator above rank {} would have more than {MOST_CHILDREN} children; \
                         make a tree with `unisono aggregate --parent`",
                        chain.rank
                    ));
                }
            }
        }
        let seats = chains[me].edges(skipped).map(|(aggregator, child)| {
            let children = &children[&aggregator];
            (children.len(), children.iter().take_while(|&&other| other != child).count())
        });
        let stops = || chains.iter().flat_map(|chain| chain.below(skipped));
        Ok(Self {
            seats: seats.collect(),
            rank: chains[me].rank,
            fan_in: children.values().map(Vec::len).max().unwrap_or(0),
            rate: stops().map(|stop| stop.rate).fold(f64::INFINITY, f64::min),
            longest: stops().map(|stop| stop.longest as usize).min().unwrap_or(0),
            has_ud: stops().any(|stop| stop.is_ud != 0),
        })
    }

    /// The member's request for its seats, given the answer to its greeting and the endpoint for its data.
    pub fn petition(&self, greeted: &Letter, wire: &dyn Datagrams) -> Letter {
        let mut letter = Letter::new(Errand::Join);
        (letter.hops, letter.berth) = (greeted.hops, Berth::at(wire, 0));
        for (hop, &(children, position)) in letter.hops.iter_mut().zip(&self.seats) {
            (hop.children, hop.position, hop.rank) = (children as u16, position as u16, NO_RANK);
        }
        (letter.levels, letter.hops[0].rank) = (self.seats.len() as u8, self.rank);
        letter
    }
}
