//! Times every route of a call, and asks the selector which it would take.

use rayon::prelude::*;
use unisono::{Question, cuda};
use unisono_algorithms::Algorithm;
use unisono_core::{Link, Op, Query, Result, Settings, Spread};

use crate::{Call, Cluster, Effort, Method, Simulation, Timing};

/// A call on a cluster.
#[derive(Clone, Copy)]
pub struct Survey<'a> {
    /// Those that the selector goes by.
    pub settings: &'a Settings,
    /// Where it runs.
    pub cluster: &'a Cluster,
    /// What runs.
    pub call: &'a Call,
    /// The operation, if it reduces.
    pub op: Op,
    /// The buffers are in GPU memory.
    pub on_gpus: bool,
}

/// What was found for one size.
#[derive(Clone, Debug)]
pub struct Point {
    /// The routes that serve it, in the selector's order. There is at least one.
    pub entries: Vec<Entry>,
    chosen: usize,
}

/// One route at one size.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name.
    pub route: String,
    /// Its schedule, unless it is a route for GPU memory.
    pub algorithm: Option<Algorithm>,
    /// Its modelled time.
    pub timing: Timing,
}

impl Point {
    /// The route that the selector takes.
    pub fn chosen(&self) -> &Entry {
        &self.entries[self.chosen]
    }

    /// The route with the least time. Of several, the selector's.
    pub fn fastest(&self) -> &Entry {
        let is_faster =
            |one: &Entry, other: &Entry| one.timing.nanoseconds < other.timing.nanoseconds * (1.0 - 1e-9);
        self.entries
            .iter()
            .fold(self.chosen(), |best, entry| if is_faster(entry, best) { entry } else { best })
    }
}

/// The selector's answer for one size.
struct Answer {
    block_bytes: u64,
    algorithms: Vec<Algorithm>,
    gpu_routes: Vec<Entry>,
    chosen: String,
}

impl Survey<'_> {
    /// A point for each length of a rank's block. It fails where the call itself would.
    pub fn run(&self, blocks: &[u64]) -> Result<Vec<Point>> {
        let answers = blocks.iter().map(|&block| self.ask(block)).collect::<Result<Vec<_>>>()?;
        let mut algorithms = Vec::new();
        for &algorithm in answers.iter().flat_map(|answer| &answer.algorithms) {
            if !algorithms.contains(&algorithm) {
                algorithms.push(algorithm);
            }
        }
        let simulated: Vec<_> = algorithms
            .par_iter()
            .with_max_len(1)
            .map(|&algorithm| self.simulate(algorithm, &answers))
            .collect();
        let point = |(at, Answer { gpu_routes, chosen, .. }): (usize, Answer)| {
            let entries: Vec<_> =
                simulated.iter().filter_map(|sizes| sizes[at].clone()).chain(gpu_routes).collect();
            let chosen = entries.iter().position(|entry| entry.route == chosen).expect("it serves the call");
            Point { entries, chosen }
        };
        Ok(answers.into_iter().enumerate().map(point).collect())
    }

    fn ask(&self, block_bytes: u64) -> Result<Answer> {
        let Self { settings, cluster, call, op, on_gpus } = *self;
        call.check_size(block_bytes)?;
        let (query, reduction) = (query(cluster, call, block_bytes, settings), Some((call.scalar, op)));
        let mut answer = unisono::explain_query(settings, &query, reduction, &cluster.tenders());
        // A forced radix need not be among the offers.
        let served = answer.offers.iter().filter(|offer| offer.cost.is_ok()).map(|offer| &offer.route);
        let algorithms = served.chain(&answer.chosen).map(|route| route.parse()).collect::<Result<_>>()?;
        let mut gpu_routes = Vec::new();
        if on_gpus {
            answer = cuda::explain_beside(settings, answer, reduction, cluster.gpus);
            let offers = answer.offers.into_iter().filter(|offer| offer.route != cuda::STAGED);
            gpu_routes.extend(offers.filter_map(|offer| {
                let timing = Timing { nanoseconds: offer.cost.ok()?, method: Method::Estimated };
                Some(Entry { route: offer.route, algorithm: None, timing })
            }));
        }
        Ok(Answer { block_bytes, algorithms, gpu_routes, chosen: answer.chosen? })
    }

    /// An entry for each answer in which the algorithm serves.
    fn simulate(&self, algorithm: Algorithm, answers: &[Answer]) -> Vec<Option<Entry>> {
        let route = if self.on_gpus { cuda::staged(&algorithm.to_string()) } else { algorithm.to_string() };
        let served = |answer: &Answer| answer.algorithms.contains(&algorithm).then_some(answer.block_bytes);
        let blocks: Vec<_> = answers.iter().filter_map(served).collect();
        let mut times =
            Simulation::new(self.call, algorithm, Effort::QUICK).times(self.cluster, &blocks).into_iter();
        let entry = |answer| {
            let (staging, mut timing) = (self.staging(served(answer)?), times.next()?);
            timing.nanoseconds += staging;
            Some(Entry { route: route.clone(), algorithm: Some(algorithm), timing })
        };
        answers.iter().map(entry).collect()
    }

    /// To copy the source from the GPU and the destination back, without overlap.
    fn staging(&self, block_bytes: u64) -> f64 {
        if !self.on_gpus {
            return 0.0;
        }
        let (Call { kind, placement, .. }, cluster) = (self.call, self.cluster);
        let blocks = |is_wide| if is_wide { placement.size() } else { 1 };
        let bytes = block_bytes as f64
            * f64::from(blocks(kind.has_wide_source()) + blocks(kind.has_wide_destination()));
        let sharers = cluster.gpus.map_or(1, |gpus| placement.largest().div_ceil(gpus));
        2.0 * unisono_cuda::LAUNCH_NS + bytes * f64::from(sharers) / cluster.gpu_rate
    }
}

/// What the selector would be asked. It knows the cluster's links, but nothing of its switches.
pub(crate) fn query(cluster: &Cluster, call: &Call, bytes: u64, settings: &Settings) -> Query {
    let Call { kind, scalar, placement } = call;
    let question = Question {
        kind: *kind,
        ranks: placement.size(),
        nodes: placement.nodes(),
        network: cluster.network,
        cores: cluster.cores.unwrap_or(placement.largest()),
        bytes,
        ordered: false,
        rounds_once: scalar.is_half(),
    };
    let typical = unisono::explain(settings, &question).query;
    let crowding = typical.link.crowding;
    let network = Link { crowding, ..cluster.between_nodes().link };
    let spread = typical.spread.map(|spread| Spread { network, ..spread });
    Query { link: cluster.within_node(crowding).link, spread, ..typical }
}
