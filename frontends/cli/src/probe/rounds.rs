//! Which links are measured when. No node has two at once, so each link has its ports to itself.

/// So up to 16 nodes try all pairs.
const MOST_ROUNDS: usize = 15;

/// The pairs of each round, lower node first. It is a round-robin tournament, or rounds from all over one.
pub fn rounds(nodes: usize) -> Vec<Vec<[usize; 2]>> {
    // Round r pairs the seats that add up to r. The one that is left over meets the last node, if that has no seat.
    let seats = (nodes.max(1) - 1) | 1;
    let round = |sum: usize| {
        let partner = |seat: usize| Some((sum + seats - seat) % seats).filter(|&other| other != seat);
        let pairs = (0..seats).map(|seat| [seat, partner(seat).unwrap_or(seats)]);
        pairs.filter(|&[low, high]| low < high && high < nodes).collect::<Vec<_>>()
    };
    let count = seats.min(MOST_ROUNDS);
    (0..count).map(|index| round(index * seats / count)).filter(|pairs| !pairs.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn few_nodes_try_all_pairs_and_many_a_bounded_share() {
        for nodes in (1..40).chain([1000, 1001]) {
            let rounds = rounds(nodes);
            assert!(rounds.len() <= MOST_ROUNDS);
            for pairs in &rounds {
                assert_eq!(BTreeSet::from_iter(pairs.as_flattened()).len(), 2 * pairs.len(), "{nodes}");
            }
            let pairs = rounds.concat();
            assert_eq!(BTreeSet::from_iter(&pairs).len(), pairs.len(), "{nodes}");
            let least = if nodes <= 16 { nodes - 1 } else { MOST_ROUNDS - 1 };
            for node in 0..nodes {
                assert!(
                    pairs.iter().filter(|pair| pair.contains(&node)).count() >= least,
                    "{node} of {nodes}"
                );
            }
        }
    }
}
