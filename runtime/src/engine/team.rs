//! What the engine knows of a team. Making one takes no communication and no shared memory.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt;

use rustc_hash::FxHashMap;
use unisono_algorithms::{Algorithm, Position};
use unisono_core::{Channel, ContextRank, Error, Key, Kind, Part, RankMap, TeamRank, TeamSlot};

use super::routes::Routes;
use super::trial::Trial;
use crate::arguments::Geometry;
use crate::executor::Pace;

/// Teams that are rebuilt after a failure will count up from this.
const FIRST_EPOCH: u16 = 0;

/// The cells are touched only while the engine is held.
pub struct TeamState {
    pub name: String,
    pub members: RankMap,
    pub me: TeamRank,
    pub size: u32,
    pub channel: Channel,
    /// Why all members decline every call, if they do.
    pub unreachable: Option<Error>,
    pub pace: Pace,
    pub routes: RefCell<Routes>,
    /// The first error of any call. The members' streams cannot be trusted after it.
    pub failure: OnceCell<Error>,
    /// Calls that have started and not ended.
    pub running: Cell<usize>,
    /// A stall has been reported, and no call has moved since.
    pub has_warned: Cell<bool>,
    /// If this is a pair that carries tagged messages, the members of its team, whose numbers errors use.
    pub whole: Option<RankMap>,
    /// What a device's back end keeps for it.
    pub slot: TeamSlot,
    /// The parts of it for which scripts have run collectives. They only plan, and their tasks point to them.
    pub crews: RefCell<FxHashMap<Channel, Box<TeamState>>>,
    /// Of each offloaded route that it has wanted.
    pub trials: RefCell<FxHashMap<Algorithm, Trial>>,
    sequence: Cell<u32>,
    tagged: RefCell<FxHashMap<u32, u32>>,
    /// How often each child has been made, by the digest of its id and members.
    generations: RefCell<HashMap<Channel, u64>>,
}

impl TeamState {
    pub fn new(name: String, members: RankMap, me: TeamRank, channel: Channel, pace: Pace) -> Self {
        Self {
            name,
            size: members.size(),
            members,
            me,
            channel,
            unreachable: None,
            pace,
            routes: RefCell::new(Routes::new()),
            failure: OnceCell::new(),
            running: Cell::new(0),
            has_warned: Cell::new(false),
            whole: None,
            slot: TeamSlot::default(),
            crews: RefCell::default(),
            trials: RefCell::default(),
            sequence: Cell::new(0),
            tagged: RefCell::default(),
            generations: RefCell::default(),
        }
    }

    /// The channel of a new child. All its members arrive at the same one without talking.
    pub fn child_channel(&self, members: &RankMap, id: Option<u64>) -> Channel {
        let lineage = self.channel.derive(id.is_some().into()).derive(id.unwrap_or(0));
        let identity = members.digest(lineage);
        let mut generations = self.generations.borrow_mut();
        let generation = generations.entry(identity).or_default();
        *generation += 1;
        identity.derive(*generation).derive(FIRST_EPOCH.into())
    }

    /// The channel of the pair that carries one member's tagged messages to another.
    pub fn pair_channel(&self, ends: &RankMap) -> Channel {
        ends.digest(self.channel.derive(3))
    }

    pub fn for_messages_of(self, team: &Self) -> Self {
        Self { whole: Some(team.members.clone()), ..self }
    }

    /// What the team's active messages with that id are sent to.
    pub fn handler_address(&self, id: u32) -> Channel {
        self.channel.derive(4).derive(id.into())
    }

    /// The number by which the caller knows a member.
    pub fn number_of(&self, rank: ContextRank) -> Option<TeamRank> {
        self.whole.as_ref().unwrap_or(&self.members).position(rank)
    }

    pub fn position(&self, kind: Kind, geometry: &Geometry) -> Position {
        Position { kind, me: self.me, size: self.size, root: geometry.root, in_place: geometry.in_place }
    }

    /// Numbers a call.
    #[inline(always)]
    pub fn next_key(&self, tag: Option<u32>) -> Key {
        let (channel, sequence) = match tag {
            None => (self.channel, self.sequence.replace(self.sequence.get().wrapping_add(1))),
            Some(tag) => (self.tag_channel(tag), self.next_tagged(tag)),
        };
        Key { channel, sequence, part: Part::default() }
    }

    #[inline(never)]
    fn next_tagged(&self, tag: u32) -> u32 {
        let mut tagged = self.tagged.borrow_mut();
        let next = tagged.entry(tag).or_default();
        std::mem::replace(next, next.wrapping_add(1))
    }

    fn tag_channel(&self, tag: u32) -> Channel {
        // Children start from 0 or 1.
        self.channel.derive(2).derive(tag.into())
    }

    /// Every channel that this team has used.
    pub fn channels(&self) -> std::collections::HashSet<Channel> {
        self.tagged.borrow().keys().map(|&tag| self.tag_channel(tag)).chain([self.channel]).collect()
    }

    /// What a member's report of the team's failure is matched by.
    pub fn failure_key(&self) -> Key {
        Key { channel: self.channel, sequence: 0, part: Part::FAILURE }
    }
}

impl fmt::Display for TeamState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.whole.is_some() {
            return write!(f, "the way {}", self.name);
        }
        write!(f, "team {:?} ({} rank{})", self.name, self.size, if self.size == 1 { "" } else { "s" })
    }
}
