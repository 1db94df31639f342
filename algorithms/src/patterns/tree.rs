//! Trees, and the two ways in which data flows along any of them.

use std::ops::Range;

use super::{aligned, leader, stages};
use crate::Position;
use crate::partial::Partial;
use crate::plan::Plan;

/// A rank's neighbours in a tree.
pub struct Tree {
    me: Position,
    parent: Option<u32>,
    children: Vec<u32>,
}

impl Tree {
    /// Every other rank is a child of the root.
    pub fn star(me: Position) -> Self {
        let children = if me.is_root() { me.receivers().collect() } else { Vec::new() };
        Self { me, parent: (!me.is_root()).then_some(me.root.0), children }
    }

    /// Each rank is the parent of the next.
    pub fn chain(me: Position) -> Self {
        let next = Some(me.ahead(1)).filter(|&next| next != me.root.0);
        Self { me, parent: (!me.is_root()).then(|| me.behind(1)), children: next.into_iter().collect() }
    }

    /// An in-order binary tree under the root. Its leaves are the ranks at odd distances from the root,
    /// or, if `shifted`, those at even ones.
    pub fn binary(me: Position, shifted: bool) -> Self {
        let shift = u32::from(shifted);
        let rank = |node: u32| (me.root.0 + shift + node) % me.size;
        let Some(node) = me.behind(me.root.0).checked_sub(shift) else {
            return Self { me, parent: None, children: vec![rank(0)] };
        };
        // A node's height is its lowest set bit. Node 0 is above all others, and has only a right child.
        let nodes = me.size - shift;
        let height = node.trailing_zeros().min(nodes.next_power_of_two().ilog2());
        let left = (node > 0 && height > 0).then(|| node - (1 << (height - 1)));
        let right = (0..height).rev().map(|below| node + (1 << below)).find(|&child| child < nodes);
        let parent = if node == 0 {
            shifted.then_some(me.root.0)
        } else {
            let before = node - (1 << height);
            let above = before | (2 << height);
            Some(rank(if above < nodes { above } else { before }))
        };
        Self { me, parent, children: left.into_iter().chain(right).map(rank).collect() }
    }

    /// Each rank passes on to its children what it gets from its parent.
    pub fn broadcast(&self, plan: &mut Plan, piece: u32) {
        if let Some(parent) = self.parent {
            plan.receive(parent, self.me.payload(piece));
            plan.end_round();
        }
        plan.multicast(self.children.iter().copied(), self.me.payload(piece));
    }

    /// Each rank combines its contribution with its children's, and passes the result to its parent.
    /// This keeps rank order if each subtree is a run of ranks.
    pub fn reduce(&self, plan: &mut Plan, piece: u32) {
        let mut family = self.children.clone();
        family.push(self.me.rank());
        family.sort_unstable();
        let mut partial = Partial::new(self.me, piece);
        partial.absorb(plan, family, self.parent.is_none());
        if let Some(parent) = self.parent {
            plan.send(parent, partial.payload());
        }
    }
}

/// A rank's place in a k-nomial tree, each of whose subtrees is a run of ranks.
pub struct Knomial {
    me: Position,
    pub parent: Option<u32>,
    /// This rank and all below it.
    pub subtree: Range<u32>,
    /// Each child and its subtree, lowest level first.
    pub branches: Vec<(u32, Range<u32>)>,
}

impl Knomial {
    /// Each stage joins up to `radix` subtrees under the leader of their ranks.
    pub fn new(me: Position, radix: u32) -> Self {
        let run = |member, length| {
            let Range { start, end } = aligned(member, length);
            let ranks = start..end.min(me.size);
            (leader(&ranks, me.root.0), ranks)
        };
        let mut tree = Self { me, parent: None, subtree: me.rank()..me.rank() + 1, branches: Vec::new() };
        for stage in stages(me.size, radix) {
            let (head, joined) = run(me.rank(), stage.reach());
            if head != me.rank() {
                tree.parent = Some(head);
                break;
            }
            let parts = joined.clone().step_by(stage.distance as usize);
            let parts = parts.map(|first| run(first, stage.distance));
            tree.branches.extend(parts.filter(|&(child, _)| child != head));
            tree.subtree = joined;
        }
        tree
    }

    /// Its edges, with the deepest branch first because that has the longest way to go.
    pub fn tree(&self) -> Tree {
        let children = self.branches.iter().rev().map(|&(child, _)| child).collect();
        Tree { me: self.me, parent: self.parent, children }
    }
}
