//! Finds, from the library's own counters, how the calls between two readings went.

use unisono::{Collective, Kind, Network, Op, Result, RouteStats, Stats, Team, Traffic};

/// Rows that count something other than payload, or that count again what another row has.
const BOOKKEEPING: [&str; 8] =
    ["rail", "connections", "disconnections", "acks", "resent", "refused", "copied", "landed"];

/// The rows of real mechanisms. Every rank of a job has the same, however many rails it has.
fn mechanisms(stats: &Stats) -> impl Iterator<Item = &Traffic> {
    stats
        .traffic
        .iter()
        .filter(|row| !BOOKKEEPING.contains(&row.mechanism.trim_end_matches(char::is_numeric)))
}

/// What joins a context's nodes, and its name. TCP beside RDMA only watches for dead peers.
pub fn network(stats: &Stats) -> Option<(Network, &'static str)> {
    let is_open = |transport| stats.traffic.iter().any(|row| row.transport == transport);
    let networks = [("ud", (Network::Rdma, "rdma")), ("tcp", (Network::Tcp, "tcp"))];
    networks.into_iter().find_map(|(transport, network)| is_open(transport).then_some(network))
}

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

    /// The mechanism that carried most bytes over all ranks, or most messages if they were empty. A network
    /// comes before shared memory, since it sets the pace.
    pub fn mechanism(&self, team: &Team) -> Result<Option<String>> {
        let mut sent = self.sent();
        team.run(Collective::allreduce_in_place(sent.as_flattened_mut(), Op::Sum).on_any_route())?;
        Ok(self.busiest(sent))
    }

    /// The same of this rank alone.
    pub fn own_mechanism(&self) -> Option<String> {
        self.busiest(self.sent())
    }

    fn sent(&self) -> Vec<[u64; 2]> {
        let pairs = mechanisms(&self.after).zip(mechanisms(&self.before));
        pairs.map(|(after, before)| [after.bytes - before.bytes, after.messages - before.messages]).collect()
    }

    fn busiest(&self, sent: Vec<[u64; 2]>) -> Option<String> {
        let used = mechanisms(&self.after).zip(sent).filter(|(_, sent)| *sent != [0, 0]);
        let busiest = used.max_by_key(|&(row, sent)| (row.transport != "shm", sent));
        busiest.map(|(Traffic { transport, mechanism, .. }, _)| format!("{transport}:{mechanism}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bookkeeping_is_not_taken_for_a_mechanism() {
        let rows = [
            ("rc", "read", 1),
            ("rc", "connections", 2),
            ("rc", "rail0", 2),
            ("ud", "acks", 2),
            ("tcp", "copied", 2),
            ("net", "landed", 2),
        ];
        let stats = |calls| {
            let row = |(transport, mechanism, size)| Traffic {
                transport,
                mechanism,
                messages: calls,
                bytes: calls * size,
            };
            Stats { traffic: rows.map(row).into(), ..Stats::default() }
        };
        assert_eq!(Interval { before: stats(1), after: stats(5) }.own_mechanism().unwrap(), "rc:read");
        assert_eq!(network(&stats(1)), Some((Network::Rdma, "rdma")));
    }
}
