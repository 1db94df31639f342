//! Teams that are only arithmetic, and the step from one of those to a real team.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use unisono_core::{Error, RankMap, Result, TeamRank};

use super::context::Owner;
use super::lineage::{Birth, Lineage};
use super::{Members, Single, Team, Threading};
use crate::engine::{Name, TeamState, Usage};

/// An ordered set of ranks that cannot communicate. It translates ranks, and is a parent of any kind of team.
///
/// Any rank makes and drops one, at any time and whether or not it is a member: no other rank can tell. A team
/// that is made through stubs is the same as if it were made straight from their nearest real ancestor.
///
/// ```
/// use unisono::{Members, Usage};
/// # let context = unisono::Context::new()?;
/// # let world = context.world();
///
/// let even = world.stub(Members::Strided { start: 0, stride: 2, size: world.size().div_ceil(2) })?;
/// assert_eq!(world.as_ref().translate(0, &even), Some(0));
/// if let Some([row, column]) = even.split_2d(4)? {
///     row.team(Usage::Barriers)?.barrier()?;
///     assert_eq!(column.translate(0, &even), row.rank());
/// }
/// # Ok::<(), unisono::Error>(())
/// ```
pub struct Stub<M: Threading = Single> {
    pub(super) lineage: Arc<Lineage>,
    members: RankMap,
    rank: Option<TeamRank>,
    threading: PhantomData<M>,
}

impl<M: Threading> Stub<M> {
    /// The stub of a new team's own members, from which its descendants come.
    pub(super) fn founded_by(owner: Arc<Owner>, team: &TeamState) -> Self {
        let lineage = Arc::new(Lineage::new(owner, team.members.get(team.me), team.channel));
        Self { lineage, members: team.members.clone(), rank: Some(team.me), threading: PhantomData }
    }

    /// This rank's number, if it is a member.
    #[inline]
    pub fn rank(&self) -> Option<u32> {
        self.rank.map(|rank| rank.0)
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.members.size()
    }

    /// The number that a member has in a team or stub of the same context, if it is in both.
    #[inline]
    pub fn translate(&self, rank: u32, into: &impl AsRef<Self>) -> Option<u32> {
        let member = (rank < self.size()).then(|| self.members.get(TeamRank(rank)))?;
        into.as_ref().members.position(member).map(|rank| rank.0)
    }

    /// A stub of some of these ranks.
    #[inline]
    pub fn stub(&self, members: Members<'_>) -> Result<Self> {
        let members = members.of(&self.members)?;
        let rank = members.position(self.lineage.me);
        Ok(Self { lineage: Arc::clone(&self.lineage), members, rank, threading: PhantomData })
    }

    /// This rank's row and column, when the members fill rows of `width` ranks. The last row may be short.
    /// `None` if this rank is no member.
    pub fn split_2d(&self, width: u32) -> Result<Option<[Self; 2]>> {
        self.lines([width, u32::MAX])
    }

    /// The [lines](Members::lines) through this rank along x, y and z, when the members fill a grid with these
    /// ranges. `None` if this rank is no member, or if the grid is full before its turn comes.
    pub fn split_3d(&self, ranges: [u32; 3]) -> Result<Option<[Self; 3]>> {
        self.lines(ranges)
    }

    /// A real team of these members. Only they call this, and it neither waits nor communicates.
    ///
    /// Teams of the same members and the same nearest real ancestor are told apart by the order in which they
    /// are made, so that order must be the same on each member. All other teams may be made in any order.
    pub fn team(&self, usage: Usage) -> Result<Team<M>> {
        let me = self.require_membership()?;
        Ok(self.born(self.lineage.child(&self.members, None), Name::Members, me, usage))
    }

    /// [`Stub::team`], told apart from teams with the same members by an id that all of them pass. Teams with
    /// different ids may be made in any order, and an id may be used again.
    pub fn team_with_id(&self, usage: Usage, id: u64) -> Result<Team<M>> {
        let me = self.require_membership()?;
        Ok(self.born(self.lineage.child(&self.members, Some(id)), Name::Id(id), me, usage))
    }

    pub(super) fn require_membership(&self) -> Result<TeamRank> {
        self.rank
            .ok_or_else(|| Error::invalid("this rank is not among the members; only members make a team"))
    }

    pub(super) fn born(&self, birth: Birth, name: Name, me: TeamRank, usage: Usage) -> Team<M> {
        let mut state = TeamState::new(name, self.members.clone(), me, birth.channel(&self.members));
        (state.usage, state.elders) = (usage, birth.elders);
        Team::new(Arc::clone(&self.lineage.owner), state)
    }

    fn lines<const AXES: usize>(&self, ranges: [u32; AXES]) -> Result<Option<[Self; AXES]>> {
        let lines = Members::lines(ranges, self.size(), self.rank().unwrap_or(u32::MAX))?;
        Ok(lines.map(|lines| lines.map(|line| self.stub(line).expect("a line lies within its grid"))))
    }
}

impl<M: Threading> AsRef<Self> for Stub<M> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<M: Threading> Clone for Stub<M> {
    fn clone(&self) -> Self {
        Self { lineage: Arc::clone(&self.lineage), members: self.members.clone(), ..*self }
    }
}

impl<M: Threading> fmt::Debug for Stub<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the stub of ranks {}", self.members)
    }
}
