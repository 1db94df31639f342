//! The statistics of a whole job, and how they are added up from each rank's.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use unisono_core::ContextRank;

use super::observer::Reading;
use super::waits::{self, Samples};
use super::{MOST_REASONS, OTHER_REASONS, Stats};
use crate::directory::Directory;

/// The mechanisms that count what was sent again: packets of TCP and UD, and those of the offloads.
const REPEATS: [&str; 2] = ["resent", "repairs"];

/// What all ranks have done, from [`Context::job_stats`](crate::Context::job_stats). It displays as the summary.
///
/// Calls, bytes and times are sums over the ranks. Times are zero unless some rank has `UNISONO_STATS` or
/// `UNISONO_TRACE` set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobStats {
    /// Since the context was made.
    pub elapsed: Duration,
    /// By rank.
    pub ranks: Vec<RankTimes>,
    /// The waits of the ranks were sampled this often.
    pub resolution: Duration,
    /// Each route that was taken.
    pub routes: Vec<RouteTotals>,
    /// Each mechanism of each open transport.
    pub traffic: Vec<TrafficTotals>,
    /// Each reason for which calls were declined.
    pub declined: Vec<DeclinedTotals>,
    /// The registration caches.
    pub cache: CacheTotals,
}

/// Where one rank's time went, and what it cost the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankTimes {
    /// Its number in the job.
    pub rank: u32,
    /// Its host's name.
    pub host: String,
    /// False if it was lost or late, so that the sums lack its counters.
    pub has_reported: bool,
    /// The time in which it had a call running.
    pub in_calls: Duration,
    /// The part of that in which a call was waiting for peers.
    pub waited: Duration,
    /// The sum of the times that others waited for it, directly or through ranks that were waiting themselves.
    pub was_awaited: Duration,
}

/// The calls of one collective on one route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteTotals {
    /// The collective's name.
    pub collective: String,
    /// The route's name.
    pub route: String,
    /// Calls started. One allreduce of eight ranks is eight.
    pub calls: u64,
    /// The sum of their block sizes.
    pub bytes: u64,
    /// From the start of each to its end.
    pub time: Duration,
    /// The part of that in waits for peers.
    pub waiting: Duration,
}

/// The sum of the ranks' [`Traffic`](crate::Traffic) by one mechanism.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficTotals {
    /// The transport's name.
    pub transport: String,
    /// How the bytes went.
    pub mechanism: String,
    /// Pieces and loans, counted once for each receiver.
    pub messages: u64,
    /// Their payload.
    pub bytes: u64,
}

/// The calls that were declined for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclinedTotals {
    /// The collective, or the route that could not be used.
    pub collective: String,
    /// Why.
    pub reason: String,
    /// How often.
    pub calls: u64,
}

/// The sum of the ranks' [`CacheStats`](crate::CacheStats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheTotals {
    /// Look-ups that needed no new registration.
    pub hits: u64,
    /// Those that did.
    pub registrations: u64,
    /// Idle entries given up to make room.
    pub evictions: u64,
    /// Entries given up because their pages may have gone.
    pub invalidations: u64,
}

impl JobStats {
    /// The ranks that others waited for, with the one that cost them most time first.
    pub fn stragglers(&self) -> Vec<&RankTimes> {
        let mut ranks: Vec<_> = self.ranks.iter().filter(|rank| !rank.was_awaited.is_zero()).collect();
        ranks.sort_by_key(|rank| std::cmp::Reverse(rank.was_awaited));
        ranks
    }

    /// For each open transport or offload that can tell, the packets that it sent again.
    pub fn retransmissions(&self) -> impl Iterator<Item = &TrafficTotals> {
        self.traffic.iter().filter(|row| row.is_repeat())
    }
}

impl TrafficTotals {
    pub(super) fn is_repeat(&self) -> bool {
        REPEATS.contains(&self.mechanism.as_str())
    }
}

/// What one rank tells rank 0.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// It lists no rank.
    totals: JobStats,
    in_calls: Duration,
    samples: Samples,
    /// Its part of the trace comes after it.
    pub brings_trace: bool,
}

