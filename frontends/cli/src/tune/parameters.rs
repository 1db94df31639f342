//! A contest among the values of each parameter. A context has its parameters for life, so each value gets its own.

use std::mem::discriminant;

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

/// Tunes them one after the other until `end`, for a job on one node. Absent if there was no time.
pub fn tune(
    job: &mut Job,
    bench: &mut Bench,
    old: &Profile,
    scope: &Scope,
    end: f64,
) -> Result<Option<Revision>> {
    let world = job.context.world();
    let mut revision =
        Revision { shape: world.shape(), kinds: Vec::new(), has_parameters: true, entries: Vec::new() };
    let by_people: Vec<_> =
        old.revised(&revision)?.parameters(world.shape()).map(|it| discriminant(&it)).collect();
    let mut trials = Vec::from(trials(&working_mechanisms(&job.context)?));
    trials
        .retain(|trial| !trial.values.concat().iter().any(|value| by_people.contains(&discriminant(value))));

    let mut has_verdict = trials.is_empty();
    for (done, Trial { values, kinds, blocks, habit }) in trials.iter().enumerate() {
        let end = bench.now + (end - bench.now) / (trials.len() - done) as f64;
        let all = kinds.iter().flat_map(|&kind| blocks.iter().map(move |&block| (kind, block)));
        let all = all.map(|(kind, block)| workload(kind, world.size(), block));
        let workloads: Vec<_> = all.filter(|workload| workload.size.bytes <= scope.largest).collect();
        let lines = |value: &[Parameter], gain| {
            value.iter().map(|&it| (Entry::Parameter(it), gain)).collect::<Vec<_>>()
        };
        let mut entrants = Vec::new();
        for value in [&Vec::new()].into_iter().chain(values) {
            if workloads.is_empty() || bench.now >= end {
                break;
            }
            let tried = Revision {
                entries: [revision.entries.clone(), lines(value, 1.0)].concat(),
                ..revision.clone()
            };
            entrants.push(Entrant { context: job.connect(old.revised(&tried)?)?, route: None });
            bench.agree(&world, 0.0)?;
        }
        if entrants.len() > 1 {
            let mut cell = Cell::new(workloads, entrants);
            bench.run(&mut [&mut cell], habit.unwrap_or(scope.habit), end)?;
            has_verdict |= cell.contest.speed_up().is_some();
            let winner = cell.contest.winner();
            revision
                .entries
                .extend(winner.into_iter().flat_map(|(entrant, gain)| lines(&values[entrant - 1], gain)));
        }
    }
    Ok(has_verdict.then_some(revision))
}

/// Those that rank 0 finds to work. Another would only stand for the ring.
fn working_mechanisms(context: &Context) -> Result<Vec<SingleCopy>> {
    const MECHANISMS: [(&str, SingleCopy); 2] = [("cma", SingleCopy::Cma), ("xpmem", SingleCopy::Xpmem)];
    let world = context.world();
    let findings = if world.rank() == 0 { unisono::probe(&context.settings())? } else { Vec::new() };
    let works = |name| {
        findings.iter().flat_map(|(_, found)| found).any(|it| it.mechanism == name && it.outcome.is_ok())
    };
    let mut flags = MECHANISMS.map(|(name, _)| u8::from(works(name)));
    world.run(Collective::broadcast(&mut flags, 0).on_any_route())?;
    Ok(MECHANISMS.into_iter().zip(flags).filter(|(_, flag)| *flag == 1).map(|((_, it), _)| it).collect())
}
