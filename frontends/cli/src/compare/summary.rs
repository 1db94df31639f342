//! Prints a comparison for people.

use std::io;

use unisono::text::show_bytes;

use super::verdict::Verdict;
use super::{Comparison, Finding};
use crate::output::{self, align_right, counted, plain, table};
use crate::results::noise::{geometric_mean, median};

/// With a typical margin above this, in percent, a comparison would miss much.
const WIDE_MARGIN: f64 = 25.0;

pub fn print(Comparison { notes, results, .. }: &Comparison) -> io::Result<()> {
    let with = |verdict| Vec::from_iter(results.iter().filter(|finding| finding.verdict == verdict));
    let [slower, faster] = [Verdict::Slower, Verdict::Faster].map(with);
    let parts = [
        (
            "The runs are not alike",
            Vec::from_iter(notes.iter().map(|note| format!("  {}", plain(note)))).join("\n"),
        ),
        ("Only in the old file", sizes(&with(Verdict::OnlyOld))),
        ("Only in the new file", sizes(&with(Verdict::OnlyNew))),
        ("Faster", changes(&faster)),
        ("SLOWER", changes(&slower)),
    ];
    for (heading, body) in parts.iter().filter(|(_, body)| !body.is_empty()) {
        output::print(format_args!("{heading}\n{body}\n"))?;
    }
    let ratios = Vec::from_iter(results.iter().filter_map(|it| Some(it.new_us? / it.old_us?)));
    let mean = 100.0 * (geometric_mean(ratios.iter().copied()) - 1.0);
    let margin = median(results.iter().filter_map(|finding| finding.margin_percent)).unwrap_or_default();
    output::print(format_args!(
        "Of {}, {} slower and {} faster, beyond a margin of typically {margin:.0}%. \
         The geometric mean of the times changed by {mean:+.1}%.",
        counted(ratios.len() as u32, "cell"),
        slower.len(),
        faster.len()
    ))?;
    if margin > WIDE_MARGIN {
        output::print("To narrow a margin that noise sets, measure with `--repeat 5` on idle nodes.")?;
    }
    Ok(())
}

/// Each case with its sizes.
fn sizes(findings: &[&Finding]) -> String {
    let cases = findings.chunk_by(|one, next| one.case == next.case).map(|case| {
        let sizes = match case {
            [first, _, _, .., last] => {
                format!("{} sizes from {} to {}", case.len(), show_bytes(first.bytes), show_bytes(last.bytes))
            }
            _ => Vec::from_iter(case.iter().map(|finding| show_bytes(finding.bytes))).join(", "),
        };
        format!("  {}: {sizes}", plain(&case[0].case))
    });
    Vec::from_iter(cases).join("\n")
}

fn changes(findings: &[&Finding]) -> String {
    if findings.is_empty() {
        return String::new();
    }
    let mut changes = table(findings.iter().map(|&finding| {
        let [old, new] = [&finding.old_route, &finding.new_route].map(|it| it.as_deref().unwrap_or_default());
        let route = if old == new { new.to_owned() } else { format!("{new}, was {old}") };
        [
            plain(&finding.case),
            plain(&route),
            show_bytes(finding.bytes),
            format!("{:.3}", finding.old_us.unwrap_or_default()),
            format!("{:.3}", finding.new_us.unwrap_or_default()),
            format!("{:+.1}%", finding.change_percent.unwrap_or_default()),
            format!("{:.1}%", finding.margin_percent.unwrap_or_default()),
        ]
    }));
    changes.set_header(["case", "route", "size", "old us", "new us", "change", "margin"]);
    align_right(&mut changes, 2..);
    changes.trim_fmt()
}
