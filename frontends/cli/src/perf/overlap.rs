//! How much of a collective is hidden behind computation.

use std::hint::black_box;
use std::time::Instant;

const CALIBRATION: Work = Work { steps: 100_000 };
const CALIBRATION_TRIES: usize = 9;

/// A computation that touches no memory but its stack, and never calls the library. It is a count of steps and
/// not a time to let pass, so it takes longer if a progress thread takes its core.
#[derive(Clone, Copy)]
pub struct Work {
    steps: u64,
}

impl Work {
    pub const NONE: Self = Self { steps: 0 };

    /// One that takes this long on this core, if nothing disturbs it.
    pub fn lasting(seconds: f64) -> Self {
        let time = |_| {
            let start = Instant::now();
            CALIBRATION.run();
            start.elapsed().as_secs_f64()
        };
        let quickest = (0..CALIBRATION_TRIES).map(time).fold(f64::INFINITY, f64::min).max(1e-9);
        Self { steps: (seconds / quickest * CALIBRATION.steps as f64).ceil() as u64 }
    }

    /// One copy of the loop, so that it runs at the pace at which it was calibrated.
    #[inline(never)]
    pub fn run(self) {
        // No step waits for another, so the processor has no idle slots in which to run the library's code for free.
        (0..self.steps).for_each(|step| _ = black_box(step));
    }
}

/// The share of the shorter part that is saved by doing both at once, as in the Intel MPI Benchmarks.
pub fn percent(collective: f64, computation: f64, both: f64) -> f64 {
    let saved = collective + computation - both;
    100.0 * (saved / collective.min(computation).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_runs_from_one_after_the_other_to_the_longer_alone() {
        let overlaps = [25.0, 18.0, 16.0, 10.0, 9.0].map(|both| percent(8.0, 10.0, both));
        assert_eq!(overlaps, [0.0, 0.0, 25.0, 100.0, 100.0]);
    }
}
