//! A contest among the routes of each collective at each size, and the rules that follow from those.

use std::cmp::Reverse;
use std::slice;

use anyhow::Result;
use unisono::profile::{Entry, Revision, Sizes, TeamShape};
use unisono::{Basis, Context, Explanation, Kind, Offer};

use super::bench::{Bench, Cell, Entrant, is_long, neighbours};
use super::contest::{Contest, INCUMBENT};
use super::{LARGEST_BYTES, Scope, workload};
use crate::results::noise::geometric_mean;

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
    /// The largest buffer of a whole sweep. What is found there stands for all that are larger.
    pub reach: u64,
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
        let findings = planned.into_iter().map(finding).collect();
        Ok(Self { shape: team.shape(), reach: scope.largest.max(LARGEST_BYTES), findings })
    }

    /// Those that reached a verdict, each with the best other route's speed-up.
    pub fn measured(&self) -> impl Iterator<Item = (&Finding, f64)> {
        self.findings.iter().filter_map(|finding| Some((finding, finding.contest.speed_up()?)))
    }

    /// The collectives that take one rule for all sizes, and lack a verdict at some.
    pub fn undecided(&self) -> Vec<Kind> {
        let is_whole = |kind: Kind| {
            let has_verdict =
                |block: u64| self.measured().any(|(it, _)| (it.kind, it.block_bytes) == (kind, block));
            blocks(kind, self.shape.ranks, self.reach).into_iter().all(has_verdict)
        };
        let kinds = self.sweeps().map(|sweep| sweep[0].kind);
        kinds.filter(|&kind| kind.has_private_counts() && !is_whole(kind)).collect()
    }

    /// A call without a verdict keeps its earlier rule.
    pub fn revision(&self) -> Result<Revision> {
        let undecided = self.undecided();
        let decided = self.measured().filter(|(it, _)| !undecided.contains(&it.kind));
        let calls = decided.map(|(it, _)| (it.kind, self.sizes(slice::from_ref(it)))).collect();
        let sweeps = self.sweeps().filter(|sweep| !undecided.contains(&sweep[0].kind));
        let entries =
            sweeps.flat_map(runs).map(|(route, run)| self.rule(route, run)).collect::<Result<_>>()?;
        Ok(Revision { calls, entries, ..Revision::empty(self.shape) })
    }

    /// The findings of each collective.
    fn sweeps(&self) -> impl Iterator<Item = &[Finding]> {
        self.findings.chunk_by(|one, next| one.kind == next.kind)
    }

    fn rule(&self, route: &str, run: &[Finding]) -> Result<(Entry, f64)> {
        let gain = geometric_mean(run.iter().map(|it| it.winner().map_or(1.0, |(_, speed_up)| speed_up)));
        Ok((Entry::Route { kind: run[0].kind, sizes: self.sizes(run), route: route.parse()? }, gain))
    }

    /// A run that reaches either end of a whole sweep goes on beyond it.
    fn sizes(&self, run: &[Finding]) -> Sizes {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        match first.kind.moves_data() && !first.kind.has_private_counts() {
            true => Sizes {
                from: (first.block_bytes > SMALLEST_BLOCK).then_some(first.block_bytes),
                below: (2 * last.bytes <= self.reach).then_some(2 * last.block_bytes),
            },
            false => Sizes::default(),
        }
    }
}

/// Powers of two, which are where routes can change.
pub fn blocks(kind: Kind, ranks: u32, largest: u64) -> Vec<u64> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tune::contest::tests::played;

    /// The times of a size for which there was no time.
    const UNMEASURED: [f64; 2] = [0.0; 2];

    /// Given the times of ring and pairwise over direct's at each size from `first`.
    fn revision(kind: Kind, first: u64, times: &[[f64; 2]]) -> Revision {
        let finding = |(at, &[ring, pairwise]): (usize, &[f64; 2])| Finding {
            kind,
            block_bytes: first << at,
            bytes: first << at,
            routes: ["direct", "ring", "pairwise"].map(String::from).into(),
            contest: if [ring, pairwise] == UNMEASURED {
                Contest::new(3)
            } else {
                played(&[1.0, ring, pairwise], 0.0, 0)
            },
        };
        let shape = TeamShape { ranks: 2, nodes: 1, network: None, is_crowded: false };
        let reach = LARGEST_BYTES.max(first << (times.len() - 1));
        Survey { shape, reach, findings: times.iter().enumerate().map(finding).collect() }.revision().unwrap()
    }

    fn rules(kind: Kind, first: u64, times: &[[f64; 2]]) -> Vec<String> {
        let line = |(entry, _): &(Entry, f64)| {
            entry.to_string().split_whitespace().skip(1).collect::<Vec<_>>().join(" ")
        };
        revision(kind, first, times).entries.iter().map(line).collect()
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
    fn a_size_without_a_verdict_gets_no_rule_and_loses_none() {
        let (ring, loss) = ([0.8, 2.0], [1.1, 2.0]);
        let times = [ring, UNMEASURED, ring, loss];
        assert_eq!(rules(Kind::Allreduce, 16, &times), ["16B..32B ring", "64B..128B ring"]);
        let calls = revision(Kind::Allreduce, 16, &times).calls;
        let replaced = Vec::from_iter(calls.iter().map(|(_, sizes)| sizes.to_string()));
        assert_eq!(replaced, ["16B..32B", "64B..128B", "128B..256B"]);
        for beyond in [UNMEASURED, loss] {
            assert_eq!(rules(Kind::Allreduce, 16 << 20, &[ring, beyond]), ["16MiB..32MiB ring"]);
        }
    }

    #[test]
    fn with_private_counts_a_route_must_be_shown_to_suit_every_size() {
        let sweep = |odd: [f64; 2]| {
            let mut times = vec![[2.0, 0.8]; blocks(Kind::Alltoallv, 2, LARGEST_BYTES).len()];
            times[3] = odd;
            times
        };
        assert_eq!(rules(Kind::Alltoallv, 8, &sweep([2.0, 1.0])), ["pairwise"]);
        assert!(rules(Kind::Alltoallv, 8, &sweep([2.0, 1.5])).is_empty());
        for short in [sweep(UNMEASURED), vec![[2.0, 0.8]; 12]] {
            let Revision { calls, entries, .. } = revision(Kind::Alltoallv, 8, &short);
            assert!(calls.is_empty() && entries.is_empty(), "{entries:?}");
        }
    }
}
