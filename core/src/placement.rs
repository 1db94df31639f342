use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use crate::{Link, TeamRank};

/// Which members of a team share a node.
///
/// Nodes are numbered in the order of their lowest members, and a node's members in rank order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement(Nodes);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Nodes {
    /// Each holds the next `population` ranks, and the last what is left.
    Filled {
        size: u32,
        population: u32,
    },
    Listed(Arc<Table>),
}

#[derive(Debug, PartialEq, Eq)]
struct Table {
    /// By rank.
    node_of: Vec<u32>,
    /// The ranks, node after node.
    members: Vec<u32>,
    /// Where each node starts in `members`, and where the last ends.
    starts: Vec<u32>,
}

/// What the choice of a route needs to know of a team that spans nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// Nodes that hold members: at least 2.
    pub nodes: u32,
    /// Members on the node that has the most.
    pub largest: u32,
    /// Members on the node that has the fewest.
    pub smallest: u32,
    /// Each node holds a run of consecutive ranks.
    pub consecutive: bool,
    /// The link between nodes. A node's members share its bandwidth.
    pub network: Link,
}

impl Placement {
    /// All members on one node.
    pub fn together(size: u32) -> Self {
        Self::filled(size, size)
    }

    /// Each node holds the next `population` ranks, and the last what is left.
    pub fn filled(size: u32, population: u32) -> Self {
        Self(Nodes::Filled { size, population: population.min(size).max(1) })
    }

    /// From whatever names each member's node, in rank order.
    pub fn of<N: Eq + Hash>(names: impl IntoIterator<Item = N>) -> Self {
        let mut numbers = HashMap::new();
        let number = |name| {
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        };
        let node_of: Vec<u32> = names.into_iter().map(number).collect();
        let size = node_of.len() as u32;
        let first_run = node_of.iter().take_while(|&&node| node == 0).count() as u32;
        if (0..).zip(&node_of).all(|(rank, &node)| node == rank / first_run) {
            return Self::filled(size, first_run);
        }
        let mut members: Vec<u32> = (0..size).collect();
        members.sort_by_key(|&rank| node_of[rank as usize]);
        let start = |node| members.partition_point(|&rank| node_of[rank as usize] < node) as u32;
        let starts = (0..=numbers.len() as u32).map(start).collect();
        Self(Nodes::Listed(Arc::new(Table { node_of, members, starts })))
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        match &self.0 {
            Nodes::Filled { size, .. } => *size,
            Nodes::Listed(table) => table.members.len() as u32,
        }
    }

    /// The number of nodes.
    pub fn nodes(&self) -> u32 {
        match &self.0 {
            Nodes::Filled { size, population } => size.div_ceil(*population),
            Nodes::Listed(table) => table.starts.len() as u32 - 1,
        }
    }

    /// A member's node.
    pub fn node_of(&self, rank: TeamRank) -> u32 {
        match &self.0 {
            Nodes::Filled { population, .. } => rank.0 / population,
            Nodes::Listed(table) => table.node_of[rank.index()],
        }
    }

    /// How many members a node holds.
    pub fn population(&self, node: u32) -> u32 {
        self.start(node + 1) - self.start(node)
    }

    /// The member of a node that has `index` lower ones beside it.
    pub fn member(&self, node: u32, index: u32) -> TeamRank {
        debug_assert!(index < self.population(node));
        let at = self.start(node) + index;
        match &self.0 {
            Nodes::Filled { .. } => TeamRank(at),
            Nodes::Listed(table) => TeamRank(table.members[at as usize]),
        }
    }

    /// The members of a node, in rank order.
    pub fn members(&self, node: u32) -> impl Iterator<Item = TeamRank> + Clone + '_ {
        (0..self.population(node)).map(move |index| self.member(node, index))
    }

    /// Members on the node that has the fewest.
    pub fn smallest(&self) -> u32 {
        self.populations().min().unwrap_or(0)
    }

    /// Members on the node that has the most.
    pub fn largest(&self) -> u32 {
        self.populations().max().unwrap_or(0)
    }

    /// Whether each node holds a run of consecutive ranks.
    pub fn is_consecutive(&self) -> bool {
        match &self.0 {
            Nodes::Filled { .. } => true,
            Nodes::Listed(table) => table.node_of.is_sorted(),
        }
    }

    /// Its summary for a [`Query`](crate::Query), unless all members are on one node.
    pub fn spread(&self, network: Link) -> Option<Spread> {
        (self.nodes() > 1).then(|| Spread {
            nodes: self.nodes(),
            largest: self.largest(),
            smallest: self.smallest(),
            consecutive: self.is_consecutive(),
            network,
        })
    }

    fn populations(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.nodes()).map(|node| self.population(node))
    }

    /// How many members the nodes before this one hold.
    fn start(&self, node: u32) -> u32 {
        match &self.0 {
            Nodes::Filled { size, population } => (node * population).min(*size),
            Nodes::Listed(table) => table.starts[node as usize],
        }
    }
}
