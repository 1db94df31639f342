//! Asks the selector about a job that is not running.

use std::str::FromStr;

use unisono_core::{
    Capabilities, Error, Kind, Link, Offer, Op, Provider, Query, Result, Scalar, Settings, Spread, text,
};

use super::{
    Demands, Fabric, Prospects, Route, STAGED, Tenders, choose, gpu_route, offers, refusal, size_class,
};
use crate::backends;
use crate::profile::{Profile, Rule, TeamShape};

/// Why a call takes the route that it does.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    /// What the providers were asked.
    pub query: Query,
    /// Every route's answer. A tie goes to the earlier one.
    pub offers: Vec<Offer>,
    /// The name of the route taken, or why there is none.
    pub chosen: Result<String>,
    /// What decided.
    pub basis: Basis,
    /// What the profile says of the call, whether or not that decided.
    pub rule: Option<Rule>,
}

/// What decides a call's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// It has the least modelled time.
    Model,
    /// The profile's [rule](Explanation::rule) names it.
    Profile,
    /// `UNISONO_ROUTE` or [`Team::force_route`](crate::Team::force_route) names it.
    Forced,
}

impl Explanation {
    pub(crate) fn new(
        providers: &[Box<dyn Provider>],
        query: &Query,
        prospects: &Prospects,
        forced: Option<&str>,
    ) -> Self {
        let offers = offers(providers, query, prospects).into_iter();
        let offers = offers.map(|(route, cost)| Offer { route: route.name(), cost }).collect();
        let (chosen, rule) = (choose(providers, query, prospects, forced), prospects.rule);
        let basis = match (&chosen, rule) {
            _ if forced.is_some_and(|name| gpu_route(name).is_none()) => Basis::Forced,
            (Ok(Route::Schedule(route)), Some(rule)) if *route == rule.route => Basis::Profile,
            _ => Basis::Model,
        };
        Self { query: *query, offers, chosen: chosen.map(|route| route.name()), basis, rule }
    }
}

/// A kind of network, for a [`Question`] about a cluster that is not at hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Network {
    /// Sockets on 25 Gbit/s Ethernet.
    Tcp,
    /// InfiniBand or RoCE at 100 Gbit/s.
    #[default]
    Rdma,
}

impl Network {
    pub(crate) const ALL: [Self; 2] = [Self::Tcp, Self::Rdma];

    /// As users type it.
    pub fn name(self) -> &'static str {
        ["tcp", "rdma"][self as usize]
    }

    /// The kind of a transport between nodes.
    pub(crate) fn of(transport: &Capabilities) -> Self {
        if transport.name == unisono_tcp::Tcp::NAME { Self::Tcp } else { Self::Rdma }
    }

    /// Figures that are typical of it, and not measured.
    pub fn link(self, crowding: f64) -> Link {
        Link { crowding, ..self.capabilities().link }
    }

    /// What its transport can do, with such figures.
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Tcp => unisono_tcp::capabilities(None),
            Self::Rdma => unisono_verbs::Rc::capabilities_at(12.0),
        }
    }

    /// The speed of the datagrams that offloads send on such a network, if its ports have that link.
    pub fn datagrams(self, link: Link) -> Link {
        Link { bytes_per_ns: backends::Berth::modelled(link, self == Self::Rdma).bytes_per_ns, ..link }
    }
}

impl FromStr for Network {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        text::choose("network", name, Self::ALL.map(|network| (network.name(), network)))
    }
}

/// A call to be [explained](explain).
#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// Which collective.
    pub kind: Kind,
    /// Members of the team.
    pub ranks: u32,
    /// The nodes that hold them, in runs that are as equal as can be. From 1 to `ranks`.
    pub nodes: u32,
    /// What joins the nodes.
    pub network: Network,
    /// The cores of each node.
    pub cores: u32,
    /// Bytes in one rank's block.
    pub bytes: u64,
    /// It reduces with an operation that does not commute.
    pub ordered: bool,
    /// It reduces 16-bit floats.
    pub rounds_once: bool,
}

impl Question {
    /// What a profile knows its team by.
    pub fn shape(&self) -> TeamShape {
        TeamShape::new(self.ranks, self.used_nodes(), self.network, self.crowding())
    }

    fn used_nodes(&self) -> u32 {
        self.nodes.min(self.ranks).max(1)
    }

    fn crowding(&self) -> f64 {
        (f64::from(self.ranks.div_ceil(self.used_nodes())) / f64::from(self.cores)).max(1.0)
    }
}

/// Asks the selector about a call, without starting any rank and without a profile. A reduction is taken to be a sum
/// of 32-bit floats, unless its operation does not commute.
pub fn explain(settings: &Settings, question: &Question) -> Explanation {
    let scalar = if question.rounds_once { Scalar::Bf16 } else { Scalar::F32 };
    explain_reduction(settings, question, (!question.ordered).then_some((scalar, Op::Sum)))
}

/// [`explain`] with a reduction's type and operation, which are absent for a user's. The offloads that the
/// settings allow are taken to pass their tests.
pub fn explain_reduction(
    settings: &Settings,
    question: &Question,
    reduction: Option<(Scalar, Op)>,
) -> Explanation {
    Profile::default().explain(settings, question, reduction)
}

