//! What rank 0 prints.

use std::io;

use unisono::profile::Revision;
use unisono::text::show_bytes;

use super::contest::INCUMBENT;
use super::routes::{Finding, Survey};
use crate::output::{align_right, counted, print, table};
use crate::results::noise::geometric_mean;

const MARGINS_IN_PERCENT: [u32; 2] = [5, 15];
const WORST_CELLS: usize = 12;

/// The new lines for one shape of team, and what they gain.
pub fn gains(survey: &Survey, revisions: &[Revision]) -> io::Result<()> {
    print(format_args!("[{}]", survey.shape))?;
    let entries =
        revisions.iter().filter(|revision| revision.shape == survey.shape).flat_map(|it| &it.entries);
    for (entry, gain) in entries {
        print(format_args!("  {entry:50} {gain:.2} times as fast"))?;
    }
    for kind in survey.undecided() {
        let reach = show_bytes(survey.reach);
        print(format_args!("  {kind} is left as it was: its rule needs every size up to {reach} measured"))?;
    }
    let gains: Vec<_> =
        survey.measured().map(|(finding, _)| finding.winner().map(|(_, gain)| gain)).collect();
    let mean = geometric_mean(gains.iter().map(|gain| gain.unwrap_or(1.0)));
    let won = gains.iter().flatten().count();
    print(format_args!(
        "  {}; a better route for {won}; {mean:.3} times as fast over all\n",
        coverage(survey)
    ))
}

/// How near the routes that are taken come to the best forced ones.
pub fn check(survey: &Survey, profile: &str) -> io::Result<()> {
    print(format_args!("[{}] {profile}: {}", survey.shape, coverage(survey)))?;
    let mut cells: Vec<_> = survey.measured().collect();
    let is_within = |ratio: f64, percent: u32| ratio <= 1.0 + f64::from(percent) / 100.0;
    for percent in MARGINS_IN_PERCENT.into_iter().filter(|_| !cells.is_empty()) {
        let count = cells.iter().filter(|(_, ratio)| is_within(*ratio, percent)).count();
        let share = 100.0 * count as f64 / cells.len() as f64;
        print(format_args!("  within {percent:2}% of the best forced route: {count} ({share:.1}%)"))?;
    }
    cells.retain(|(_, ratio)| !is_within(*ratio, MARGINS_IN_PERCENT[0]));
    cells.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    if cells.is_empty() {
        return Ok(());
    }
    let row = |&(Finding { kind, block_bytes, routes, contest, .. }, ratio): &(&Finding, f64)| {
        let [taken, best] = [INCUMBENT, contest.finalist().unwrap_or(INCUMBENT)].map(|at| routes[at].clone());
        [kind.to_string(), show_bytes(*block_bytes), taken, best, format!("{ratio:.2}")]
    };
    let mut worst = table(cells.iter().take(WORST_CELLS).map(row));
    worst.set_header(["collective", "block", "taken", "best", "time over the best's"]);
    align_right(&mut worst, 4..);
    print(format_args!("\nThe worst cells\n{}", worst.trim_fmt()))
}

fn coverage(survey: &Survey) -> String {
    let (measured, all) = (survey.measured().count(), counted(survey.findings.len() as u32, "cell"));
    let advice = if measured < survey.findings.len() { " (raise --time for the rest)" } else { "" };
    format!("{measured} of {all} measured{advice}")
}
