//! Times one route: exactly where that is quick, and otherwise from a few nodes and a few fragments.

use unisono::raw::Pace;
use unisono_algorithms::Algorithm;
use unisono_core::{Error, Kind, Placement, Result, Scalar, TeamRank, text};

use crate::Cluster;
use crate::events::{Machines, play};
use crate::fabric::Fabric;
use crate::graph::{Graph, Team};
use crate::lengths::Lengths;

const MOST_BYTES: u64 = 1 << 40;
/// The nodes that are simulated where they stand for all.
const SAMPLED_NODES: u32 = 3;

/// A collective, apart from its size and route. Its root is rank 0, and uneven blocks are taken as equal.
#[derive(Clone, Debug)]
pub struct Call {
    /// Which.
    pub kind: Kind,
    /// The type of its elements.
    pub scalar: Scalar,
    /// From [`Cluster::place`].
    pub placement: Placement,
}

impl Call {
    /// How many blocks a rank's largest buffer holds.
    pub(crate) fn blocks(&self) -> u64 {
        let is_wide = self.kind.has_wide_source() || self.kind.has_wide_destination();
        if is_wide { self.placement.size().into() } else { 1 }
    }

    /// Fails if blocks of that length are beyond the simulator.
    pub(crate) fn check_size(&self, block_bytes: u64) -> Result<()> {
        match block_bytes.saturating_mul(self.blocks()) {
            ..=MOST_BYTES => Ok(()),
            _ => Err(Error::invalid(format_args!(
                "sizes up to {} are simulated",
                text::show_bytes(MOST_BYTES)
            ))),
        }
    }
}

/// About how many tasks are played before a short cut is taken.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// For one fragment on all ranks.
    pub ranks: usize,
    /// For all fragments on the simulated ranks.
    pub fragments: usize,
}

impl Effort {
    /// No short cut.
    pub const EXACT: Self = Self { ranks: usize::MAX, fragments: usize::MAX };
    /// Some tens of milliseconds for each size.
    pub const QUICK: Self = Self { ranks: 100_000, fragments: 200_000 };
}

/// How a time was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Method {
    /// Every rank and fragment was played.
    Exact,
    /// Three nodes stood for all.
    Sampled,
    /// Two fragments stood for all.
    Extrapolated,
    /// Both.
    SampledExtrapolated,
    /// The route has no schedule, so this is its own estimate.
    Estimated,
}

/// A modelled time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// From when all ranks enter until the last leaves.
    pub nanoseconds: f64,
    /// How it was found.
    pub method: Method,
}

/// One route of one call, ready to be timed at any size.
pub struct Simulation<'a> {
    call: &'a Call,
    algorithm: Algorithm,
    effort: Effort,
    graph: Graph,
}

impl<'a> Simulation<'a> {
    /// Builds the schedules.
    ///
    /// # Panics
    /// If the algorithm does not [serve](Algorithm::serves) the call.
    pub fn new(call: &'a Call, algorithm: Algorithm, effort: Effort) -> Self {
        let team = Team { algorithm, kind: call.kind, root: TeamRank(0), placement: &call.placement };
        let nodes = call.placement.nodes();
        // The first holds the root, and with the second the ranks that a butterfly folds together.
        let sample = (nodes > SAMPLED_NODES && is_alike_on_all_nodes(algorithm, call.kind))
            .then(|| Graph::new(team, [0, 1, nodes - 1]))
            .filter(|sample| sample.weight() * nodes as usize / SAMPLED_NODES as usize > effort.ranks);
        Self { call, algorithm, effort, graph: sample.unwrap_or_else(|| Graph::new(team, 0..nodes)) }
    }

    /// The time for each length of a rank's block.
    pub fn times(&self, cluster: &Cluster, blocks: &[u64]) -> Vec<Timing> {
        let (fabric, is_sampled) = (self.fabric(cluster), self.is_sampled());
        let mut known: Option<Stream> = None;
        let time = |&block_bytes: &u64| {
            let lengths = self.lengths(cluster, block_bytes);
            if lengths.fragments() <= 2 || self.affords(lengths.fragments()) {
                let method = if is_sampled { Method::Sampled } else { Method::Exact };
                return Timing { nanoseconds: self.play(&fabric, lengths).end(), method };
            }
            known.take_if(|stream| stream.fragment != lengths.fragment);
            let stream = known.get_or_insert_with(|| self.stream(&fabric, lengths.fragment));
            let method = if is_sampled { Method::SampledExtrapolated } else { Method::Extrapolated };
            Timing { nanoseconds: stream.time(lengths.filled()), method }
        };
        blocks.iter().map(time).collect()
    }

