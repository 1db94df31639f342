//! Times rivals in turns. The speed of a shared machine drifts, so only neighbouring times compare.

use std::time::Instant;

/// Nanoseconds for one of `calls` calls.
#[inline(always)]
pub fn time(calls: u32, mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..calls).for_each(|_| call());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
