//! Fits a cluster's link to measurements, and predicts others.

use rayon::prelude::*;
use unisono_algorithms::Algorithm;
use unisono_core::{Error, Kind, Result, Scalar};

use crate::survey::query;
use crate::{Call, Cluster, Effort, Simulation};

/// The search plays each measurement some hundred times.
const MOST_RANKS: u32 = 64;
const MOST_MEASUREMENTS: usize = 500;
const FITTING: Effort = Effort { fragments: 5_000, ..Effort::QUICK };
/// The first and the last factor by which the search changes a figure, as logarithms.
const STEPS: [f64; 2] = [1.0, 0.002];
/// A relative error beyond this is more likely an outlier, so it weighs in proportion and not as its square.
const NOISE: f64 = 0.05;
/// How hard the figures that the measurements leave open are drawn to those that the cluster had.
const PRIOR: f64 = 1e-4;

/// One result of `unisono perf` on host memory.
#[derive(Clone, Debug)]
pub struct Measurement {
    call: Call,
    algorithm: Algorithm,
    block_bytes: u64,
    nanoseconds: f64,
}

impl Measurement {
    /// `bytes` are those of a rank's largest buffer. It fails if the simulator cannot play such a call.
    pub fn new(
        (kind, scalar, route): (Kind, Scalar, &str),
        (ranks, nodes): (u32, u32),
        bytes: u64,
        nanoseconds: f64,
    ) -> Result<Self> {
        let call = Call { kind, scalar, placement: Cluster::place(ranks, nodes)? };
        let (algorithm, block_bytes): (Algorithm, _) = (route.parse()?, bytes / call.blocks());
        call.check_size(block_bytes)?;
        algorithm.serves(&query(&Cluster::default(), &call, block_bytes, &Default::default())).map_err(
            |why| Error::invalid(format_args!("{algorithm} cannot have served this {kind}: {why}")),
        )?;
        match nanoseconds {
            1e-3..1e18 => Ok(Self { call, algorithm, block_bytes, nanoseconds }),
            _ => Err(Error::invalid(format_args!("no call takes {} us", nanoseconds / 1e3))),
        }
    }

    fn simulation(&self, effort: Effort) -> Simulation<'_> {
        Simulation::new(&self.call, self.algorithm, effort)
    }
}

/// The modelled nanoseconds for each measurement, with its calls made as `unisono perf` makes them.
pub fn predict<'a>(cluster: &Cluster, measurements: impl IntoIterator<Item = &'a Measurement>) -> Vec<f64> {
    Vec::from_iter(measurements)
        .par_iter()
        .map(|it| it.simulation(Effort::QUICK).time_in_a_row(cluster, it.block_bytes))
        .collect()
}

/// The cluster with the latency, overhead and rate that best explain the measurements between nodes.
pub fn calibrate<'a>(
    cluster: &Cluster,
    measurements: impl IntoIterator<Item = &'a Measurement>,
) -> Result<Cluster> {
    let is_useful =
        |it: &&Measurement| it.call.placement.nodes() > 1 && it.call.placement.size() <= MOST_RANKS;
    let runs: Vec<_> = measurements.into_iter().filter(is_useful).collect();
    if !(1..=MOST_MEASUREMENTS).contains(&runs.len()) {
        return Err(Error::invalid(format_args!(
            "a fit needs 1 to {MOST_MEASUREMENTS} results of at most {MOST_RANKS} ranks on 2 nodes or more, \
             and there are {}",
            runs.len()
        )));
    }
    let runs: Vec<_> = runs.into_iter().map(|run| (run, run.simulation(FITTING))).collect();
    let rail = cluster.rail();
    let start = [rail.latency_ns.max(1.0), rail.overhead_ns.max(1.0), rail.bytes_per_ns];
    // A point has the logarithm of each figure's change.
    let at = |point: [f64; 3]| {
        let [latency, overhead, rate] = [0, 1, 2].map(|axis| Some(start[axis] * point[axis].exp()));
        Cluster { latency, overhead, rate, ..cluster.clone() }
    };
    let errors = |point| -> Vec<f64> {
        let cluster = at(point);
        let error = |(run, simulation): &(&Measurement, Simulation<'_>)| {
            (simulation.time_in_a_row(&cluster, run.block_bytes) / run.nanoseconds).ln()
        };
        runs.par_iter().map(error).collect()
    };
    let best = minimise(|point| {
        let misfit: f64 = errors(point).iter().map(|error| error.hypot(NOISE)).sum();
        misfit + PRIOR * (point[0] - point[1]).powi(2)
    });

    let at_half_rate = errors([best[0], best[1], best[2] - 2_f64.ln()]);
    match errors(best).iter().zip(at_half_rate).any(|(error, slower)| slower - error > 1.5_f64.ln()) {
        true => Ok(at(best)),
        false => Err(Error::invalid("no result is limited by the link's rate; measure larger sizes too")),
    }
}

/// A pattern search from the origin. It also tries the diagonals, since latency and overhead trade off.
fn minimise(cost: impl Fn([f64; 3]) -> f64) -> [f64; 3] {
    let directions =
        (0..27).map(|number: i32| [number % 3, number / 3 % 3, number / 9].map(|digit| digit - 1));
    let (mut best, mut least, mut step) = ([0.0; 3], cost([0.0; 3]), STEPS[0]);
    while step > STEPS[1] {
        let before = least;
        for direction in directions.clone() {
            let point = [0, 1, 2].map(|axis| best[axis] + step * f64::from(direction[axis]));
            let value = cost(point);
            if value < least {
                (best, least) = (point, value);
            }
        }
        if before - least < 1e-5 {
            step /= 2.0;
        }
    }
    best
}
