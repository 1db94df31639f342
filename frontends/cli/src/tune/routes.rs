//! A contest among the routes of each collective at each size, and the rules that follow from those.

use std::cmp::Reverse;

use anyhow::Result;
use unisono::profile::{Entry, Revision, Sizes, TeamShape};
use unisono::{Basis, Context, Explanation, Kind, Offer};

use super::bench::{Bench, Cell, Entrant, is_long, neighbours};
use super::contest::{Contest, INCUMBENT, geometric_mean};
use super::{LARGEST_BYTES, Scope, workload};

const SMALLEST_BLOCK: u64 = 8;
/// The model is never so wrong. In a large team, one call on such a route can take seconds.
const IMPLAUSIBLE: f64 = 10.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Leaves out implausible routes, and the calls that a person's rule covers.
    Rules,
    Check,
}

/// What was found for one collective at one size.
pub struct Finding {
    pub kind: Kind,
    pub block_bytes: u64,
    /// In a rank's largest buffer.
    pub bytes: u64,
    /// By entrant.
    pub routes: Vec<String>,
    pub contest: Contest,
}

/// Of every call that has a choice of routes, by collective and then by size.
pub struct Survey {
    pub shape: TeamShape,
    pub findings: Vec<Finding>,
}

impl Survey {
    /// Measures teams of so many ranks until `end`.
    pub fn run(
        bench: &mut Bench,
        context: &Context,
        ranks: u32,
        scope: &Scope,
        purpose: Purpose,
        end: f64,
    ) -> Result<Self> {
        let team = context.world().subteam(neighbours(&context.world(), ranks))?;
        let mut planned = Vec::new();
        for &kind in &scope.kinds {
            for block_bytes in blocks(kind, ranks, scope.largest) {
                let routes = routes(&team.explain_blocks(kind, block_bytes), purpose)?;
                let entrant = |(at, route): (usize, &String)| Entrant {
                    context: context.clone(),
                    route: (at != INCUMBENT).then(|| route.clone()),
                };
                let entrants = routes.iter().enumerate().map(entrant).collect();
                planned.push((
                    block_bytes,
                    routes,
                    Cell::new(vec![workload(kind, ranks, block_bytes)], entrants),
                ));
            }
        }
        planned.retain(|(_, routes, _)| routes.len() > 1);

        // If time runs out, long calls have not crowded out the rest, and what was measured is spread over the sizes.
        let mut order: Vec<_> = planned.iter_mut().collect();
        order.sort_by_key(|(bytes, _, cell)| {
            let doublings = (bytes / SMALLEST_BLOCK).max(1).ilog2();
            (is_long(&cell.workloads[0]), Reverse(doublings.trailing_zeros().min(2)), doublings)
        });
        bench.run(&mut order.into_iter().map(|(.., cell)| cell).collect::<Vec<_>>(), scope.habit, end)?;

        let finding = |(block_bytes, routes, Cell { workloads, contest, .. }): (u64, Vec<String>, Cell)| {
            Finding { kind: workloads[0].kind, block_bytes, bytes: workloads[0].size.bytes, routes, contest }
        };
        Ok(Self { shape: team.shape(), findings: planned.into_iter().map(finding).collect() })
    }

    /// Those that reached a verdict, each with the best other route's speed-up.
    pub fn measured(&self) -> impl Iterator<Item = (&Finding, f64)> {
        self.findings.iter().filter_map(|finding| Some((finding, finding.contest.speed_up()?)))
    }

    /// A collective that there was no time for keeps its earlier rules.
    pub fn revision(&self) -> Result<Revision> {
        let mut kinds: Vec<_> = self.measured().map(|(finding, _)| finding.kind).collect();
        kinds.dedup();
        let runs = self.findings.chunk_by(|one, next| one.kind == next.kind).flat_map(runs);
        Ok(Revision {
            shape: self.shape,
            kinds,
            has_parameters: false,
            entries: runs.map(rule).collect::<Result<_>>()?,
        })
    }
}

/// Powers of two, which are where routes can change.
fn blocks(kind: Kind, ranks: u32, largest: u64) -> Vec<u64> {
    if !kind.moves_data() {
        return vec![0];
    }
    let fits = |&block: &u64| block == SMALLEST_BLOCK || workload(kind, ranks, block).size.bytes <= largest;
    (0..40).map(|doublings| SMALLEST_BLOCK << doublings).take_while(fits).collect()
}