    /// The time for each of many calls in a row whose roots take turns, as `unisono perf` makes them. One
    /// call's end then overlaps the next one's start. Where that is too much work, the time of one call.
    pub(crate) fn time_in_a_row(&self, cluster: &Cluster, block_bytes: u64) -> f64 {
        let (Call { kind, placement, .. }, lengths) = (self.call, self.lengths(cluster, block_bytes));
        let ranks = placement.size();
        if !kind.is_rooted() || self.is_sampled() || !self.affords(lengths.fragments() * ranks as usize) {
            return self.times(cluster, &[block_bytes])[0].nanoseconds;
        }
        let team = |root| Team { algorithm: self.algorithm, kind: *kind, root: TeamRank(root), placement };
        let graphs: Vec<_> = (0..ranks).map(|root| Graph::new(team(root), 0..placement.nodes())).collect();
        let fabric = self.fabric(cluster);
        let mut machines = Machines::new(&self.graph, &fabric);
        let [warm, end] = [(); 2].map(|()| {
            graphs.iter().for_each(|graph| play(graph, &fabric, lengths, &mut machines));
            machines.end()
        });
        (end - warm) / f64::from(ranks)
    }

    fn stream(&self, fabric: &Fabric, fragment: u64) -> Stream {
        let [one, two] = [1, 2].map(|fragments| self.play(fabric, Lengths::full(fragments, fragment)));
        // With a root data flows one way, so that no rank's window waits for what it has sent.
        let is_one_way = self.call.kind.is_rooted() || matches!(self.call.kind, Kind::Scan | Kind::Exscan);
        let window =
            self.graph.ranks.iter().map(|rank| rank.window as f64).reduce(f64::max).filter(|_| !is_one_way);
        Stream { fragment, first: one.end(), second: two.end(), bottleneck: one.bottleneck(), window }
    }

    fn play(&self, fabric: &Fabric, lengths: Lengths) -> Machines {
        let mut machines = Machines::new(&self.graph, fabric);
        play(&self.graph, fabric, lengths, &mut machines);
        machines
    }

    fn lengths(&self, cluster: &Cluster, block_bytes: u64) -> Lengths {
        let Call { kind, scalar, placement } = self.call;
        let network = cluster.between_nodes();
        let pace =
            Pace::of(placement.size(), &cluster.within_node(1.0), Some((&network, placement.largest())));
        let block_bytes = if kind.moves_data() { block_bytes } else { 0 };
        let fragment = pace.fragment_bytes(*kind, block_bytes as usize);
        Lengths::new(block_bytes, self.graph.cut, scalar.size(), fragment as u64)
    }

    fn fabric(&self, cluster: &Cluster) -> Fabric {
        Fabric::new(cluster, &self.call.placement, self.algorithm.offload())
    }

    fn is_sampled(&self) -> bool {
        self.graph.ranks.len() < self.call.placement.size() as usize
    }

    fn affords(&self, fragments: usize) -> bool {
        self.graph.weight().saturating_mul(fragments) <= self.effort.fragments
    }
}

/// Trees, chains and stars are not, but all their ranks together send few messages.
fn is_alike_on_all_nodes(algorithm: Algorithm, kind: Kind) -> bool {
    match algorithm.across().unwrap_or(algorithm) {
        Algorithm::Knomial(_) | Algorithm::DoubleTree => false,
        Algorithm::Direct | Algorithm::Ring => !kind.is_rooted(),
        Algorithm::Recursive(_) => !matches!(kind, Kind::Scan | Kind::Exscan),
        Algorithm::Offloaded(_) => kind.has_wide_destination(),
        _ => true,
    }
}

/// What the first full fragments of a call say of the rest.
struct Stream {
    fragment: u64,
    /// The times of calls of one fragment, and of two.
    first: f64,
    second: f64,
    /// For how long each fragment holds the busiest resource.
    bottleneck: f64,
    /// A fragment starts only once the one so many before it has come back.
    window: Option<f64>,
}

impl Stream {
    fn time(&self, fragments: f64) -> f64 {
        let flowing = |fragments: f64| {
            // In a tree the bottleneck is at work from the first fragments on. In a ring they follow each
            // other more closely, until it is full.
            let spacing = (self.second - self.first).clamp(0.0, self.bottleneck);
            (self.second + (fragments - 2.0) * spacing).max(fragments * self.bottleneck)
        };
        let in_waves = self.window.map_or(0.0, |window| {
            let full_waves = (fragments / window).ceil() - 1.0;
            full_waves * self.first + flowing(fragments - full_waves * window)
        });
        flowing(fragments).max(in_waves)
    }
}