impl Profile {
    /// [`explain_reduction`] for a job that has this profile.
    pub fn explain(
        &self,
        settings: &Settings,
        question: &Question,
        reduction: Option<(Scalar, Op)>,
    ) -> Explanation {
        let Question { kind, ranks, network, bytes, ordered, rounds_once, .. } = *question;
        let (nodes, crowding) = (question.used_nodes(), question.crowding());
        let (largest, smallest) = (ranks.div_ceil(nodes), ranks / nodes);
        let (link, is_rdma, typical) =
            (unisono_shm::capabilities(crowding).link, network == Network::Rdma, network.link(crowding));
        let network = Link { bytes_per_ns: settings.link_rate.unwrap_or(typical.bytes_per_ns), ..typical };
        let spread = (nodes > 1).then_some(Spread { nodes, largest, smallest, consecutive: true, network });
        let demands = Demands { ordered, is_half: rounds_once, single_pass: settings.reproducible };
        let query = Fabric::new(ranks, link, spread).query(kind, size_class(kind, bytes), demands);
        let prospects = Prospects {
            rule: self.rule(question.shape(), &query),
            ..Prospects::new(reduction, backends::modelled(settings, network, is_rdma))
        };
        Explanation::new(&[], &query, &prospects, settings.route_for(kind))
    }
}

/// Asks the selector about a call on a cluster with any links and offloads.
pub fn explain_query(
    settings: &Settings,
    query: &Query,
    reduction: Option<(Scalar, Op)>,
    tenders: &Tenders,
) -> Explanation {
    Explanation::new(&[], query, &Prospects::new(reduction, tenders.clone()), settings.route_for(query.kind))
}

/// A call whose buffers are all on GPUs, to be [explained](crate::cuda::explain).
#[derive(Clone, Copy, Debug)]
pub struct GpuQuestion {
    /// The call, as if it were on host memory.
    pub call: Question,
    /// Its type and operation, if it reduces with a predefined one.
    pub reduction: Option<(Scalar, Op)>,
    /// The GPUs of each node. If this is absent, each rank has its own.
    pub gpus: Option<u32>,
}

/// Asks the selector about a call on GPU memory, without loading the driver. The offers are those of the
/// [`ROUTES`](crate::cuda::ROUTES), and a staged call is said to take `staged/` and then its host route.
pub fn explain_on_gpus(settings: &Settings, question: &GpuQuestion) -> Explanation {
    let GpuQuestion { call, reduction, gpus } = *question;
    explain_beside(settings, explain_reduction(settings, &call, reduction), reduction, gpus)
}

/// The same, given the answer for host memory. The other arguments are a [`GpuQuestion`]'s.
pub fn explain_beside(
    settings: &Settings,
    Explanation { query, chosen: on_host, basis, rule, .. }: Explanation,
    reduction: Option<(Scalar, Op)>,
    gpus: Option<u32>,
) -> Explanation {
    let on_one_node = query.spread.map_or(query.ranks, |spread| spread.largest);
    let reduction = reduction.filter(|_| query.kind.reduces());
    let asked = unisono_cuda::Question {
        gpus: gpus.filter(|&gpus| gpus < on_one_node).map(|gpus| gpus.max(1)),
        ..unisono_cuda::Question::new(query, reduction, settings.reproducible)
    };
    let allowed = match () {
        _ if !query.kind.moves_data() => Err("the collective has no buffers"),
        _ if query.kind.reduces() && reduction.is_none() => Err("a user's operation runs on the host"),
        _ if !backends::allowed(settings).contains(&unisono_cuda::NAME) => Err(unisono_cuda::LEFT_OUT),
        _ => Ok(()),
    };
    let allowed = allowed.map_err(str::to_owned);
    let mut offers = unisono_cuda::offers(&asked);
    for offer in offers.iter_mut().filter(|offer| offer.route != STAGED) {
        offer.cost = allowed.clone().and(offer.cost.clone());
    }
    // To force a host route is to force staging.
    let forced = settings.route_for(query.kind).map(|name| gpu_route(name).unwrap_or(STAGED));
    let chosen =
        on_host.and_then(|on_host| match (allowed.and(unisono_cuda::best(&asked, forced)), forced) {
            _ if !query.kind.moves_data() => Ok(on_host),
            (Ok(route), _) => Ok(route.to_owned()),
            (Err(_), None | Some(STAGED)) => Ok(staged(&on_host)),
            (Err(reason), Some(name)) => Err(Error::invalid(refusal(name, &reason))),
        });
    let basis = match &chosen {
        _ if forced.is_some() => Basis::Forced,
        Ok(route) if gpu_route(route).is_some() => Basis::Model,
        _ => basis,
    };
    Explanation { query, offers, chosen, basis, rule }
}

/// The name of a host's route that carries GPU memory. The statistics have it without the prefix.
pub fn staged(host_route: &str) -> String {
    format!("{STAGED}/{host_route}")
}
