//! A job's statistics as people read them.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::{CacheTotals, JobStats, RankTimes};

/// The most ranks that one list names.
const MOST_NAMED: usize = 5;

impl fmt::Display for JobStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = [
            self.overview(),
            self.route_table(),
            self.straggler_table(),
            self.traffic_table(),
            self.remarks(),
        ];
        let sections: Vec<_> = sections.into_iter().filter(|lines| !lines.is_empty()).collect();
        let lines = sections.join(&String::new());
        lines.iter().try_for_each(|line| writeln!(f, "{}", format!("unisono: summary: {line}").trim_end()))
    }
}

impl JobStats {
    fn sum(&self, time: fn(&RankTimes) -> Duration) -> Duration {
        self.ranks.iter().map(time).sum()
    }

    fn overview(&self) -> Vec<String> {
        let hosts: BTreeSet<_> = self.ranks.iter().map(|rank| &rank.host).collect();
        let absent: Vec<_> = self.ranks.iter().filter(|rank| !rank.has_reported).collect();
        let mut head = format!("{} on {}", count(self.ranks.len(), "rank"), count(hosts.len(), "host"));
        if !self.elapsed.is_zero() {
            let whole = self.elapsed * (self.ranks.len() - absent.len()) as u32;
            head += &format!(
                " for {}: {} of the time in calls, and {} waiting in them",
                time(self.elapsed),
                share(self.sum(|rank| rank.in_calls), whole),
                share(self.sum(|rank| rank.waited), whole)
            );
        }
        let named = absent.iter().take(MOST_NAMED).map(|rank| format!("rank {} ({})", rank.rank, rank.host));
        let more = (absent.len() > MOST_NAMED).then(|| format!("{} more", absent.len() - MOST_NAMED));
        let named = named.chain(more).collect::<Vec<_>>().join(", ");
        let gap = (!absent.is_empty()).then(|| format!("no counters came from {named}"));
        [head].into_iter().chain(gap).collect()
    }

    fn route_table(&self) -> Vec<String> {
        let rows = self.routes.iter().map(|row| {
            let (calls, each) = (row.calls.to_string(), row.time.div_f64(row.calls.max(1) as f64));
            let (collective, route) = (row.collective.clone(), row.route.clone());
            [
                collective,
                route,
                calls,
                size(row.bytes),
                time(row.time),
                time(each),
                share(row.waiting, row.time),
            ]
        });
        table(["collective", "route", "calls", "bytes", "time", "each", "waiting"], rows)
    }

    fn straggler_table(&self) -> Vec<String> {
        let (stragglers, all) = (self.stragglers(), self.sum(|rank| rank.waited));
        let (first, rest) = stragglers.split_at(stragglers.len().min(MOST_NAMED));
        let first = first.iter().map(|rank| (format!("rank {}", rank.rank), &*rank.host, rank.was_awaited));
        let rest = (count(rest.len(), "other rank"), "", rest.iter().map(|rank| rank.was_awaited).sum());
        let nobody = ("data under way".to_owned(), "", all.saturating_sub(self.sum(|rank| rank.was_awaited)));
        let rows = first.chain([rest, nobody]).filter(|(.., waits)| !waits.is_zero());
        let rows = rows.map(|(who, host, waits)| [who, host.to_owned(), time(waits), share(waits, all)]);
        table(["waited for", "host", "time", "share"], rows)
    }

    fn traffic_table(&self) -> Vec<String> {
        let rows = self.traffic.iter().filter(|row| row.messages > 0 && !row.is_repeat());
        let rows = rows.map(|row| {
            [row.transport.clone(), row.mechanism.clone(), row.messages.to_string(), size(row.bytes)]
        });
        table(["transport", "mechanism", "messages", "bytes"], rows)
    }

    fn remarks(&self) -> Vec<String> {
        let is_used = |name: &str| self.traffic.iter().any(|row| row.transport == name && row.messages > 0);
        let repeats = self.retransmissions().filter(|row| is_used(&row.transport));
        let repeats = repeats.map(|row| format!("{} {} ({})", row.transport, row.messages, size(row.bytes)));
        let unknown = is_used("rc").then(|| "rc unknown, since the NICs do it".to_owned());
        let repeats = repeats.chain(unknown).collect::<Vec<_>>().join(", ");
        let repeats = (!repeats.is_empty()).then(|| format!("packets sent again: {repeats}"));

        let CacheTotals { hits, registrations, evictions, invalidations } = self.cache;
        let cache = (hits + registrations > 0).then(|| {
            format!(
                "registration cache: {} hits in {} look-ups, {evictions} evicted, {invalidations} invalidated",
                percent(hits as f64, (hits + registrations) as f64),
                hits + registrations
            )
        });
        let declined = self.declined.iter().map(|row| {
            format!("declined {} of {}: {:?}", count(row.calls as usize, "call"), row.collective, row.reason)
        });
        repeats.into_iter().chain(cache).chain(declined).collect()
    }
}

/// Two columns of words, and then numbers. It has no line if it has no row.
fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
            0 | 1 => format!("{cell:<width$}"),
            _ => format!("{cell:>width$}"),
        });
        cells.collect::<Vec<_>>().join("  ")
    };
    rows.iter().filter(|_| rows.len() > 1).map(line).collect()
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn share(part: Duration, whole: Duration) -> String {
    percent(part.as_secs_f64(), whole.as_secs_f64())
}

fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * (part / whole).min(1.0)) } else { "-".to_owned() }
}

fn time(time: Duration) -> String {
    scaled(time.as_nanos() as f64, 1000.0, &["ns", "us", "ms", "s"])
}

fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// In the largest unit of which there is at least one.
fn scaled(amount: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len() as i32).take_while(|&power| amount >= step.powi(power)).count();
    format!("{:.*} {}", power.min(1), amount / step.powi(power as i32), units[power])
}
