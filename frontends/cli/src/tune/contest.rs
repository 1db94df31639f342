//! Decides from noisy times whether any challenger beats the incumbent.
//!
//! A machine's speed drifts, so only the times of one round are compared. Heats choose a challenger, and a final of
//! new rounds judges it: the least of many noisy times is too low, and may not also be the evidence.

use crate::results::noise::median_ratio;

/// The entrant that runs unless another wins.
pub const INCUMBENT: usize = 0;
/// After the first heats, a challenger so much slower than the best even in its best round is dropped.
const HOPELESS: f64 = 1.15;
/// A challenger that takes no more than this of the incumbent's time is as good, for all that heats can tell.
const AS_GOOD: f64 = 1.02;
const FEWEST_HEATS: usize = 2;
const FEWEST_FINALS: usize = 8;
/// A winner's median speed-up is at least this, and it is ahead in seven rounds of nine.
const LEAST_GAIN: f64 = 1.025;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Heat,
    Final,
    /// More of the final, where the challenger leads. Of hundreds of finals, some are won by chance.
    Rematch,
}

pub struct Contest {
    /// By entrant and round: its time over the incumbent's.
    heats: Vec<Vec<f64>>,
    challengers: Vec<usize>,
    /// By round: the incumbent's time over the finalist's.
    finals: Vec<f64>,
}

impl Contest {
    pub fn new(entrants: usize) -> Self {
        Self { heats: vec![Vec::new(); entrants], challengers: (1..entrants).collect(), finals: Vec::new() }
    }

    /// Who runs in that stage, the incumbent first. Nobody, if there is nothing to find out.
    pub fn field(&self, stage: Stage) -> Vec<usize> {
        let challengers = match stage {
            Stage::Heat => self.challengers.clone(),
            Stage::Rematch if self.speed_up().is_none_or(|speed_up| speed_up < LEAST_GAIN) => Vec::new(),
            Stage::Final | Stage::Rematch => self.finalist().into_iter().collect(),
        };
        if challengers.is_empty() { challengers } else { [vec![INCUMBENT], challengers].concat() }
    }

    /// Takes rounds, each with a time for every entrant in the [field](Self::field).
    pub fn record(&mut self, stage: Stage, rounds: &[Vec<f64>]) {
        if stage != Stage::Heat {
            return self.finals.extend(rounds.iter().map(|times| times[0] / times[1]));
        }
        for (place, entrant) in self.field(stage).into_iter().enumerate() {
            self.heats[entrant].extend(rounds.iter().map(|times| times[place] / times[0]));
        }
        if self.has_had_heats() {
            let best = (0..self.heats.len()).map(|entrant| self.in_heats(entrant)).fold(1.0, f64::min);
            self.challengers
                .retain(|&entrant| self.heats[entrant].iter().any(|&ratio| ratio <= HOPELESS * best));
        }
    }

    /// How many times as fast as the incumbent the best challenger is, or 1 if none came near. Absent if time ran out.
    pub fn speed_up(&self) -> Option<f64> {
        match self.finalist() {
            None => self.has_had_heats().then_some(1.0),
            Some(_) => {
                (self.finals.len() >= FEWEST_FINALS).then(|| median_ratio(self.finals.iter().copied()))
            }
        }
    }

    /// The challenger that beats the incumbent beyond the noise, and its speed-up.
    pub fn winner(&self) -> Option<(usize, f64)> {
        let wins = self.finals.iter().filter(|&&speed_up| speed_up > 1.0).count();
        let is_clear = |speed_up: &f64| *speed_up >= LEAST_GAIN && 9 * wins >= 7 * self.finals.len();
        self.finalist().zip(self.speed_up().filter(is_clear))
    }

    /// The best of the heats, if it may be better than the incumbent.
    pub fn finalist(&self) -> Option<usize> {
        let known = self.challengers.iter().copied().filter(|_| self.has_had_heats());
        let ratio = |&entrant: &usize| self.in_heats(entrant);
        known.min_by(|one, other| ratio(one).total_cmp(&ratio(other))).filter(|best| ratio(best) <= AS_GOOD)
    }

    /// Whether there is a verdict, and it shows that entrant to be as good as the incumbent.
    pub fn tolerates(&self, entrant: usize) -> bool {
        self.speed_up().is_some_and(|speed_up| {
            let lost_final = self.finalist() == Some(entrant) && speed_up * AS_GOOD < 1.0;
            self.in_heats(entrant) <= AS_GOOD && !lost_final
        })
    }

    /// Its usual time over the incumbent's.
    fn in_heats(&self, entrant: usize) -> f64 {
        median_ratio(self.heats[entrant].iter().copied())
    }

    fn has_had_heats(&self) -> bool {
        self.heats[INCUMBENT].len() >= FEWEST_HEATS
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::results::noise::geometric_mean;
    use crate::tune::bench::PASSES;

    /// Entrants that truly take these times, give or take `noise`, on a machine whose speed flips between rounds.
    pub fn played(times: &[f64], noise: f64, seed: u64) -> Contest {
        let (mut contest, mut dice) = (Contest::new(times.len()), fastrand::Rng::with_seed(seed));
        for (stage, rounds, _) in PASSES {
            let field = contest.field(stage);
            let round = |_| {
                let machine = if dice.bool() { 55.0 } else { 260.0 };
                field
                    .iter()
                    .map(|&at| machine * times[at] * (1.0 + noise * (2.0 * dice.f64() - 1.0)))
                    .collect()
            };
            let rounds: Vec<_> = (0..rounds).filter(|_| !field.is_empty()).map(round).collect();
            contest.record(stage, &rounds);
        }
        contest
    }

    #[test]
    fn among_many_equal_entrants_noise_makes_neither_winners_nor_a_bias() {
        let contests: Vec<_> = (0..500).map(|seed| played(&[1.0; 12], 0.1, seed)).collect();
        assert!(contests.iter().filter_map(Contest::winner).count() < 5);
        let mean = geometric_mean(contests.iter().map(|contest| contest.speed_up().unwrap()));
        assert!((0.995..1.005).contains(&mean), "{mean}");
    }

    #[test]
    fn a_true_gain_is_found_and_hopeless_entrants_drop_out() {
        for seed in 0..100 {
            let contest = played(&[1.0, 3.0, 0.9, 1.0, f64::INFINITY], 0.04, seed);
            let (winner, speed_up) = contest.winner().unwrap();
            assert!(winner == 2 && (1.05..1.17).contains(&speed_up), "{winner}: {speed_up}");
            assert_eq!([1, 4].map(|entrant| contest.heats[entrant].len()), [FEWEST_HEATS; 2]);
        }
    }

    #[test]
    fn without_a_final_there_is_no_verdict() {
        let mut contest = Contest::new(2);
        contest.record(Stage::Heat, &[vec![2.0, 1.0], vec![2.0, 1.0]]);
        assert_eq!((contest.speed_up(), contest.winner()), (None, None));
        assert!(!contest.tolerates(1) && !Contest::new(2).tolerates(1));
    }
}
