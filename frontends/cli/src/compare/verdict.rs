//! Decides which changes of time lie beyond the noise.

use serde::Serialize;

use crate::results::noise::median;

/// How often a comparison may raise a false alarm, if the noise is normal.
const FALSE_ALARMS: f64 = 0.01;
/// Fewer cells say nothing of each other.
const FEWEST_FOR_SCATTER: usize = 8;
/// The median distance between two normal values, in their standard deviations.
const MEDIAN_DISTANCE: f64 = 0.954;
/// A change of the machine may change a cell's time by up to this power of what it does to a barrier's.
const SENSITIVITY: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Slower,
    Faster,
    Same,
    OnlyOld,
    OnlyNew,
}

/// A cell that both files have. All figures are differences of logarithms.
#[derive(Clone, Copy)]
pub struct Change {
    pub size: f64,
    /// One standard deviation of that, by what the two files say of this cell.
    pub noise: f64,
    /// How much the reference beside it has changed, in either direction.
    pub drift: f64,
}

/// What a change must exceed, for one comparison.
pub struct Rule {
    threshold: f64,
    /// No cell is believed to be quieter.
    floor: f64,
    /// It grows with the number of cells, each of which is a chance of a false alarm.
    deviations: f64,
    wander: f64,
}

impl Rule {
    /// The changes are in the order of case and size. `threshold` is the fraction below which none matters.
    ///
    /// `wander` is how far the reference usually moves within either file. A drift beyond that is not put down to the
    /// machine, since the barrier itself may have become slower.
    pub fn new(changes: &[Change], threshold: f64, wander: f64) -> Self {
        let typical = median(changes.iter().map(|change| change.noise));
        // Two runs differ by more than either sees of itself. A real change is alike at neighbouring sizes or
        // touches few, so the usual step from one cell to the next is noise.
        let steps = changes.windows(2).map(|pair| (pair[1].size - pair[0].size).abs() / MEDIAN_DISTANCE);
        let scatter = median(steps).filter(|_| changes.len() >= FEWEST_FOR_SCATTER);
        Self {
            threshold: threshold.ln_1p(),
            floor: typical.into_iter().chain(scatter).fold(0.0, f64::max),
            // A normal value exceeds z deviations less often than exp(-z²/2).
            deviations: (2.0 * (changes.len() as f64 / FALSE_ALARMS).ln()).sqrt(),
            wander,
        }
    }

    pub fn margin(&self, change: Change) -> f64 {
        let noise = self.deviations * change.noise.max(self.floor);
        self.threshold.max(noise + SENSITIVITY * change.drift.min(self.wander))
    }

    pub fn judge(&self, change: Change) -> Verdict {
        match change.size {
            size if size > self.margin(change) => Verdict::Slower,
            size if size < -self.margin(change) => Verdict::Faster,
            _ => Verdict::Same,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{LN_2, TAU};
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;

    /// Cells that scatter normally by 8%, of which their files know only 1%.
    fn unchanged(seed: u32, cells: u32) -> Vec<Change> {
        let uniform = |key: (u32, bool)| {
            let mut hasher = DefaultHasher::new();
            (seed, key).hash(&mut hasher);
            hasher.finish() as f64 / u64::MAX as f64
        };
        let normal = |cell| (-2.0 * uniform((cell, false)).ln()).sqrt() * (TAU * uniform((cell, true))).cos();
        (0..cells).map(|cell| Change { size: 0.08 * normal(cell), noise: 0.01, drift: 0.0 }).collect()
    }

    fn slower(changes: &[Change]) -> Vec<usize> {
        let rule = Rule::new(changes, 0.1, 0.0);
        (0..changes.len()).filter(|&cell| rule.judge(changes[cell]) == Verdict::Slower).collect()
    }

    #[test]
    fn many_cells_raise_no_more_false_alarms_than_few() {
        for cells in [40, 400, 2000] {
            let alarms = (0..200).filter(|&seed| !slower(&unchanged(seed, cells)).is_empty()).count();
            assert!(alarms <= 4, "{alarms} of 200 comparisons of {cells} cells");
        }
    }

    #[test]
    fn a_doubled_time_is_found_in_one_cell_in_half_and_in_all() {
        for doubled in [7..8, 0..100, 0..200] {
            let mut changes = unchanged(1, 200);
            changes[doubled.clone()].iter_mut().for_each(|change| change.size += LN_2);
            assert_eq!(slower(&changes), Vec::from_iter(doubled));
        }
    }

    #[test]
    fn a_cell_is_held_to_its_own_noise_and_to_the_threshold() {
        let changes =
            [(0.5, 0.2), (0.5, 0.01), (0.05, 0.0)].map(|(size, noise)| Change { size, noise, drift: 0.0 });
        assert_eq!(slower(&changes), [1]);
    }
}
