//! Chooses a route from facts that every member knows, so that all choose the same.

mod explain;
mod offloads;

pub use explain::{
    Basis, Explanation, GpuQuestion, Network, Question, explain, explain_beside, explain_on_gpus,
    explain_query, explain_reduction, staged,
};
pub use offloads::{Prospects, Tenders};
use unisono_algorithms::Algorithm;
use unisono_core::{
    Error, Kind, Link, Offer, Offload, Op, Provider, Query, Result, Scalar, Settings, Spread, text,
};
pub use unisono_cuda::STAGED;

/// What v-collectives with private counts are taken to send to each rank.
const GUESSED_BYTES: u64 = 16 << 10;
/// Marks the route numbers of providers.
const NATIVE: u16 = 0x8000;
/// The route of long calls on symmetric memory, which is taken before the selector is asked.
pub const SYMMETRIC: &str = "symmetric";
pub const SYMMETRIC_NUMBER: u16 = u16::MAX;

/// How a call is carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Schedule(Algorithm),
    Native { provider: usize, name: String, number: u16 },
}

impl Route {
    /// Stands for the route in a call's signature.
    pub fn number(&self) -> u16 {
        match self {
            Self::Schedule(algorithm) => algorithm.id(),
            Self::Native { number, .. } => *number,
        }
    }

    /// Its algorithm and its offload, if one carries it.
    pub fn offloaded(&self) -> Option<(Algorithm, Offload)> {
        let &Self::Schedule(algorithm) = self else { return None };
        Some((algorithm, algorithm.offload()?))
    }

    pub fn name(&self) -> String {
        match self {
            Self::Schedule(algorithm) => algorithm.to_string(),
            Self::Native { name, .. } => name.clone(),
        }
    }
}

/// Calls whose blocks have this many significant bits share a route.
#[inline(always)]
pub fn size_class(kind: Kind, block_bytes: u64) -> u32 {
    let bytes = if kind.has_private_counts() { GUESSED_BYTES } else { block_bytes };
    u64::BITS - bytes.leading_zeros()
}

/// What joins a team's members. It is the same on all of them.
#[derive(Clone, Copy)]
pub struct Fabric {
    ranks: u32,
    link: Link,
    spread: Option<Spread>,
}

impl Fabric {
    pub fn new(ranks: u32, node: Link, spread: Option<Spread>) -> Self {
        // Crowding differs between nodes, so a team that spans them goes by the one figure that all know.
        let crowding = spread.map_or(node.crowding, |spread| spread.network.crowding);
        Self { ranks, link: Link { crowding, ..node }, spread }
    }

    /// The question that all calls of a size class put to the providers.
    pub fn query(self, kind: Kind, size_class: u32, demands: Demands) -> Query {
        let Self { ranks, link, spread } = self;
        // Across nodes, rounding once would have every rank exchange with every other.
        let single_pass = demands.single_pass || demands.is_half && spread.is_none();
        let [ordered, single_pass] = [demands.ordered, single_pass].map(|demand| demand && kind.reduces());
        Query { kind, ranks, bytes: ((1_u128 << size_class) / 2) as u64, ordered, single_pass, link, spread }
    }
}

/// What a reduction asks of its route.
#[derive(Clone, Copy, Default)]
pub struct Demands {
    /// Its operation does not commute.
    pub ordered: bool,
    /// It works in 16-bit floats, which round once on one node.
    pub is_half: bool,
    /// Its bits must be reproducible, or its destination is too narrow to hold a partial result.
    pub single_pass: bool,
}

/// The route for GPU memory of that name, in its own spelling.
pub fn gpu_route(name: &str) -> Option<&'static str> {
    text::choose("route", name, unisono_cuda::ROUTES.map(|route| (route, route))).ok()
}

/// Why a route for GPU memory would decline such a call, wherever its buffers are.
pub fn check_gpu_route(
    name: &str,
    query: Query,
    reduction: Option<(Scalar, Op)>,
    settings: &Settings,
) -> Result<(), String> {
    let offers = unisono_cuda::offers(&unisono_cuda::Question::new(query, reduction, settings.reproducible));
    offers.into_iter().filter(|offer| offer.route == name).try_for_each(|offer| offer.cost.map(drop))
}

pub fn refusal(route: &str, reason: &str) -> String {
    format!("the forced route {route} cannot serve this call: {reason}")
}

