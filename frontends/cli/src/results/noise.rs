//! The statistics of times that wander. Times scatter by factors, so all of it is done on their logarithms.

/// The lower of the middle two, where the count is even. `None` of no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    inner_ends(values, |count| count / 2).map(|[lower, _]| lower)
}

/// Geometric between the middle two, so that it favours neither side of the ratios.
pub fn median_ratio(ratios: impl IntoIterator<Item = f64>) -> f64 {
    geometric_mean(inner_ends(ratios, |count| count / 2).into_iter().flatten())
}

/// The range without the least and the greatest tenth, so that a few odd values do not widen it.
pub fn usual_range(values: impl IntoIterator<Item = f64>) -> f64 {
    inner_ends(values, |count| count.div_ceil(10)).map_or(0.0, |[least, most]| most - least)
}

/// The least and the greatest once so many have been dropped from each end. The middle always stays.
fn inner_ends(values: impl IntoIterator<Item = f64>, dropped_of: fn(usize) -> usize) -> Option<[f64; 2]> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_unstable_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)?;
    let dropped = dropped_of(sorted.len()).min(last / 2);
    Some([sorted[dropped], sorted[last - dropped]])
}

/// 1 if there are none.
pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value.ln(), count + 1));
    (sum / f64::from(count.max(1))).exp()
}

/// The standard deviation of the logarithms, which is 0.05 for times that scatter by 5%.
pub fn spread(times: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = times.into_iter().map(|time| time.max(f64::MIN_POSITIVE).ln()).collect();
    let count = logarithms.len() as f64;
    let mean = logarithms.iter().sum::<f64>() / count;
    let squares: f64 = logarithms.iter().map(|value| (value - mean).powi(2)).sum();
    (squares / (count - 1.0).max(1.0)).sqrt()
}
