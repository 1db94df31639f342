//! Which ranks cross the network for their nodes.

use unisono_core::{Kind, Placement, TeamRank};

use crate::Position;

/// The rails of a team, as one rank sees them.
///
/// A rail joins one rank of each node, its gate there. Where a node has more members than there are rails,
/// the rest ride with its gates in turn. The root is a gate of rail 0, unless the gates are fixed.
pub struct Rails<'a> {
    me: Position,
    placement: &'a Placement,
    roots_node: u32,
    /// How many members of its node have a lower rank than the root.
    roots_index: u32,
    pub count: u32,
    pub node: u32,
    /// The rail that this rank is a gate of, or rides on.
    pub own: u32,
}

impl<'a> Rails<'a> {
    /// No node has fewer than `count` members. If the gates `are_fixed`, they are the same for every root.
    pub fn new(me: Position, placement: &'a Placement, count: u32, are_fixed: bool) -> Self {
        let [node, roots_node] = [me.me, me.root].map(|rank| placement.node_of(rank));
        let roots_index =
            placement.members(roots_node).take_while(|&member| member != me.root && !are_fixed).count()
                as u32;
        let mut rails = Self { me, placement, roots_node, roots_index, count, node, own: 0 };
        rails.own = (0..).take_while(|&seat| rails.seated(node, seat) != me.rank()).count() as u32 % count;
        rails
    }

    pub fn nodes(&self) -> u32 {
        self.placement.nodes()
    }

    /// The place of this rank's node among the nodes, as if each were one rank.
    pub fn position(&self, kind: Kind) -> Position {
        let (me, root) = (TeamRank(self.node), TeamRank(self.roots_node));
        Position { kind, me, size: self.nodes(), root, in_place: false }
    }

    pub fn is_on_roots_node(&self) -> bool {
        self.node == self.roots_node
    }

    /// A rail's gate on this rank's node.
    pub fn gate(&self, rail: u32) -> u32 {
        self.seated(self.node, rail)
    }

    /// The gate of this rank's rail on that node.
    pub fn counterpart(&self, node: u32) -> u32 {
        self.seated(node, self.own)
    }

    pub fn is_gate(&self) -> bool {
        self.gate(self.own) == self.me.rank()
    }

    /// The rails whose gate here is another rank, from the next on, so that not all address the same at once.
    pub fn others(&self) -> impl Iterator<Item = u32> {
        let after_own = (1..=self.count).map(|ahead| (self.own + ahead) % self.count);
        after_own.filter(|&rail| self.gate(rail) != self.me.rank())
    }

    /// The members of a node, in rank order.
    pub fn members(&self, node: u32) -> impl Iterator<Item = u32> + Clone {
        self.placement.members(node).map(|member| member.0)
    }

    /// The other members of this rank's node.
    pub fn neighbours(&self) -> impl Iterator<Item = u32> {
        self.members(self.node).filter(|&member| member != self.me.rank())
    }

    /// A rail's gate on that node, and then those who ride with it.
    pub fn party(&self, node: u32, rail: u32) -> impl Iterator<Item = u32> + Clone {
        let seats = (rail..self.placement.population(node)).step_by(self.count as usize);
        seats.map(move |seat| self.seated(node, seat))
    }

    /// Those who ride with this rank, which is a gate.
    pub fn riders(&self) -> impl Iterator<Item = u32> {
        self.party(self.node, self.own).skip(1)
    }

    /// A rail's parties on all nodes.
    pub fn passengers(&self, rail: u32) -> impl Iterator<Item = u32> {
        (0..self.nodes()).flat_map(move |node| self.party(node, rail))
    }

    /// A node's members take their seats in rank order, but on the root's node from the root on.
    fn seated(&self, node: u32, seat: u32) -> u32 {
        let first = if node == self.roots_node { self.roots_index } else { 0 };
        self.placement.member(node, (first + seat) % self.placement.population(node)).0
    }
}
