//! Allreduce on the default route, against staging where ranks share a GPU, and otherwise against NCCL.

use std::iter::successors;
use std::ops::Range;
use std::time::Instant;

use testkit::{Job, skip};
use unisono::cuda::Buffer;
use unisono::{Context, Destination, Kind, Op, Source, Team};

use super::nccl::Nccl;
use super::{Effort, print_figures, size, sums, verdict};
use crate::forced::forced;
use crate::gpus::{device, gpu_count, has_nccl, route_of};

const RANKS: [u32; 3] = [2, 4, 8];
/// A sample repeats a call until it has moved about this much.
const SAMPLE_BYTES: usize = 32 << 20;

/// Sums a source into a destination, and waits for that.
type Contender<'a> = &'a dyn Fn(&Buffer<f32>, &mut Buffer<f32>);

/// How many times as fast as its rival the default route should be, as a geometric mean over some sizes.
struct Target {
    sizes: Sizes,
    ratio: f64,
}

#[derive(Clone, Copy)]
enum Sizes {
    All,
    Short,
    Long,
}

impl Sizes {
    /// Long ones are the five largest, which on a real GPU start at 1 MiB.
    fn among(self, count: usize) -> Range<usize> {
        match self {
            Self::All => 0..count,
            Self::Short => 0..count - 5,
            Self::Long => count - 5..count,
        }
    }
}

struct Row {
    bytes: usize,
    route: String,
    /// Ours, and the rival's.
    seconds: [f64; 2],
}

impl Row {
    fn measure(context: &Context, rival: Contender<'_>, bytes: usize) -> Self {
        let (world, effort, count) = (context.world(), Effort::here(), bytes / size_of::<f32>());
        let me = world.rank() as usize;
        let source = device().upload(&sums(me..me + 1, count)).unwrap();
        let mut results = [(); 2].map(|()| device().zeros(count).unwrap());
        let contenders = [&summing(&world), rival];
        let route = route_of(context, Kind::Allreduce, || contenders[0](&source, &mut results[0]));
        let repeats = (SAMPLE_BYTES / bytes).clamp(1, effort.repeats);
        let seconds = effort.interleave(|which| {
            world.barrier().unwrap();
            let start = Instant::now();
            (0..repeats).for_each(|_| contenders[which](&source, &mut results[which]));
            let mut slowest = [start.elapsed().as_secs_f64() / repeats as f64];
            world.allreduce_in_place(&mut slowest, Op::Max).unwrap();
            slowest[0]
        });
        let expected = sums::<f32>(0..world.size() as usize, count);
        assert_eq!(results.map(|result| result.read().unwrap() == expected), [true; 2], "at {bytes} bytes");
        Self { bytes, route, seconds }
    }

    fn ratio(&self) -> f64 {
        self.seconds[1] / self.seconds[0]
    }

    fn line(&self) -> String {
        let [ours, theirs] = self.seconds.map(|seconds| seconds * 1e6);
        format!(
            "  {:>8}  {:<10}{ours:>12.1}{theirs:>12.1}{:>8.2}x",
            size(self.bytes),
            self.route,
            self.ratio()
        )
    }
}

impl Target {
    fn line(&self, rows: &[Row]) -> String {
        let rows = &rows[self.sizes.among(rows.len())];
        let mean = (rows.iter().map(|row| row.ratio().ln()).sum::<f64>() / rows.len() as f64).exp();
        let least = rows.iter().map(Row::ratio).fold(f64::INFINITY, f64::min);
        let [first, last] = [0, rows.len() - 1].map(|index| size(rows[index].bytes));
        let (target, verdict) = (self.ratio, verdict(mean, self.ratio));
        format!(
            "  {first} to {last}: geometric mean {mean:.2}x, target {target}x: {verdict} (least {least:.2}x)"
        )
    }
}

fn summing(team: &Team) -> impl Fn(&Buffer<f32>, &mut Buffer<f32>) {
    |source, sums| team.allreduce(Source::gpu(source), Destination::gpu(sums), Op::Sum).unwrap()
}

fn table(
    context: &Context,
    layout: &str,
    (name, rival): (&str, Contender<'_>),
    targets: [Target; 2],
) -> Vec<String> {
    let sizes = successors(Some(4), |bytes| Some(bytes * 4))
        .take_while(|&bytes| bytes <= Effort::here().longest_bytes);
    let rows: Vec<_> = sizes.map(|bytes| Row::measure(context, rival, bytes)).collect();
    let ranks = context.world().size();
    let heading = [
        format!("Allreduce of f32, {ranks} ranks {layout}: microseconds until the slowest has its result."),
        format!("  {:>8}  {:<10}{:>12}{name:>12}", "size", "route", "ours"),
    ];
    heading
        .into_iter()
        .chain(rows.iter().map(Row::line))
        .chain(targets.map(|target| target.line(&rows)))
        .collect()
}

#[test]
fn ranks_that_share_a_gpu_against_staging() {
    for ranks in RANKS {
        print_figures(Job::new(ranks), 1, |context| {
            let targets =
                [Target { sizes: Sizes::All, ratio: 2.0 }, Target { sizes: Sizes::Long, ratio: 5.0 }];
            table(context, "on one GPU", ("staged", &summing(&forced(context, "staged"))), targets)
        });
    }
}

#[test]
fn a_gpu_for_each_rank_against_nccl() {
    if !has_nccl() {
        return;
    }
    for ranks in RANKS {
        if ranks > gpu_count() {
            return skip(format_args!(
                "from {ranks} ranks on: each needs a GPU, and there are {}",
                gpu_count()
            ));
        }
        print_figures(Job::new(ranks), ranks, |context| {
            let targets =
                [Target { sizes: Sizes::Short, ratio: 2.0 }, Target { sizes: Sizes::Long, ratio: 1.0 }];
            let nccl = Nccl::join(&context.world());
            table(context, "with a GPU each", ("NCCL", &|source, sums| nccl.sum(source, sums)), targets)
        });
    }
}
