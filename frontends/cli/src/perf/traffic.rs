//! Finds, from the library's own counters, how the calls between two readings went.

use unisono::{Collective, Kind, Op, Result, RouteStats, Stats, Team, Traffic};

pub struct Interval {
    pub before: Stats,
    pub after: Stats,
}

impl Interval {
    /// The route of most calls of a collective. All ranks choose alike, so one rank's counters suffice.
    pub fn route(&self, kind: Kind) -> Option<String> {
        // Rows are only ever appended.
        let earlier = self.before.routes.iter().map(|row| row.calls).chain(std::iter::repeat(0));
        let rows = self.after.routes.iter().zip(earlier).filter(|(row, _)| row.kind == kind);
        let busiest = rows.max_by_key(|&(RouteStats { calls, .. }, earlier)| calls - earlier);
        busiest.map(|(row, _)| row.route.clone())
    }

    /// The mechanism that carried most bytes over all ranks, or most messages if they were empty.
    pub fn mechanism(&self, team: &Team) -> Result<Option<String>> {
        let pairs = self.after.traffic.iter().zip(&self.before.traffic);
        let mut sent: Vec<[u64; 2]> = pairs
            .map(|(after, before)| [after.bytes - before.bytes, after.messages - before.messages])
            .collect();
        team.run(Collective::allreduce_in_place(sent.as_flattened_mut(), Op::Sum).on_any_route())?;
        let used = self.after.traffic.iter().zip(sent).filter(|(_, sent)| *sent != [0, 0]);
        let busiest = used.max_by_key(|&(_, sent)| sent);
        Ok(busiest.map(|(Traffic { transport, mechanism, .. }, _)| format!("{transport}:{mechanism}")))
    }
}
