//! Times a collective. All ranks agree on how many calls to make, and each sample is the slowest rank's.

use std::time::{Duration, Instant};

use unisono::{Collective, Kind, Op, Result, Team};

/// Calls are timed in batches this long, beside which reading the clock costs little.
const BATCH_SECONDS: f64 = 2e-6;
/// The warm-up ends with a round that takes this much of the time for a size.
const WARM_UP_SHARE: f64 = 0.05;
const FEWEST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 1_000_000;

/// Seconds for each call.
#[derive(Debug, PartialEq)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub p99: f64,
    pub mean: f64,
}

/// Makes the timed calls. `call` takes the root.
pub struct Timer<'a, F> {
    team: &'a Team,
    kind: Kind,
    call: F,
    pub samples: usize,
    /// Calls in each sample.
    pub batch: u32,
}

impl<'a, F: FnMut(u32) -> Result<()>> Timer<'a, F> {
    /// Warms up, and learns from that how many calls fit in `time`.
    pub fn warm_up(team: &'a Team, kind: Kind, time: Duration, call: F) -> Result<Self> {
        // A batch gives every rank the same number of turns as root.
        let cycle = if kind.is_rooted() { team.size() } else { 1 };
        let mut timer = Self { team, kind, call, samples: 1, batch: cycle };
        // The first calls build schedules and touch pages, and would spoil the estimate.
        timer.sample()?;
        let cycle_seconds = loop {
            let start = Instant::now();
            timer.sample()?;
            let mut elapsed = [start.elapsed().as_secs_f64()];
            take_slowest(team, &mut elapsed)?;
            if elapsed[0] >= WARM_UP_SHARE * time.as_secs_f64() || timer.samples >= MOST_SAMPLES {
                break elapsed[0].max(1e-9) / timer.samples as f64;
            }
            timer.samples *= 2;
        };
        let cycles = if can_run_ahead(kind) { 1.0 } else { (BATCH_SECONDS / cycle_seconds).ceil() };
        let samples = time.as_secs_f64() / (cycles * cycle_seconds);
        timer.samples = (samples as usize).clamp(FEWEST_SAMPLES, MOST_SAMPLES);
        timer.batch = cycles as u32 * cycle;
        Ok(timer)
    }

    /// This rank's seconds for each call, in each batch.
    pub fn sample(&mut self) -> Result<Vec<f64>> {
        // Not zeros, whose pages would be touched only while the clock runs.
        let mut samples = vec![f64::NAN; self.samples];
        let (ranks, mut root) = (self.team.size(), 0);
        let mut start = self.start_together()?;
        for sample in &mut samples {
            for _ in 0..self.batch {
                (self.call)(root)?;
                root = if root + 1 == ranks { 0 } else { root + 1 };
            }
            let end = Instant::now();
            *sample = (end - start).as_secs_f64() / f64::from(self.batch);
            start = if can_run_ahead(self.kind) { self.start_together()? } else { end };
        }
        Ok(samples)
    }

    fn start_together(&self) -> Result<Instant> {
        self.team.run(Collective::barrier().on_any_route()).map(|()| Instant::now())
    }
}

/// Rank 0 of a scan waits for nobody, and there is no root to rotate, so calls in a row would overlap.
fn can_run_ahead(kind: Kind) -> bool {
    matches!(kind, Kind::Scan | Kind::Exscan)
}

fn take_slowest(team: &Team, times: &mut [f64]) -> Result<()> {
    team.run(Collective::allreduce_in_place(times, Op::Max).on_any_route())
}

impl Latency {
    /// Sums up the samples of all ranks.
    pub fn of(team: &Team, mut samples: Vec<f64>) -> Result<Self> {
        let mut mean = [samples.iter().sum::<f64>() / samples.len() as f64];
        take_slowest(team, &mut mean)?;
        take_slowest(team, &mut samples)?;
        samples.sort_unstable_by(f64::total_cmp);
        let percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        Ok(Self { min: samples[0], median: percentile(50), p99: percentile(99), mean: mean[0] })
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use unisono::{Context, launch};

    use super::*;

    fn on_two_ranks(body: impl Fn(&Team) + Sync) {
        thread::scope(|scope| {
            for mut link in launch::in_process(2).unwrap() {
                let body = &body;
                scope.spawn(move || body(&Context::builder().bootstrap(&mut link).build().unwrap().world()));
            }
        });
    }

    #[test]
    fn each_sample_is_the_slowest_ranks() {
        on_two_ranks(|team| {
            // Each rank is the slow one in every other sample.
            let time = |sample: u32| if sample % 2 == team.rank() { f64::from(sample) } else { 0.0 };
            let latency = Latency::of(team, (1..=200).map(time).collect()).unwrap();
            assert_eq!(latency, Latency { min: 1.0, median: 100.0, p99: 198.0, mean: 50.5 });
        });
    }

    #[test]
    fn the_root_changes_with_every_call() {
        on_two_ranks(|team| {
            let mut roots = Vec::new();
            let call = |root| {
                roots.push(root);
                team.fanout(root)
            };
            Timer::warm_up(team, Kind::Fanout, Duration::ZERO, call).unwrap().sample().unwrap();
            assert!(roots.len() >= 2 * FEWEST_SAMPLES && roots.chunks(2).all(|pair| pair == [0, 1]));
        });
    }
}
