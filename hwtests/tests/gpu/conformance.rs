//! The conformance suite on memory of every kind, on the routes for GPUs and on the host's.

use proptest::prelude::*;
use proptest::sample::select;
use testkit::driver::{CUdevice_attribute, cuDeviceGetAttribute};
use testkit::model::{Arithmetic, Case, Placement, Purpose, arithmetics, arithmetics_on_gpu, hash};
use testkit::network::{EVEN_NODES, UNEVEN_NODES};
use testkit::{Job, Origin, Suite, Traffic, around, get, rank, skip};
use unisono::{Context, Kind, Op, Scalar};

use crate::gpus::{
    device_number, gpu_count, has_nccl, is_real, layouts, on_gpus, sum_on_gpus, with_host_ids,
};

/// The least that `UNISONO_GPU_SCRATCH` takes.
const SCRATCH_BYTES: usize = 64 << 10;
/// Two-shot gives each GPU a multiple of this.
const SLICE_BYTES: usize = 256;
const ONE_FLOW: [Kind; 3] = [Kind::Allreduce, Kind::Reduce, Kind::Broadcast];

fn job(job: Job, gpus: u32) -> Job {
    on_gpus(job, gpus).env("UNISONO_GPU_SCRATCH", &SCRATCH_BYTES.to_string()).env("UNISONO_TIMEOUT", "100")
}

pub fn suite<'a>(context: &'a Context, origin: impl Fn(Purpose<'_>) -> Origin + 'a) -> Suite<'a> {
    Suite::new(context).with_gpu(device_number(), origin).adapting(Case::with_few_runs)
}

/// Its buffers suit the kernels.
fn plain_suite<'a>(context: &'a Context, origin: impl Fn(Purpose<'_>) -> Origin + 'a) -> Suite<'a> {
    suite(context, origin).adapting(Case::made_plain)
}

fn mappable(_: Purpose<'_>) -> Origin {
    Origin::Device
}

fn any_on_gpu(buffer: Purpose<'_>) -> Origin {
    buffer.pick(Origin::ON_GPU)
}

/// Left to chance, a team would seldom be all on GPUs, or all but one rank.
pub fn anywhere(buffer: Purpose<'_>) -> Origin {
    let Purpose { case, rank, .. } = buffer;
    let is_odd_one = rank == hash(&[case.seed, 1]) as usize % case.ranks();
    match hash(&[case.seed]) % 5 {
        0 => any_on_gpu(buffer),
        1 => on_host_if(is_odd_one, buffer),
        2 => on_host_if(!is_odd_one, buffer),
        _ => buffer.pick(Origin::ALL),
    }
}

fn on_host_if(is_on_host: bool, buffer: Purpose<'_>) -> Origin {
    buffer.pick(if is_on_host { Origin::ON_HOST } else { Origin::ON_GPU })
}

fn collectives() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.moves_data())
}

fn short() -> BoxedStrategy<usize> {
    prop_oneof![1..100_usize, around(SLICE_BYTES), 1..5000_usize].boxed()
}

/// Blocks that take more than one round through scratch memory.
fn several_rounds(kind: Kind, ranks: u32) -> BoxedStrategy<usize> {
    let is_wide = kind.has_wide_source() || kind.has_wide_destination();
    let round = SCRATCH_BYTES / if is_wide { ranks as usize } else { 1 };
    (round + 1..round * 5 / 2).boxed()
}

fn short_or_fragmented() -> BoxedStrategy<usize> {
    prop_oneof![6 => short(), 1 => 1..150_000_usize].boxed()
}

fn try_each(
    suite: &mut Suite<'_>,
    route: &str,
    kinds: impl IntoIterator<Item = Kind>,
    bytes: impl Fn(Kind) -> BoxedStrategy<usize>,
) {
    for kind in kinds {
        suite.try_on_gpu(kind, route, select(arithmetics_on_gpu(kind, route)), bytes(kind));
    }
}

/// Returns how many operations the route has, counting each on each type.
fn try_every_operation(suite: &mut Suite<'_>, route: &str, kinds: &[Kind]) -> usize {
    let operations = arithmetics_on_gpu(Kind::Allreduce, route);
    for (&arithmetic, &kind) in operations.iter().zip(kinds.iter().cycle()) {
        suite.try_on_gpu(kind, route, Just(arithmetic), 300..3000_usize);
    }
    operations.len()
}

#[test]
fn every_collective_conforms_by_peer_access() {
    for (ranks, gpus) in layouts() {
        job(Job::new(ranks), gpus).run(|context| {
            let mut direct = plain_suite(context, mappable).seeded((ranks * 10 + gpus).into());
            try_each(&mut direct, "one-shot", collectives(), |_| short());
            try_each(&mut direct, "two-shot", ONE_FLOW.repeat(2), |_| short());
            Traffic::of(context).assert_used(&["cuda/ipc"]);
        });
    }
}

