//! Times a collective. All ranks agree on how many calls to make, and each sample is the slowest rank's.

use std::time::{Duration, Instant};

use unisono::{Collective, Kind, Op, Result, Team};

use crate::results::noise;

/// Calls are timed in batches this long, beside which reading the clock costs little.
const BATCH_SECONDS: f64 = 2e-6;
/// The warm-up ends with a round that takes this much of the time for a size.
const WARM_UP_SHARE: f64 = 0.05;
const FEWEST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 1_000_000;
/// The samples are cut into so many stretches of time, whose medians show the noise.
const STRETCHES: usize = 10;

/// Seconds for each call.
#[derive(Debug, PartialEq)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub p99: f64,
    pub mean: f64,
    /// Not in seconds: by what fraction the median wandered while the samples were taken.
    pub noise: f64,
}

/// How the timed calls follow each other.
#[derive(Clone, Copy)]
pub struct Rhythm<'a> {
    /// How many ranks take turns as root.
    roots: u32,
    /// Each sample is one call, after an untimed barrier.
    is_apart: bool,
    prepare: Option<&'a dyn Fn()>,
}

impl<'a> Rhythm<'a> {
    /// For teams of so many ranks. `prepare` comes before each call, and is not timed.
    pub fn new(kind: Kind, ranks: u32, prepare: Option<&'a dyn Fn()>) -> Self {
        // Rank 0 of a scan waits for nobody, and there is no root to rotate, so calls in a row would overlap.
        let can_run_ahead = matches!(kind, Kind::Scan | Kind::Exscan);
        let roots = if kind.is_rooted() { ranks } else { 1 };
        Self { roots, is_apart: can_run_ahead || prepare.is_some(), prepare }
    }
}

/// Makes the timed calls. `call` takes the root.
pub struct Timer<'a, F> {
    team: &'a Team,
    rhythm: Rhythm<'a>,
    call: F,
    pub samples: usize,
    /// Calls in each sample.
    pub batch: u32,
}

impl<'a, F: FnMut(u32) -> Result<()>> Timer<'a, F> {
    /// Warms up, and learns from that how many calls fit in `time`.
    pub fn warm_up(team: &'a Team, kind: Kind, time: Duration, call: F) -> Result<Self> {
        Self::warm_up_in(Rhythm::new(kind, team.size(), None), team, time, call)
    }

    /// The same, where the members of `team` keep in step but may call in teams of their own.
    pub fn warm_up_in(rhythm: Rhythm<'a>, team: &'a Team, time: Duration, call: F) -> Result<Self> {
        // A batch gives every rank the same number of turns as root.
        let cycle = if rhythm.is_apart { 1 } else { rhythm.roots };
        let mut timer = Self { team, rhythm, call, samples: (rhythm.roots / cycle) as usize, batch: cycle };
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
        let cycles = if rhythm.is_apart { 1.0 } else { (BATCH_SECONDS / cycle_seconds).ceil() };
        let samples = time.as_secs_f64() / (cycles * cycle_seconds);
        timer.samples = (samples as usize).clamp(FEWEST_SAMPLES, MOST_SAMPLES);
        timer.batch = cycles as u32 * cycle;
        Ok(timer)
    }

    /// This rank's seconds for each of exactly so many calls, without a warm-up.
    pub fn mean_of(calls: u32, rhythm: Rhythm<'a>, team: &'a Team, call: F) -> Result<f64> {
        let (samples, batch) = if rhythm.is_apart { (calls as usize, 1) } else { (1, calls) };
        Ok(Self { team, rhythm, call, samples, batch }.sample()?.iter().sum::<f64>() / samples as f64)
    }

    /// This rank's seconds for each call, in each batch.
    pub fn sample(&mut self) -> Result<Vec<f64>> {
        // Not zeros, whose pages would be touched only while the clock runs.
        let mut samples = vec![f64::NAN; self.samples];
        let (roots, mut root) = (self.rhythm.roots, 0);
        let mut start = self.start_together()?;
        for sample in &mut samples {
            for _ in 0..self.batch {
                (self.call)(root)?;
                root = if root + 1 == roots { 0 } else { root + 1 };
            }
            let end = Instant::now();
            *sample = (end - start).as_secs_f64() / f64::from(self.batch);
            start = if self.rhythm.is_apart { self.start_together()? } else { end };
        }
        Ok(samples)
    }

    fn start_together(&self) -> Result<Instant> {
        self.rhythm.prepare.inspect(|prepare| prepare());
        self.team.run(Collective::barrier().on_any_route()).map(|()| Instant::now())
    }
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
        let stretches = samples.chunks(samples.len().div_ceil(STRETCHES));
        let noise = noise::spread(stretches.filter_map(|stretch| noise::median(stretch.iter().copied())));
        samples.sort_unstable_by(f64::total_cmp);
        let percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        Ok(Self { min: samples[0], median: percentile(50), p99: percentile(99), mean: mean[0], noise })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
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
            assert_eq!(latency, Latency { min: 1.0, median: 100.0, p99: 198.0, mean: 50.5, ..latency });
        });
    }

    #[test]
    fn noise_is_a_median_that_wanders_and_not_single_slow_samples() {
        let world = Context::new().unwrap().world();
        let noise = |time: fn(u32) -> f64| Latency::of(&world, (0..200).map(time).collect()).unwrap().noise;
        assert_eq!(noise(|sample| if sample % 7 == 0 { 50.0 } else { 1.0 }), 0.0);
        assert!((0.09..0.10).contains(&noise(|sample| if sample < 100 { 1.0 } else { 1.2 })));
    }

    #[test]
    fn each_call_is_prepared_for_where_that_is_asked() {
        let (world, is_prepared) = (Context::new().unwrap().world(), Cell::new(false));
        let prepare = || is_prepared.set(true);
        let call = |_| {
            assert!(is_prepared.take());
            Ok(())
        };
        let rhythm = Rhythm::new(Kind::Broadcast, 3, Some(&prepare));
        let mut timer = Timer::warm_up_in(rhythm, &world, Duration::ZERO, call).unwrap();
        assert!(timer.batch == 1 && timer.sample().unwrap().len() == FEWEST_SAMPLES);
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
