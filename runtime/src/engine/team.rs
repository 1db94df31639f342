//! What the engine knows of a team. Making one takes no communication and no shared memory.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unisono_algorithms::{Algorithm, Position};
use unisono_core::{
    Call, Channel, ContextRank, Error, Key, Kind, MAX_TEAM_SIZE, Part, RankMap, Result, TeamRank, TeamSlot,
};

use super::memo::Marks;
use super::routes::Routes;
use super::trial::Trial;
use crate::arguments::Geometry;

/// Which collectives a team takes. All members pass the same.
///
/// Every team has endpoints, windows and children, and takes the calls that set those up
/// ([`on_any_route`](crate::Collective::on_any_route)). It reserves nothing for them until they are used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Usage {
    /// All of them.
    #[default]
    Full,
    /// Only barriers.
    Barriers,
    /// None.
    PointToPoint,
}

impl Usage {
    /// Fails unless a team with this usage takes that collective.
    #[inline]
    pub fn admit(self, kind: Kind) -> Result<()> {
        let purpose = match (self, kind) {
            (Self::Full, _) | (Self::Barriers, Kind::Barrier) => return Ok(()),
            (Self::Barriers, _) => "barriers",
            (Self::PointToPoint, _) => "point-to-point calls",
        };
        Err(Error::invalid(format_args!(
            "the team was made for {purpose} only; make a full team of its members"
        )))
    }
}

/// What messages call a team. It is spelt out only for those.
#[derive(Clone)]
pub enum Name {
    Given(String),
    Id(u64),
    Members,
}

impl Name {
    fn spelt(&self, members: &RankMap) -> String {
        match self {
            Self::Given(name) => name.clone(),
            Self::Id(id) => format!("id {id}"),
            Self::Members => members.to_string(),
        }
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self::Given(name.to_owned())
    }
}

/// The cells are touched only while the engine is held.
pub struct TeamState {
    pub name: Name,
    pub members: RankMap,
    pub me: TeamRank,
    pub size: u32,
    pub channel: Channel,
    pub usage: Usage,
    /// How many teams were made in the same way before it. All members know.
    pub elders: u64,
    /// Why all members decline every call, if they do.
    pub unreachable: Option<Error>,
    pub routes: RefCell<Routes>,
    pub marks: Marks,
    /// The first error of any call. The members' streams cannot be trusted after it.
    pub failure: OnceCell<Error>,
    /// Calls that have started and not ended.
    pub running: Cell<usize>,
    /// A stall has been reported, and no call has moved since.
    pub has_warned: Cell<bool>,
    /// If this is a pair that carries tagged messages, the members of its team, whose numbers errors use.
    pub whole: Option<RankMap>,
    /// What a device's back end keeps for it.
    pub slot: OnceCell<TeamSlot>,
    /// The parts of it for which scripts have run collectives. They only plan, and their tasks point to them.
    pub crews: RefCell<FxHashMap<Channel, Box<TeamState>>>,
    /// Of each offloaded route that it has wanted.
    pub trials: RefCell<FxHashMap<Algorithm, Trial>>,
    label: OnceCell<Arc<str>>,
    sequence: Cell<u32>,
    tagged: RefCell<FxHashMap<u32, u32>>,
}

impl TeamState {
    /// A full team.
    pub fn new(name: Name, members: RankMap, me: TeamRank, channel: Channel) -> Self {
        let size = members.size();
        let too_large = || Error::unsupported(format_args!("a team has at most {MAX_TEAM_SIZE} ranks"));
        Self {
            name,
            size,
            members,
            me,
            channel,
            usage: Usage::Full,
            elders: 0,
            unreachable: (size > MAX_TEAM_SIZE).then(too_large),
            marks: Marks::default(),
            routes: RefCell::default(),
            failure: OnceCell::new(),
            running: Cell::new(0),
            has_warned: Cell::new(false),
            whole: None,
            slot: OnceCell::new(),
            crews: RefCell::default(),
            trials: RefCell::default(),
            label: OnceCell::new(),
            sequence: Cell::new(0),
            tagged: RefCell::default(),
        }
    }

    /// Its name in a trace.
    pub fn label(&self) -> Arc<str> {
        Arc::clone(self.label.get_or_init(|| self.name.spelt(&self.members).into()))
    }

    /// Fails if no member takes such a call on this team.
    pub fn admit(&self, call: &Call<'_>) -> Result<()> {
        self.unreachable.clone().map_or(Ok(()), Err)?;
        if call.any_route { Ok(()) } else { self.usage.admit(call.kind) }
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

    pub fn retire_tag(&self, tag: u32) {
        self.tagged.borrow_mut().remove(&tag);
    }

    #[inline(never)]
    fn next_tagged(&self, tag: u32) -> u32 {
        let mut tagged = self.tagged.borrow_mut();
        let next = tagged.entry(tag).or_default();
        std::mem::replace(next, next.wrapping_add(1))
    }

    fn tag_channel(&self, tag: u32) -> Channel {
        // Children start from 0, 1 or 8.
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
        let name = self.name.spelt(&self.members);
        if self.whole.is_some() {
            return write!(f, "the way {name}");
        }
        write!(f, "team \"{name}\" ({} rank{})", self.size, if self.size == 1 { "" } else { "s" })
    }
}
