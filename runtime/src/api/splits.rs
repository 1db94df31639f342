//! The ways to make a team's children. A child may outlive its parent.

use unisono_core::{Error, Result};

use super::{Collective, Members, Stub, Team, Threading};
use crate::engine::{Name, Usage};

impl<M: Threading> Team<M> {
    /// A [`Stub`] of some of these ranks, of which this rank need not be one. [`Stub::team`] makes a team of it,
    /// for any [`Usage`].
    #[inline]
    pub fn stub(&self, members: Members<'_>) -> Result<Stub<M>> {
        self.as_ref().stub(members).map_err(|error| self.as_parent(error))
    }

    /// A full team of some of these ranks. Only they call this, and it neither waits nor communicates.
    ///
    /// Children with the same members are told apart by the order in which they are made, so that order must be
    /// the same on each member.
    pub fn subteam(&self, members: Members<'_>) -> Result<Self> {
        self.stub(members)?.team(Usage::Full).map_err(|error| self.as_parent(error))
    }

    /// [`Team::subteam`], told apart from children with the same members by an id that all of them pass.
    /// Children with different ids may be made in any order, and an id may be used again.
    pub fn subteam_with_id(&self, members: Members<'_>, id: u64) -> Result<Self> {
        self.stub(members)?.team_with_id(Usage::Full, id).map_err(|error| self.as_parent(error))
    }

    /// This rank's row and column, each for its own usage, when the members fill rows of `width` ranks. The last
    /// row may be short. It neither waits nor communicates.
    ///
    /// To leave an axis a stub, call [`Stub::split_2d`] on [`Team::as_ref`], and [`Stub::team`] on the other.
    pub fn split_2d(&self, width: u32, usages: [Usage; 2]) -> Result<[Self; 2]> {
        let lines = self.as_ref().split_2d(width).map_err(|error| self.as_parent(error))?;
        Ok(teams_of(lines.expect("the rows hold every member"), usages))
    }

    /// The teams of the [lines](Members::lines) through this rank along x, y and z, each for its own usage.
    /// `None` if the grid is full before this rank's turn comes. It neither waits nor communicates.
    pub fn split_3d(&self, ranges: [u32; 3], usages: [Usage; 3]) -> Result<Option<[Self; 3]>> {
        let lines = self.as_ref().split_3d(ranges).map_err(|error| self.as_parent(error))?;
        Ok(lines.map(|lines| teams_of(lines, usages)))
    }

    /// Makes a full team of the ranks that pass the same colour, in the order of their keys and then of their
    /// ranks here. All members call this; one that passes no colour joins no team.
    pub fn split(&self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        let mine = [colour.map_or(-1, i64::from), key];
        let mut all = vec![0; 2 * self.size() as usize];
        self.run(Collective::allgather(&mine, &mut all).on_any_route())?;
        let birth = self.as_ref().lineage.split();
        if colour.is_none() {
            return Ok(None);
        }
        let mut ranks: Vec<u32> =
            (0..self.size()).filter(|&rank| all[2 * rank as usize] == mine[0]).collect();
        ranks.sort_by_key(|&rank| all[2 * rank as usize + 1]);
        let stub = self.stub(Members::Listed(&ranks))?;
        Ok(Some(stub.born(birth, Name::Members, stub.require_membership()?, Usage::Full)))
    }

    #[cold]
    fn as_parent(&self, error: Error) -> Error {
        error.within(format_args!("a child of {}", self.state()))
    }
}

fn teams_of<M: Threading, const AXES: usize>(
    lines: [Stub<M>; AXES],
    usages: [Usage; AXES],
) -> [Team<M>; AXES] {
    std::array::from_fn(|axis| lines[axis].team(usages[axis]).expect("a rank lies on its own lines"))
}
