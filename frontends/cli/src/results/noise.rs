//! The statistics of times that wander. Times scatter by factors, so all of it is done on their logarithms.

/// The lower of the middle two, where the count is even. `None` of no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The standard deviation of the logarithms, which is 0.05 for times that scatter by 5%.
pub fn spread(times: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = times.into_iter().map(|time| time.max(f64::MIN_POSITIVE).ln()).collect();
    let count = logarithms.len() as f64;
    let mean = logarithms.iter().sum::<f64>() / count;
    let squares: f64 = logarithms.iter().map(|value| (value - mean).powi(2)).sum();
    (squares / (count - 1.0).max(1.0)).sqrt()
}
