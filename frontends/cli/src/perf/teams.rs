//! The shapes of the teams that a sweep runs on.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use unisono::text;

/// A way to deal a job's ranks into teams of one size. Rank 0 is always in one, and the ranks left over are idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grouping {
    World,
    Reversed,
    /// One team of so many ranks.
    First(u32),
    /// Teams of so many consecutive ranks.
    Blocks(u32),
    /// So many teams, whose members lie that far apart.
    Stride(u32),
    /// The ranks of each node.
    Nodes,
    /// The first rank of each node.
    Leaders,
    /// The first rank of each node, the second of each, and so on.
    Rails,
}

/// A name, and what makes its shape of a number.
type Named = (&'static str, fn(u32) -> Grouping);

const NAMES: [Named; 8] = [
    ("world", |_| Grouping::World),
    ("reversed", |_| Grouping::Reversed),
    ("first", Grouping::First),
    ("blocks", Grouping::Blocks),
    ("stride", Grouping::Stride),
    ("nodes", |_| Grouping::Nodes),
    ("leaders", |_| Grouping::Leaders),
    ("rails", |_| Grouping::Rails),
];

impl Grouping {
    /// The members of each team, in a job whose ranks are on these nodes.
    pub fn teams(self, node_of: &[u32]) -> Result<Vec<Vec<u32>>> {
        let ranks = node_of.len() as u32;
        let number = self.number().unwrap_or(1);
        ensure!(number <= ranks, "--team {self} needs more ranks than the job's {ranks}");
        let mut nodes = BTreeMap::<u32, Vec<u32>>::new();
        (0..).zip(node_of).for_each(|(rank, &node)| nodes.entry(node).or_default().push(rank));
        let smallest = nodes.values().map(Vec::len).min().unwrap_or_default();
        let rail = |place: usize| nodes.values().map(|node| node[place]).collect();
        let strided = |start, stride, size| (0..size).map(|place| start + place * stride).collect();
        Ok(match self {
            Self::World => vec![strided(0, 1, ranks)],
            Self::Reversed => vec![(0..ranks).rev().collect()],
            Self::First(size) => vec![strided(0, 1, size)],
            Self::Blocks(size) => (0..ranks / size).map(|team| strided(team * size, 1, size)).collect(),
            Self::Stride(stride) => (0..stride).map(|team| strided(team, stride, ranks / stride)).collect(),
            Self::Nodes => nodes.values().map(|node| node[..smallest].to_vec()).collect(),
            Self::Leaders => vec![rail(0)],
            Self::Rails => (0..smallest).map(rail).collect(),
        })
    }

    fn number(self) -> Option<u32> {
        match self {
            Self::First(number) | Self::Blocks(number) | Self::Stride(number) => Some(number),
            _ => None,
        }
    }
}

impl FromStr for Grouping {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        let (name, number) =
            typed.split_once(':').map_or((typed, None), |(name, number)| (name, Some(number)));
        let shape = text::choose("team shape", name, NAMES)?;
        if shape(1).number().is_some() {
            let number = number.with_context(|| format!("it needs a number, as in {}", shape(4)))?;
            return Ok(shape(text::integer(number, 1..=1 << 20)?));
        }
        if number.is_some() {
            bail!("{} takes no number", shape(1));
        }
        Ok(shape(1))
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_mine = |(_, shape): &Named| shape(self.number().unwrap_or(1)) == *self;
        f.write_str(NAMES.into_iter().find(is_mine).expect("every shape has a name").0)?;
        self.number().map_or(Ok(()), |number| write!(f, ":{number}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_of_uneven_and_interleaved_nodes_are_dealt_into_equal_teams() {
        for (name, teams) in [
            ("world", "[[0, 1, 2, 3, 4]]"),
            ("reversed", "[[4, 3, 2, 1, 0]]"),
            ("first:3", "[[0, 1, 2]]"),
            ("blocks:2", "[[0, 1], [2, 3]]"),
            ("stride:2", "[[0, 2], [1, 3]]"),
            ("nodes", "[[0, 3], [1, 2]]"),
            ("leaders", "[[0, 1]]"),
            ("rails", "[[0, 1], [3, 2]]"),
        ] {
            let shape: Grouping = name.to_uppercase().parse().unwrap();
            assert_eq!(
                format!("{shape} {:?}", shape.teams(&[0, 1, 1, 0, 0]).unwrap()),
                format!("{name} {teams}")
            );
        }
    }
}