/// The forced route, else the profile's if it serves, else the cheapest. One for GPU memory leaves the choice of
/// the host's route open.
pub fn choose(
    providers: &[Box<dyn Provider>],
    query: &Query,
    prospects: &Prospects,
    forced: Option<&str>,
) -> Result<Route> {
    let Some(name) = forced.filter(|name| gpu_route(name).is_none()) else {
        let costs = offers(providers, query, prospects)
            .into_iter()
            .filter_map(|(route, cost)| Some((route, cost.ok()?)));
        let cheapest = costs.min_by(|(_, one), (_, other)| one.total_cmp(other));
        let tuned =
            prospects.rule.map(|rule| rule.route).filter(|&route| prospects.cost(route, query).is_ok());
        return match (cheapest, tuned) {
            // No profile has measured the providers' routes.
            (Some((route @ Route::Native { .. }, _)), _) | (Some((route, _)), None) => Ok(route),
            (_, Some(tuned)) => Ok(Route::Schedule(tuned)),
            (None, None) => Err(Error::unsupported("no route serves this call")),
        };
    };
    match named(providers, query, prospects, name)? {
        (route, Ok(_)) => Ok(route),
        (_, Err(reason)) => Err(Error::invalid(refusal(name, &reason))),
    }
}

/// Fails if no route has this name.
pub fn check_name(providers: &[Box<dyn Provider>], name: &str) -> Result<()> {
    // Providers name all their routes, whatever they are asked.
    let link = Link { latency_ns: 1.0, overhead_ns: 1.0, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 };
    let query = Fabric::new(1, link, None).query(Kind::Barrier, 0, Demands::default());
    let prospects = Prospects::new(None, Tenders::none(""));
    if gpu_route(name).is_some() { Ok(()) } else { named(providers, &query, &prospects, name).map(drop) }
}

/// The route of that name, and its answer.
fn named(
    providers: &[Box<dyn Provider>],
    query: &Query,
    prospects: &Prospects,
    name: &str,
) -> Result<(Route, Result<f64, String>)> {
    let native: Vec<_> = native_offers(providers, query).map(|offer| (offer.0.name(), offer)).collect();
    match text::choose("route", name, native.iter().map(|(name, offer)| (name.as_str(), offer))) {
        Ok(offer) => Ok(offer.clone()),
        Err(_) => {
            let others = native.iter().map(|(name, _)| name.as_str()).chain(unisono_cuda::ROUTES);
            check_spelling(name, others)?;
            name.parse().map(|algorithm| (Route::Schedule(algorithm), prospects.cost(algorithm, query)))
        }
    }
}

/// Suggests the nearest of all routes. A name with a radix or levels is left to the algorithms' own parser.
fn check_spelling<'a>(name: &str, others: impl Iterator<Item = &'a str>) -> Result<()> {
    if text::choose("route", name, [(SYMMETRIC, ())]).is_ok() {
        return Err(Error::invalid(format_args!(
            "{SYMMETRIC} cannot be forced: long calls on symmetric memory take it unless another route is"
        )));
    }
    let known = Algorithm::names().into_iter().chain(others).map(|known| (known, ()));
    if name.contains([':', '/']) { Ok(()) } else { text::choose("route", name, known) }
}

/// The providers' routes, then the hosts' schedules, which are always there, and then the offloads'.
fn offers(
    providers: &[Box<dyn Provider>],
    query: &Query,
    prospects: &Prospects,
) -> Vec<(Route, Result<f64, String>)> {
    let offloaded = Algorithm::offloaded(query).filter(|_| query.spread.is_some());
    let mut schedules: Vec<_> = Algorithm::candidates(query).chain(offloaded).collect();
    schedules.extend(prospects.rule.map(|rule| rule.route).filter(|route| !schedules.contains(route)));
    let schedules =
        schedules.into_iter().map(|algorithm| (Route::Schedule(algorithm), prospects.cost(algorithm, query)));
    native_offers(providers, query).chain(schedules).collect()
}

fn native_offers(
    providers: &[Box<dyn Provider>],
    query: &Query,
) -> impl Iterator<Item = (Route, Result<f64, String>)> {
    let each = providers
        .iter()
        .enumerate()
        .flat_map(|(provider, source)| source.offers(query).into_iter().map(move |offer| (provider, offer)));
    (NATIVE..).zip(each).map(|(number, (provider, Offer { route, cost }))| {
        (Route::Native { provider, name: route, number }, cost)
    })
}

/// The name of the route that a signature's number stands for.
pub fn name_of(number: u16) -> String {
    if number == SYMMETRIC_NUMBER {
        return SYMMETRIC.to_owned();
    }
    Algorithm::from_id(number)
        .map_or_else(|| format!("{} of the providers", number & !NATIVE), |known| known.to_string())
}
