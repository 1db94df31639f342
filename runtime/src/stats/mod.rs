//! What a context has done: each rank's counters, their sums over the job, and its trace.

mod beginning;
mod clock;
mod collection;
mod ending;
mod job;
mod observer;
mod summary;
mod trace;
mod waits;

use std::collections::BTreeMap;
use std::fmt;

use unisono_core::{ContextRank, Kind, Traffic};
use unisono_memory::CacheStats;

pub use beginning::{Wishes, begin};
pub use clock::monotonic;
pub use ending::{finish, omit_waiting, report};
pub use job::{CacheTotals, DeclinedTotals, JobStats, RankTimes, RouteTotals, TrafficTotals};
pub use job::{Report, Tally, decode, encode};
pub use observer::{Lane, Observer, Subject};
pub use trace::Ending;

/// A caller that makes up reasons must not make the table grow without end.
const MOST_REASONS: usize = 256;
const OTHER_REASONS: &str = "other reasons";

/// The calls of one collective on one route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteStats {
    /// The collective.
    pub kind: Kind,
    /// The route's name.
    pub route: String,
    /// Calls started.
    pub calls: u64,
    /// The sum of their block sizes. A v-collective counts its mean block.
    pub bytes: u64,
}

/// One rank's counters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Whose they are.
    pub rank: ContextRank,
    /// Each route that was chosen.
    pub routes: Vec<RouteStats>,
    /// What each mechanism of each transport sent.
    pub traffic: Vec<Traffic>,
    /// What its registration cache has done, for every context that shares it.
    pub cache: CacheStats,
    /// How many calls were declined, by collective and reason.
    pub declined: BTreeMap<(String, String), u64>,
}

impl Stats {
    /// The index of a route's counters.
    pub(crate) fn row(&mut self, kind: Kind, route: &str) -> usize {
        self.routes.iter().position(|row| row.kind == kind && row.route == route).unwrap_or_else(|| {
            self.routes.push(RouteStats { kind, route: route.to_owned(), calls: 0, bytes: 0 });
            self.routes.len() - 1
        })
    }

    /// Moves a call from the route on which it was counted to the one that it took, whose row it returns.
    pub(crate) fn reassign(&mut self, row: usize, route: &str, bytes: u64) -> usize {
        let taken = self.row(self.routes[row].kind, route);
        self.recount(row, Some(taken), bytes);
        taken
    }

    /// The same, by rows. A call that took no route is no longer counted.
    pub(crate) fn recount(&mut self, from: usize, to: Option<usize>, bytes: u64) {
        for (row, calls, bytes) in
            to.map(|to| (to, 1, bytes)).into_iter().chain([(from, u64::MAX, bytes.wrapping_neg())])
        {
            let row = &mut self.routes[row];
            (row.calls, row.bytes) = (row.calls.wrapping_add(calls), row.bytes.wrapping_add(bytes));
        }
    }

    pub(crate) fn decline(&mut self, collective: String, reason: String) {
        let mut key = (collective, reason);
        if self.declined.len() >= MOST_REASONS && !self.declined.contains_key(&key) {
            key.1 = OTHER_REASONS.to_owned();
        }
        *self.declined.entry(key).or_default() += 1;
    }
}

/// Lines of `name=value` fields, each of which names the rank, so that the output of a job can be searched.
impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = format!("unisono: stats: rank={}", self.rank);
        let mut routes: Vec<_> = self.routes.iter().filter(|row| row.calls > 0).collect();
        routes.sort_by_key(|row| (row.kind, &row.route));
        let (ran, declined): (u64, u64) =
            (routes.iter().map(|row| row.calls).sum(), self.declined.values().sum());
        writeln!(f, "{head} ran={ran} declined={declined}")?;
        for RouteStats { kind, route, calls, bytes } in routes {
            writeln!(f, "{head} collective={kind} route={route} calls={calls} bytes={bytes}")?;
        }
        for Traffic { transport, mechanism, messages, bytes } in
            self.traffic.iter().filter(|row| row.messages > 0)
        {
            writeln!(
                f,
                "{head} transport={transport} mechanism={mechanism} messages={messages} bytes={bytes}"
            )?;
        }
        if self.cache != CacheStats::default() {
            let CacheStats { hits, registrations, evictions, invalidations, locked_bytes } = self.cache;
            writeln!(
                f,
                "{head} cache registrations={registrations} hits={hits} evictions={evictions} \
                 invalidations={invalidations} locked_bytes={locked_bytes}"
            )?;
        }
        for ((collective, reason), calls) in &self.declined {
            writeln!(f, "{head} declined={collective} calls={calls} reason={reason:?}")?;
        }
        Ok(())
    }
}
