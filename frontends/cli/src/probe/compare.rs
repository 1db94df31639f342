//! Finds the nodes that differ from the rest. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

/// What should be the same on every node, by name.
pub type Facts = BTreeMap<String, String>;

/// The nodes on which a fact has one value that is not the usual one.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub nodes: Vec<String>,
    pub fact: String,
    pub value: String,
    /// The value that more nodes have than any other. If there is a tie, every value is a difference.
    pub usual: Option<String>,
}

/// The names of the nodes that have each value, the commonest first.
fn by_value<'a, T: Ord>(values: impl Iterator<Item = (&'a String, T)>) -> Vec<(T, Vec<String>)> {
    let mut groups = BTreeMap::<T, Vec<String>>::new();
    values.for_each(|(name, value)| groups.entry(value).or_default().push(name.clone()));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, names)| Reverse(names.len()));
    groups
}

/// The names of nodes that are alike in everything, the largest group first.
pub fn groups(nodes: &[(String, &Facts)]) -> Vec<Vec<String>> {
    by_value(nodes.iter().map(|(name, facts)| (name, facts))).into_iter().map(|(_, names)| names).collect()
}

/// A fact is compared among the nodes that have it: a missing port is one difference, and not one for each
/// of its facts.
pub fn differences(nodes: &[(String, &Facts)]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for fact in nodes.iter().flat_map(|(_, facts)| facts.keys()).collect::<BTreeSet<_>>() {
        let mut groups = by_value(nodes.iter().filter_map(|(name, facts)| Some((name, facts.get(fact)?))));
        let has_winner = groups.get(1).is_none_or(|(_, second)| second.len() < groups[0].1.len());
        let usual = has_winner.then(|| groups.remove(0).0);
        differences.extend(groups.into_iter().map(|(value, nodes)| Difference {
            nodes,
            fact: fact.clone(),
            value: value.clone(),
            usual: usual.cloned(),
        }));
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node is written `fact=value fact=value`, and is named after its place.
    fn compare(nodes: &[&str]) -> (Vec<String>, Vec<String>) {
        let parse = |node: &&str| {
            let pairs = node.split(' ').map(|pair| pair.split_once('=').unwrap());
            pairs.map(|(fact, value)| (fact.to_owned(), value.to_owned())).collect()
        };
        let facts: Vec<Facts> = nodes.iter().map(parse).collect();
        let nodes: Vec<_> = ('a'..).map(String::from).zip(&facts).collect();
        let show = |Difference { nodes, fact, value, usual }| {
            format!("{} {fact}={value} not {}", nodes.concat(), usual.as_deref().unwrap_or("?"))
        };
        (
            groups(&nodes).iter().map(|names| names.concat()).collect(),
            differences(&nodes).into_iter().map(show).collect(),
        )
    }

    #[test]
    fn equal_nodes_are_one_group_without_differences() {
        assert_eq!(compare(&["mtu=4 rate=100"; 3]), (vec!["abc".to_owned()], vec![]));
    }

    #[test]
    fn each_fact_has_its_own_majority() {
        let (groups, differences) =
            compare(&["mtu=1 rate=100", "mtu=4 rate=100", "mtu=4 rate=25", "mtu=4 rate=100"]);
        assert_eq!(groups, ["bd", "a", "c"]);
        assert_eq!(differences, ["a mtu=1 not 4", "c rate=25 not 100"]);
    }

    #[test]
    fn a_tie_blames_nobody_and_shows_both_sides() {
        assert_eq!(compare(&["mtu=1", "mtu=4"]).1, ["a mtu=1 not ?", "b mtu=4 not ?"]);
    }

    #[test]
    fn a_missing_port_is_one_difference() {
        let nodes = ["ports=x x.mtu=4 x.rate=100", "ports=none", "ports=x x.mtu=4 x.rate=100"];
        assert_eq!(compare(&nodes).1, ["b ports=none not x"]);
    }
}
