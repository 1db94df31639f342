//! Finds the ranks that others wait for.
//!
//! Each rank notes whom it awaited at evenly spaced instants of the job's clock. Together they give, for each
//! instant, chains of ranks that each wait for the next. The rank at the end of a chain was waiting for nobody,
//! and is the cause of all the waits along it.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What rank 0 holds when it has them all. Only a job of over 16,384 ranks has more.
const SAMPLES_IN_A_JOB: usize = 1 << 22;
const SAMPLES_OF_A_RANK: Range<usize> = 1 << 8..1 << 14;
/// About 8 µs, which is less than the shortest wait that is noticed.
const FINEST: u32 = 13;

/// Whom one rank awaited at each instant. As the job goes on, every other instant is forgotten.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Samples {
    /// Instants are this power of two of nanoseconds apart.
    spacing: u32,
    most: usize,
    /// One more than the awaited rank, or zero.
    awaited: Vec<u32>,
}

/// For how long, by rank.
pub struct Blame {
    pub waited: Vec<Duration>,
    /// Summed over all that waited for it.
    pub was_awaited: Vec<Duration>,
    /// The time between instants.
    pub resolution: Duration,
}

impl Samples {
    pub fn new(ranks: u32) -> Self {
        let most = (SAMPLES_IN_A_JOB / ranks as usize).clamp(SAMPLES_OF_A_RANK.start, SAMPLES_OF_A_RANK.end);
        Self { spacing: FINEST, most, awaited: Vec::new() }
    }

    /// A rank that does not know whom it waited for names itself.
    pub fn note(&mut self, wait: Range<u64>, peer: u32) {
        while wait.end >> self.spacing >= self.most as u64 {
            self.coarsen();
        }
        let [first, end] = [wait.start, wait.end].map(|time| time.div_ceil(1 << self.spacing) as usize);
        self.awaited.resize(self.awaited.len().max(end), 0);
        self.awaited[first..end].fill(peer + 1);
    }

    fn coarsen(&mut self) {
        self.awaited = self.awaited.iter().copied().step_by(2).collect();
        self.spacing += 1;
    }

    fn at(&self, instant: usize) -> Option<usize> {
        self.awaited.get(instant)?.checked_sub(1).map(|peer| peer as usize)
    }
}

/// Takes the samples of every rank. A chain that closes on itself is nobody's fault.
pub fn blame(mut samples: Vec<Samples>) -> Blame {
    let spacing = samples.iter().map(|rank| rank.spacing).fold(FINEST, u32::max).min(u64::BITS - 1);
    samples.iter_mut().for_each(|rank| (rank.spacing..spacing).for_each(|_| rank.coarsen()));
    let (ranks, resolution) = (samples.len(), Duration::from_nanos(1 << spacing));
    let (mut waited, mut was_awaited) = (vec![Duration::ZERO; ranks], vec![Duration::ZERO; ranks]);
    let (mut causes, mut chain) = (vec![None; ranks], Vec::new());
    for instant in 0..samples.iter().map(|rank| rank.awaited.len()).max().unwrap_or(0) {
        causes.fill(None);
        for mut rank in 0..ranks {
            let cause = loop {
                match (causes[rank], samples[rank].at(instant).filter(|&peer| peer < ranks)) {
                    (Some(known), _) => break known,
                    (None, None) => break Some(rank),
                    (None, Some(peer)) => {
                        // Until the end is found, so that a circle stops here.
                        causes[rank] = Some(None);
                        chain.push(rank);
                        rank = peer;
                    }
                }
            };
            for waiter in chain.drain(..) {
                causes[waiter] = Some(cause);
                waited[waiter] += resolution;
                cause.into_iter().for_each(|cause| was_awaited[cause] += resolution);
            }
        }
    }
    Blame { waited, was_awaited, resolution }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECOND: u64 = 1 << 30;

    /// In such seconds, for waits of (waiter, peer, from, until).
    fn awaited_for(ranks: u32, waits: &[(usize, u32, u64, u64)]) -> Vec<u64> {
        let mut samples = vec![Samples::new(ranks); ranks as usize];
        for &(rank, peer, from, until) in waits {
            samples[rank].note(from * SECOND..until * SECOND, peer);
        }
        blame(samples).was_awaited.iter().map(|time| time.as_nanos() as u64 / SECOND).collect()
    }

    #[test]
    fn a_rank_that_waits_passes_the_blame_on_only_while_it_does() {
        let tree = [(1, 0, 0, 4), (2, 1, 0, 5), (3, 1, 0, 5), (4, 3, 2, 5)];
        assert_eq!(awaited_for(5, &tree), [14, 3, 0, 0, 0]);
    }

    #[test]
    fn ranks_that_are_late_in_turn_do_not_excuse_each_other() {
        assert_eq!(awaited_for(2, &[(0, 1, 0, 3), (1, 0, 3, 100)]), [97, 3]);
    }

    #[test]
    fn circles_and_unknown_peers_blame_nobody() {
        assert_eq!(awaited_for(4, &[(0, 1, 0, 2), (1, 0, 0, 2), (2, 0, 0, 2), (3, 3, 0, 2)]), [0; 4]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn many_waits_far_shorter_than_the_spacing_add_up_in_bounded_memory(
            steps in prop::collection::vec((1..200_000_u64, 1..400_000_u64), 1000),
        ) {
            let (mut samples, mut now, mut total) = (Samples::new(2), 0, 0);
            for &(wait, work) in steps.iter().cycle().take(200_000) {
                samples.note(now..now + wait, 1);
                (now, total) = (now + wait + work, total + wait);
            }
            prop_assert!(samples.awaited.len() <= SAMPLES_OF_A_RANK.end);
            let found = blame(vec![samples, Samples::default()]).was_awaited[1].as_nanos() as u64;
            prop_assert!(found.abs_diff(total) < total / 10, "{found} ns for {total}");
        }
    }
}
