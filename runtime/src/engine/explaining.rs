//! Says which routes a team's call could take, and why it takes the one that it does.

use unisono_core::{Call, Compute, Kind, Result, Transport};

use super::booking::Request;
use super::routes::Case;
use super::{Engine, TeamState};
use crate::arguments;
use crate::profile::TeamShape;
use crate::selector::{Basis, Explanation};

impl<T: Transport, C: Compute> Engine<T, C> {
    pub fn explain(&self, team: &TeamState, call: &Call<'_>) -> Result<Explanation> {
        team.admit(call)?;
        let geometry = arguments::check(call, team.me, team.size)?;
        Ok(self.explain_case(team, call, Case::of(call, &geometry)))
    }

    pub fn explain_blocks(&self, team: &TeamState, kind: Kind, block_bytes: u64) -> Explanation {
        self.explain_case(team, &Call::without_buffers(kind), Case::plain(kind, block_bytes))
    }

    pub fn shape(&self, team: &TeamState) -> TeamShape {
        self.routes(team).shape()
    }

    fn explain_case(&self, team: &TeamState, call: &Call<'_>, case: Case) -> Explanation {
        let query = self.query(team, case);
        let (prospects, routes) = (self.prospects(team, case, &query), self.routes(team));
        let first =
            Explanation::new(&self.providers, &query, &prospects, routes.forced_on(call, &self.settings));
        // An offload may have failed its test since, and given way.
        let settled = routes.settled.get(&Request::usual(case)).filter(|_| first.basis != Basis::Forced);
        match settled.map(|settlement| settlement.route.name()) {
            Some(route) if first.chosen.as_ref() != Ok(&route) => {
                Explanation { chosen: Ok(route), basis: Basis::Model, ..first }
            }
            _ => first,
        }
    }
}
