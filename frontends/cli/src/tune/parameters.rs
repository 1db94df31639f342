//! A contest among the values of each parameter. A context has its parameters for life, so each value gets its own.

use anyhow::Result;
use unisono::profile::{Entry, Parameter, Profile, Revision};
use unisono::raw::Pace;
use unisono::settings::SingleCopy;
use unisono::{Collective, Context, Kind};

use super::bench::{Bench, Cell, Entrant, Habit};
use super::job::Job;
use super::{Scope, workload};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// What is tried for one parameter, and on which calls.
struct Trial {
    /// Each may take several lines.
    values: Vec<Vec<Parameter>>,
    kinds: &'static [Kind],
    blocks: &'static [u64],
    /// In place of the user's.
    habit: Option<Habit>,
}

fn trials(mechanisms: &[SingleCopy]) -> [Trial; 3] {
    use Kind::*;
    let from = |&mechanism: &SingleCopy| {
        [32 * KIB, 256 * KIB, 2 * MIB]
            .map(|least| vec![Parameter::SingleCopy(mechanism), Parameter::SingleCopyMin(least)])
    };
    let never = vec![Parameter::SingleCopy(SingleCopy::Off)];
    let fragments = Pace::fragments_on_a_node().filter(|&bytes| bytes >= 8 * KIB);
    [
        Trial {
            values: mechanisms.iter().flat_map(from).chain([never]).collect(),
            kinds: &[Broadcast, Allgather, Alltoall],
            blocks: &[32 * KIB, 256 * KIB, 2 * MIB],
            habit: None,
        },
        Trial {
            values: fragments.map(|bytes| vec![Parameter::Fragment(bytes)]).collect(),
            kinds: &[Broadcast, Allreduce, Alltoall],
            blocks: &[16 * KIB, 128 * KIB, MIB],
            habit: None,
        },
        Trial {
            values: [2, 8, 64].map(|mibs| vec![Parameter::UncachedMin(mibs * MIB)]).into(),
            kinds: &[Broadcast, Allreduce],
            blocks: &[2 * MIB, 8 * MIB, 16 * MIB],
            // Whoever reads a result pays for its not being in the cache.
            habit: Some(Habit::Reading),
        },
    ]
}

/// Tunes them one after the other until `end`, for a job on one node. One without a verdict keeps its earlier value.
pub fn tune(job: &mut Job, bench: &mut Bench, old: &Profile, scope: &Scope, end: f64) -> Result<Revision> {
    let world = job.context.world();
    let mut revision = Revision::empty(world.shape());
    let mut trials = Vec::from(trials(&working_mechanisms(&job.context)?));
    let parameters = trials.iter().flat_map(|trial| trial.values.concat()).collect();
    let unmeasured = old.revised(&Revision { parameters, ..Revision::empty(world.shape()) })?;
    let by_people: Vec<_> = unmeasured.parameters(world.shape()).collect();
    trials.retain(|trial| !trial.values.iter().flatten().any(|value| value.is_set_by(&by_people)));

    for (done, Trial { values, kinds, blocks, habit }) in trials.iter().enumerate() {
        let end = bench.now + (end - bench.now) / (trials.len() - done) as f64;
        let all = kinds.iter().flat_map(|&kind| blocks.iter().map(move |&block| (kind, block)));
        let all = all.map(|(kind, block)| workload(kind, world.size(), block));
        let workloads: Vec<_> = all.filter(|workload| workload.size.bytes <= scope.largest).collect();
        let with = |value: &[Parameter], gain: f64| {
            let mut next = revision.clone();
            next.parameters.extend(values.concat());
            next.entries.extend(value.iter().map(|&it| (Entry::Parameter(it), gain)));
            next
        };
        let mut entrants = Vec::new();
        for value in [&Vec::new()].into_iter().chain(values) {
            if workloads.is_empty() || bench.now >= end {
                break;
            }
            entrants.push(Entrant { context: job.connect(old.revised(&with(value, 1.0))?)?, route: None });
            bench.agree(&world, 0.0)?;
        }
        if entrants.len() > 1 {
            let mut cell = Cell::new(workloads, entrants);
            bench.run(&mut [&mut cell], habit.unwrap_or(scope.habit), end)?;
            revision = match cell.contest.winner() {
                Some((entrant, gain)) => with(&values[entrant - 1], gain),
                None if cell.contest.speed_up().is_some() => with(&[], 1.0),
                None => continue,
            };
        }
    }
    Ok(revision)
}

/// Those that rank 0 finds to work. Another would only stand for the ring.
fn working_mechanisms(context: &Context) -> Result<Vec<SingleCopy>> {
    const MECHANISMS: [SingleCopy; 2] = [SingleCopy::Cma, SingleCopy::Xpmem];
    let world = context.world();
    let findings = if world.rank() == 0 { unisono::probe(&context.settings())? } else { Vec::new() };
    let works = |name: &str| {
        findings.iter().flat_map(|(_, found)| found).any(|it| it.mechanism == name && it.outcome.is_ok())
    };
    let mut flags = MECHANISMS.map(|mechanism| u8::from(works(mechanism.into())));
    world.run(Collective::broadcast(&mut flags, 0).on_any_route())?;
    Ok(MECHANISMS.into_iter().zip(flags).filter(|(_, flag)| *flag == 1).map(|(it, _)| it).collect())
}
