//! Which teams a section of a profile is for.

use std::fmt;
use std::str::FromStr;

use unisono_core::{Error, MAX_TEAM_SIZE, Result, text};

use crate::Network;

/// What a profile tells teams apart by. It is the same on all members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TeamShape {
    /// Its members.
    pub ranks: u32,
    /// The nodes that hold them.
    pub nodes: u32,
    /// What joins the nodes, if there are several.
    pub network: Option<Network>,
    /// The job's ranks outnumber their cores.
    pub is_crowded: bool,
}

impl TeamShape {
    pub(crate) fn new(ranks: u32, nodes: u32, network: Network, crowding: f64) -> Self {
        Self { ranks, nodes, network: (nodes > 1).then_some(network), is_crowded: crowding > 1.0 }
    }
}

/// As a section's heading has it, such as `ranks 16, nodes 4, tcp`.
impl fmt::Display for TeamShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ranks {}", self.ranks)?;
        if let Some(network) = self.network {
            write!(f, ", nodes {}, {}", self.nodes, network.name())?;
        }
        f.write_str(if self.is_crowded { ", crowded" } else { "" })
    }
}

/// A section's heading. Counts are the least and the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Teams {
    ranks: [u32; 2],
    nodes: [u32; 2],
    /// Absent if any will do.
    network: Option<Network>,
    is_crowded: bool,
}

impl Teams {
    pub fn include(self, shape: TeamShape) -> bool {
        let is_within = |count, [least, most]: [u32; 2]| (least..=most).contains(&count);
        is_within(shape.ranks, self.ranks)
            && is_within(shape.nodes, self.nodes)
            && self.network.is_none_or(|network| shape.network == Some(network))
            && self.is_crowded == shape.is_crowded
    }
}

impl From<TeamShape> for Teams {
    fn from(TeamShape { ranks, nodes, network, is_crowded }: TeamShape) -> Self {
        Self { ranks: [ranks; 2], nodes: [nodes; 2], network, is_crowded }
    }
}

#[derive(Clone, Copy)]
enum Word {
    Ranks,
    Nodes,
    Over(Network),
    Crowded,
}

impl FromStr for Teams {
    type Err = Error;

    fn from_str(heading: &str) -> Result<Self> {
        use Word::*;
        let networks = Network::ALL.map(|network| (network.name(), Over(network)));
        let known = [("ranks", Ranks), ("nodes", Nodes), ("crowded", Crowded)].into_iter().chain(networks);
        let mut teams = Self { ranks: [1, MAX_TEAM_SIZE], nodes: [1; 2], network: None, is_crowded: false };
        for item in heading.split(',').map(str::trim) {
            let (word, value) = item.split_once([' ', '\t', '=']).unwrap_or((item, ""));
            let value = value.trim_start_matches([' ', '\t', '=']);
            match text::choose("word", word, known.clone())? {
                Ranks => teams.ranks = counts(value)?,
                Nodes => teams.nodes = counts(value)?,
                _ if !value.is_empty() => {
                    return Err(Error::invalid(format_args!("{word} takes no value; put a comma after it")));
                }
                Over(network) => teams.network = Some(network),
                Crowded => teams.is_crowded = true,
            }
        }
        match teams.network {
            Some(_) if teams.nodes[1] == 1 => Err(Error::invalid("a network needs nodes, as in nodes 2-64")),
            _ => Ok(teams),
        }
    }
}

/// `4`, or `4-8`.
fn counts(typed: &str) -> Result<[u32; 2]> {
    let (least, most) = typed.split_once('-').unwrap_or((typed, typed));
    let least = text::integer(least, 1..=MAX_TEAM_SIZE)?;
    Ok([least, text::integer(most, least..=MAX_TEAM_SIZE)?])
}
