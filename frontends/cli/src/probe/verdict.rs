//! Finds the links that are much slower than the rest, and the nodes that are to blame. No I/O.

use std::collections::BTreeMap;

use serde::Serialize;

use super::links::Speed;

/// A few more switches on the way may double or treble the latency.
const SLOW_LATENCY: f64 = 4.0;
const SLOW_BANDWIDTH: f64 = 0.5;

#[derive(Serialize)]
pub struct Link {
    pub nodes: [String; 2],
    #[serde(flatten)]
    pub speed: Option<Speed>,
    pub slow: bool,
    pub error: Option<String>,
}

impl Link {
    pub fn is_bad(&self) -> bool {
        self.slow || self.error.is_some()
    }
}

/// A node without a good link, where others have some.
#[derive(Debug, PartialEq, Serialize)]
pub struct Suspect {
    pub node: String,
    pub slow_links: u32,
    pub failed_links: u32,
}

fn by_node(links: &[Link]) -> BTreeMap<&String, Vec<&Link>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for link in links {
        link.nodes.iter().for_each(|node| nodes.entry(node).or_default().push(link));
    }
    nodes
}

/// The median over the nodes of each one's lowest cost. The median of all links would not do: one bad node of
/// three has most of them.
fn usual(links: &[Link], cost: fn(&Speed) -> f64) -> f64 {
    let lowest = |links: Vec<&Link>| links.iter().flat_map(|link| &link.speed).map(cost).reduce(f64::min);
    let mut costs: Vec<f64> = by_node(links).into_values().filter_map(lowest).collect();
    costs.sort_by(f64::total_cmp);
    costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

/// Marks the slow links. Returns the nodes to blame, which are none if no link at all is good.
pub fn judge(links: &mut [Link]) -> Vec<Suspect> {
    let latency = usual(links, |speed| speed.latency_us);
    let bandwidth = -usual(links, |speed| -speed.bandwidth_gb_s);
    for link in links.iter_mut() {
        link.slow = link.speed.as_ref().is_some_and(|speed| {
            speed.latency_us > SLOW_LATENCY * latency || speed.bandwidth_gb_s < SLOW_BANDWIDTH * bandwidth
        });
    }
    let is_any_good = !links.iter().all(Link::is_bad);
    let suspect = |(node, links): (&String, Vec<&Link>)| {
        let slow_links = links.iter().filter(|link| link.slow).count() as u32;
        let failed_links = links.len() as u32 - slow_links;
        let is_to_blame = is_any_good && links.iter().all(|link| link.is_bad());
        is_to_blame.then(|| Suspect { node: node.clone(), slow_links, failed_links })
    };
    by_node(links).into_iter().filter_map(suspect).collect()
}

#[cfg(test)]
mod tests {
    use super::super::rounds::rounds;
    use super::*;

    const GOOD: Option<[f64; 2]> = Some([2.0, 12.0]);

    /// `speed` gives a pair's latency and bandwidth, unless it fails. Returns the count of bad links too.
    fn judged(nodes: usize, speed: impl Fn([usize; 2]) -> Option<[f64; 2]>) -> (usize, Vec<Suspect>) {
        let link = |pair: [usize; 2]| Link {
            nodes: pair.map(|node| node.to_string()),
            speed: speed(pair).map(|[latency_us, bandwidth_gb_s]| Speed {
                latency_us,
                bandwidth_gb_s,
                ..Speed::default()
            }),
            slow: false,
            error: speed(pair).is_none().then(String::new),
        };
        let mut links: Vec<Link> = rounds(nodes).concat().into_iter().map(link).collect();
        let suspects = judge(&mut links);
        (links.iter().filter(|link| link.is_bad()).count(), suspects)
    }

    #[test]
    fn a_node_is_blamed_for_latency_bandwidth_or_failure() {
        for (bad, slow_links) in [(Some([20.0, 12.0]), 2), (Some([2.0, 3.0]), 2), (None, 0)] {
            let suspect = Suspect { node: "1".to_owned(), slow_links, failed_links: 2 - slow_links };
            assert_eq!(judged(3, |pair| if pair.contains(&1) { bad } else { GOOD }), (2, vec![suspect]));
        }
    }

    #[test]
    fn one_bad_link_is_no_fault_of_its_nodes() {
        assert_eq!(judged(4, |pair| if pair == [1, 2] { Some([2.0, 1.0]) } else { GOOD }), (1, vec![]));
    }

    #[test]
    fn links_through_more_switches_are_not_slow() {
        let speed = |[low, high]: [usize; 2]| if low / 4 == high / 4 { GOOD } else { Some([5.0, 10.0]) };
        assert_eq!(judged(16, speed), (0, vec![]));
    }

    #[test]
    fn nobody_is_blamed_if_every_link_fails() {
        assert_eq!(judged(3, |_| None), (3, vec![]));
    }
}