/// The route that is taken now, and then those that challenge it.
fn routes(explanation: &Explanation, purpose: Purpose) -> Result<Vec<String>> {
    let chosen = explanation.chosen.clone()?;
    if purpose == Purpose::Rules && explanation.basis == Basis::Profile {
        return Ok(vec![chosen]);
    }
    let served = |Offer { route, cost }: &Offer| Some((route.clone(), *cost.as_ref().ok()?));
    let (mut kept, others): (Vec<_>, Vec<_>) =
        explanation.offers.iter().filter_map(served).partition(|(route, _)| *route == chosen);
    let most = if purpose == Purpose::Rules { IMPLAUSIBLE * kept[INCUMBENT].1 } else { f64::INFINITY };
    for (route, cost) in others.into_iter().filter(|(_, cost)| *cost <= most) {
        // A radix beyond the team's size changes nothing.
        let is_twin =
            |(known, its): &(String, f64)| known.split(':').next() == route.split(':').next() && *its == cost;
        if !kept.iter().any(is_twin) {
            kept.push((route, cost));
        }
    }
    Ok(kept.into_iter().map(|(route, _)| route).collect())
}

impl Finding {
    pub fn winner(&self) -> Option<(&str, f64)> {
        self.contest.winner().map(|(entrant, speed_up)| (self.routes[entrant].as_str(), speed_up))
    }

    /// Whether a rule for that route would lose nothing here.
    fn suits(&self, route: &str) -> bool {
        match self.winner() {
            Some((winner, _)) => winner == route,
            None => self
                .routes
                .iter()
                .position(|known| known == route)
                .is_some_and(|at| self.contest.tolerates(at)),
        }
    }
}

/// Neighbouring sizes of one collective that one route suits, from the first that it has won to the last.
fn runs(findings: &[Finding]) -> Vec<(&str, &[Finding])> {
    let (mut runs, mut rest) = (Vec::new(), findings);
    while let Some((start, (route, _))) =
        rest.iter().enumerate().find_map(|(at, it)| Some((at, it.winner()?)))
    {
        // One rule serves all sizes, if no rank knows them.
        if rest[start].kind.has_private_counts() {
            return findings
                .iter()
                .all(|it| it.suits(route))
                .then_some((route, findings))
                .into_iter()
                .collect();
        }
        rest = &rest[start..];
        let follows =
            |pair: &&[Finding]| pair[1].block_bytes == 2 * pair[0].block_bytes && pair[1].suits(route);
        let suited = &rest[..=rest.windows(2).take_while(follows).count()];
        let last = suited.iter().rposition(|it| it.winner().is_some()).unwrap_or(0);
        runs.push((route, &rest[..=last]));
        rest = &rest[last + 1..];
    }
    runs
}

/// A run that reaches either end of the usual sweep goes on beyond it.
fn rule((route, run): (&str, &[Finding])) -> Result<(Entry, f64)> {
    let (first, last, kind) = (&run[0], &run[run.len() - 1], run[0].kind);
    let sizes = match kind.moves_data() && !kind.has_private_counts() {
        true => Sizes {
            from: (first.block_bytes > SMALLEST_BLOCK).then_some(first.block_bytes),
            below: (2 * last.bytes <= LARGEST_BYTES).then_some(2 * last.block_bytes),
        },
        false => Sizes::default(),
    };
    let gain = geometric_mean(run.iter().map(|it| it.winner().map_or(1.0, |(_, speed_up)| speed_up)));
    Ok((Entry::Route { kind, sizes, route: route.parse()? }, gain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tune::contest::tests::played;

    /// The rules, given the times of ring and pairwise over direct's at each size from `first`.
    fn rules(kind: Kind, first: u64, times: &[[f64; 2]]) -> Vec<String> {
        let finding = |(at, &[ring, pairwise]): (usize, &[f64; 2])| Finding {
            kind,
            block_bytes: first << at,
            bytes: first << at,
            routes: ["direct", "ring", "pairwise"].map(String::from).into(),
            contest: played(&[1.0, ring, pairwise], 0.0, 0),
        };
        let shape = TeamShape { ranks: 2, nodes: 1, network: None, is_crowded: false };
        let revision =
            Survey { shape, findings: times.iter().enumerate().map(finding).collect() }.revision().unwrap();
        let line = |(entry, _): &(Entry, f64)| {
            entry.to_string().split_whitespace().skip(1).collect::<Vec<_>>().join(" ")
        };
        revision.entries.iter().map(line).collect()
    }

    #[test]
    fn wins_merge_across_ties_but_not_across_losses() {
        let (ring, tie, loss, other) = ([0.8, 2.0], [1.0, 2.0], [1.1, 2.0], [0.9, 0.5]);
        let merged = rules(Kind::Allreduce, 8, &[ring, tie, ring, tie, loss, ring, other, tie]);
        assert_eq!(merged, ["..64B ring", "256B..512B ring", "512B..1KiB pairwise"]);
        assert_eq!(rules(Kind::Allreduce, 4 << 20, &[tie, ring, ring]), ["8MiB.. ring"]);
        assert!(rules(Kind::Allreduce, 8, &[[0.99, 2.0]]).is_empty());
    }

    #[test]
    fn with_private_counts_a_route_must_suit_every_size() {
        assert_eq!(rules(Kind::Alltoallv, 8, &[[2.0, 1.0], [2.0, 0.8]]), ["pairwise"]);
        assert!(rules(Kind::Alltoallv, 8, &[[2.0, 1.5], [2.0, 0.8]]).is_empty());
    }
}