#[test]
fn empty_calls_in_place_are_served() {
    let in_place = |mut case: Case| {
        case.styles.iter_mut().for_each(|style| style.placement = Placement::InPlace);
        case.made_plain()
    };
    job(Job::new(3), 3).run(|context| {
        let mut suite = suite(context, mappable).adapting(in_place);
        try_each(&mut suite, "one-shot", collectives(), |_| Just(0).boxed());
        try_each(&mut suite, "two-shot", ONE_FLOW, |_| Just(0).boxed());
    });
}

#[test]
fn memory_that_peers_cannot_map_conforms_in_rounds() {
    for (turn, (ranks, gpus)) in layouts().into_iter().enumerate() {
        job(Job::new(ranks), gpus).run(|context| {
            let mut suite = plain_suite(context, any_on_gpu).seeded(turn as u64);
            let share = collectives().skip(turn % 3).step_by(3);
            try_each(&mut suite, "one-shot", share, |kind| several_rounds(kind, ranks));
            try_each(&mut suite, "two-shot", [ONE_FLOW[turn % 3]], |kind| several_rounds(kind, ranks));
            Traffic::of(context).assert_used(&["cuda/scratch"]);
        });
    }
}

#[test]
fn every_operation_of_the_kernels_conforms() {
    // Ten on each of eight integers, five on each of four floats, and two on each of two complex types.
    const OPERATIONS: usize = 104;
    job(Job::new(3), 2).run(|context| {
        let mut suite = plain_suite(context, any_on_gpu);
        let reductions: Vec<_> = collectives().filter(|kind| kind.reduces()).collect();
        assert_eq!(try_every_operation(&mut suite, "one-shot", &reductions), OPERATIONS);
        assert_eq!(try_every_operation(&mut suite, "two-shot", &ONE_FLOW[..2]), OPERATIONS);
    });
}

#[test]
fn allreduce_conforms_in_the_switch() {
    if let Some(lack) = lack_of_a_switch() {
        return skip(lack);
    }
    for ranks in [2, 3, 4, 8].into_iter().filter(|&ranks| ranks <= gpu_count()) {
        job(Job::new(ranks), ranks).run(|context| {
            // A call on a stream sets nothing up.
            context.world().force_route(Some("multimem")).unwrap();
            sum_on_gpus(context, 1);
            let (mut suite, kinds) = (plain_suite(context, any_on_gpu), [Kind::Allreduce; 3]);
            try_each(&mut suite, "multimem", kinds, |_| short());
            try_each(&mut suite, "multimem", [Kind::Allreduce], |kind| several_rounds(kind, ranks));
            if ranks == 3 {
                assert_eq!(try_every_operation(&mut suite, "multimem", &kinds), 46);
            }
        });
    }
}

fn lack_of_a_switch() -> Option<&'static str> {
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED;
    match () {
        _ if gpu_count() < 2 => Some("each rank needs a GPU of its own"),
        _ if is_real() && get!(cuDeviceGetAttribute(attribute, 0)) == 0 => Some("the GPUs have no multicast"),
        _ => None,
    }
}

/// NCCL takes only aligned elements, and no exchange in place.
fn suited_to_nccl(case: Case) -> Case {
    let mut case = case.made_plain();
    let [(_, item), _] = case.arithmetic.items();
    for style in &mut case.styles {
        for storage in [&mut style.source, &mut style.destination] {
            storage.misalignment =
                storage.misalignment.next_multiple_of(if case.kind.reduces() { item } else { 1 });
        }
        if matches!(case.kind, Kind::Alltoall | Kind::Alltoallv) {
            style.placement = Placement::Apart;
        }
    }
    case
}

#[test]
fn what_nccl_serves_conforms_through_it() {
    if !has_nccl() {
        return;
    }
    for (nodes, gpus) in [(&[0; 2][..], 1), (&[0, 1, 0], 3), (&[0; 4], 2), (&[0; 8], 8)] {
        let ranks = nodes.len() as u32;
        with_host_ids(job(Job::on_nodes(nodes), gpus), ranks).run(|context| {
            let mut suite = suite(context, any_on_gpu).adapting(suited_to_nccl).off_streams();
            let is_served = |kind: &Kind| !matches!(kind, Kind::Scan | Kind::Exscan | Kind::ReduceScatterv);
            try_each(&mut suite, "nccl", collectives().filter(is_served), |_| short_or_fragmented());
            if ranks == 3 {
                let reductions: Vec<_> =
                    collectives().filter(is_served).filter(|kind| kind.reduces()).collect();
                assert_eq!(try_every_operation(&mut suite, "nccl", &reductions), 38);
            }
        });
    }
}

#[test]
fn every_collective_conforms_by_staging() {
    for (ranks, gpus) in [(2, 2), (3, 1), (4, 2), (8, 8)] {
        job(Job::new(ranks), gpus).run(|context| {
            let mut suite = suite(context, any_on_gpu);
            for kind in collectives() {
                suite.try_on_gpu(kind, "staged", arithmetics(kind), short_or_fragmented());
            }
            Traffic::of(context).assert_used(&["cuda/staged"]).assert_unused(&["cuda/ipc"]);
        });
    }
}