impl Report {
    pub fn new(stats: &Stats, Reading { elapsed, in_calls, times, samples }: Reading) -> Self {
        let times = times.into_iter().chain(std::iter::repeat_with(Default::default));
        let routes = stats.routes.iter().zip(times).filter(|(row, _)| row.calls > 0);
        let routes = routes.map(|(row, times)| RouteTotals {
            collective: row.kind.to_string(),
            route: row.route.clone(),
            calls: row.calls,
            bytes: row.bytes,
            time: Duration::from_nanos(times.spent),
            waiting: Duration::from_nanos(times.waiting),
        });
        let traffic = stats.traffic.iter().map(|row| TrafficTotals {
            transport: row.transport.to_owned(),
            mechanism: row.mechanism.to_owned(),
            messages: row.messages,
            bytes: row.bytes,
        });
        let declined = stats.declined.clone().into_iter();
        let declined =
            declined.map(|((collective, reason), calls)| DeclinedTotals { collective, reason, calls });
        let crate::CacheStats { hits, registrations, evictions, invalidations, .. } = stats.cache;
        let totals = JobStats {
            elapsed: Duration::from_nanos(elapsed),
            routes: routes.collect(),
            traffic: traffic.collect(),
            declined: declined.collect(),
            cache: CacheTotals { hits, registrations, evictions, invalidations },
            ..JobStats::default()
        };
        Self { totals, in_calls: Duration::from_nanos(in_calls), samples, brings_trace: false }
    }
}

/// The sum of the reports that have come so far.
pub struct Tally {
    sum: JobStats,
    samples: Vec<Samples>,
}

impl Tally {
    pub fn new(directory: &Directory) -> Self {
        let blank =
            |rank| RankTimes { rank, host: directory.host(ContextRank(rank)), ..RankTimes::default() };
        let sum = JobStats { ranks: (0..directory.size()).map(blank).collect(), ..JobStats::default() };
        Self { samples: vec![Samples::default(); sum.ranks.len()], sum }
    }

    pub fn add(&mut self, rank: ContextRank, Report { totals, in_calls, samples, .. }: Report) {
        let JobStats { elapsed, ranks, routes, traffic, declined, cache, .. } = &mut self.sum;
        (ranks[rank.index()].has_reported, ranks[rank.index()].in_calls) = (true, in_calls);
        self.samples[rank.index()] = samples;
        *elapsed = totals.elapsed.max(*elapsed);
        for row in totals.routes {
            match routes.iter_mut().find(|sum| sum.collective == row.collective && sum.route == row.route) {
                Some(sum) => {
                    (sum.calls, sum.bytes) = (sum.calls + row.calls, sum.bytes.saturating_add(row.bytes));
                    (sum.time, sum.waiting) = (sum.time + row.time, sum.waiting + row.waiting);
                }
                None => routes.push(row),
            }
        }
        for row in totals.traffic {
            match traffic
                .iter_mut()
                .find(|sum| sum.transport == row.transport && sum.mechanism == row.mechanism)
            {
                Some(sum) => (sum.messages, sum.bytes) = (sum.messages + row.messages, sum.bytes + row.bytes),
                None => traffic.push(row),
            }
        }
        totals.declined.into_iter().for_each(|row| add_declined(declined, row));
        cache.hits += totals.cache.hits;
        cache.registrations += totals.cache.registrations;
        cache.evictions += totals.cache.evictions;
        cache.invalidations += totals.cache.invalidations;
    }

    pub fn total(self) -> JobStats {
        let (mut sum, blame) = (self.sum, waits::blame(self.samples));
        for (rank, times) in sum.ranks.iter_mut().zip(blame.waited.into_iter().zip(blame.was_awaited)) {
            (rank.waited, rank.was_awaited) = times;
        }
        sum.resolution = blame.resolution;
        sum.routes
            .sort_by_key(|row| (std::cmp::Reverse(row.time), row.collective.clone(), row.route.clone()));
        sum.traffic.sort_by_key(|row| (row.transport.clone(), row.mechanism.clone()));
        sum.declined.sort_by_key(|row| (std::cmp::Reverse(row.calls), row.collective.clone()));
        sum
    }
}

fn add_declined(sums: &mut Vec<DeclinedTotals>, mut row: DeclinedTotals) {
    let place = |sums: &[DeclinedTotals], row: &DeclinedTotals| {
        sums.iter().position(|sum| sum.collective == row.collective && sum.reason == row.reason)
    };
    if sums.len() >= MOST_REASONS && place(sums, &row).is_none() {
        row.reason = OTHER_REASONS.to_owned();
    }
    match place(sums, &row) {
        Some(place) => sums[place].calls += row.calls,
        None => sums.push(row),
    }
}

/// For another rank of the job, which runs the same version.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it has only numbers, text and lists")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> unisono_core::Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|cause| unisono_core::Error::system("read a rank's statistics", cause))
}
