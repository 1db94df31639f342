//! Who adds to whom.

use unisono_core::{ContextRank, RankMap, TeamRank};

use super::MOST_CHILDREN;

/// One member's place in a tree that is filled level by level, with the first member at its root.
pub struct Tree {
    /// With this member's place among its children.
    pub(super) parent: Option<(Neighbour, usize)>,
    pub(super) children: Vec<Neighbour>,
}

#[derive(Clone, Copy)]
pub struct Neighbour {
    /// Its number in the party.
    pub member: usize,
    pub rank: ContextRank,
}

impl Tree {
    /// # Panics
    /// Unless the radix is from 1 to [`MOST_CHILDREN`].
    pub fn new(members: &RankMap, me: usize, radix: usize) -> Self {
        assert!((1..=MOST_CHILDREN).contains(&radix));
        let neighbour = |member| Neighbour { member, rank: members.get(TeamRank(member as u32)) };
        let children = (me * radix + 1..members.size() as usize).take(radix).map(neighbour).collect();
        Self { parent: me.checked_sub(1).map(|at| (neighbour(at / radix), at % radix)), children }
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.parent.iter().map(|&(parent, _)| parent).chain(self.children.iter().copied())
    }
}