#[test]
fn layouts_with_gaps_conform_across_fragments() {
    job(Job::new(3), 2).run(|context| {
        let mut suite = suite(context, any_on_gpu).adapting(|case| case);
        let wide = Arithmetic::Predefined { op: Op::Sum, from: Scalar::ComplexF64, into: Scalar::ComplexF64 };
        for kind in collectives() {
            suite.try_one(kind, None, Just(wide), 70_000..140_000_usize);
        }
    });
}

#[test]
fn every_host_route_conforms_on_memory_of_any_kind() {
    for (ranks, gpus) in [(2, 1), (3, 3), (4, 2)] {
        job(Job::new(ranks), gpus).run(|context| {
            suite(context, anywhere).on_every_route(1, |_| short_or_fragmented());
        });
    }
}

#[test]
fn the_selectors_choice_conforms_on_memory_of_any_kind() {
    for (ranks, gpus) in [(2, 2), (3, 1), (4, 4), (8, 4)] {
        job(Job::new(ranks), gpus).run(|context| {
            for mut suite in [suite(context, anywhere), plain_suite(context, anywhere).seeded(0)] {
                for kind in collectives() {
                    suite.try_one(kind, None, arithmetics(kind), short_or_fragmented());
                }
            }
        });
    }
}

#[test]
fn a_rank_on_the_host_may_only_send_or_only_receive() {
    let host_ranks: [fn(usize, usize) -> bool; 3] =
        [|rank, root| rank == root, |rank, root| rank != root, |rank, root| rank == root ^ 1];
    job(Job::new(4), 2).run(|context| {
        for (is_on_host, seed) in host_ranks.into_iter().zip(0..) {
            let origin = |buffer: Purpose<'_>| on_host_if(is_on_host(buffer.rank, buffer.case.root), buffer);
            let mut suite = plain_suite(context, origin).seeded(seed);
            for kind in
                collectives().filter(|kind| kind.is_rooted() || matches!(kind, Kind::Scan | Kind::Exscan))
            {
                for bytes in [1..100_usize, 100_000..300_000] {
                    suite.try_one(kind, None, select(arithmetics_on_gpu(kind, "one-shot")), bytes);
                }
            }
        }
    });
}

fn post_all_at_once(place: impl Fn(u32) -> u64, is_tagged: bool) {
    job(Job::new(4), 3).run(|context| {
        for mut suite in [suite(context, anywhere), plain_suite(context, anywhere).seeded(0)] {
            suite.post_all_at_once(80, short_or_fragmented(), &place, is_tagged);
        }
        Traffic::of(context).assert_used(&["cuda/ipc", "cuda/scratch"]);
    });
}

#[test]
fn many_calls_run_at_once_on_overlapping_teams() {
    post_all_at_once(u64::from, false);
}

#[test]
fn tagged_calls_may_be_posted_in_any_order() {
    post_all_at_once(|number| hash(&[rank().into(), number.into()]), true);
}

pub fn across_nodes(nodes: &[u32], gpus: u32) -> Job {
    job(Job::on_nodes(nodes), gpus).env("UNISONO_TRANSPORTS", "shm,tcp,cuda")
}

#[test]
fn rails_conform_on_even_and_uneven_nodes() {
    let cases: [(&[u32], u32, usize); 4] =
        [(&[0, 1], 1, 1), (&EVEN_NODES, 4, 2), (&UNEVEN_NODES, 6, 1), (&[0, 0, 0, 1, 1, 1, 1, 1], 2, 3)];
    for (nodes, gpus, rails) in cases {
        across_nodes(nodes, gpus).run(|context| {
            let (mut suite, kinds) = (plain_suite(context, any_on_gpu), [Kind::Allreduce, Kind::Broadcast]);
            let chunk = rails * SCRATCH_BYTES;
            try_each(&mut suite, "gpu-rails", kinds.repeat(4), |_| short());
            try_each(&mut suite, "gpu-rails", kinds, |_| (2 * chunk + 1..3 * chunk).boxed());
            let exchanges = [Kind::Alltoall, Kind::Alltoallv].repeat(if nodes.len() > 2 { 3 } else { 0 });
            try_each(&mut suite, "gpu-rails", exchanges, |_| short_or_fragmented());
            if nodes.len() == 2 * rails {
                let kinds = [Kind::Allgather, Kind::ReduceScatter];
                try_each(&mut suite, "gpu-rails", kinds.repeat(6), |_| short());
                try_each(&mut suite, "gpu-rails", kinds.repeat(2), |_| (2 * chunk + 1..3 * chunk).boxed());
            }
            Traffic::of(context).assert_used(&["tcp"]);
        });
    }
}

#[test]
fn staged_hierarchies_conform_on_even_and_uneven_nodes() {
    for nodes in [&EVEN_NODES[..], &UNEVEN_NODES] {
        across_nodes(nodes, 4).run(|context| {
            suite(context, anywhere).on_every_route(1, |_| short_or_fragmented());
            Traffic::of(context).assert_used(&["tcp", "shm"]);
        });
    }
}
