//! GPU buffers on the offloads, which they reach by staging.

use proptest::prelude::*;
use testkit::Traffic;
use testkit::aggregator::Aggregator;
use testkit::network::UNEVEN_NODES;
use unisono::{Collective, Destination, Kind, Offload, Op, Source};

use crate::conformance::{across_nodes, anywhere, suite};
use crate::gpus::{assert_is_sum, contribution, device, route_of, sum_on_gpus};

#[test]
fn multicast_and_aggregation_conform_on_memory_of_any_kind() {
    let aggregator = Aggregator::start();
    for nodes in [&[0, 0, 1, 1, 2, 2][..], &UNEVEN_NODES] {
        aggregator.serve(across_nodes(nodes, 4)).run(|context| {
            let sizes = |_| prop_oneof![4 => 1..5000_usize, 1 => 1..150_000_usize].boxed();
            for offload in [Offload::Multicast, Offload::Aggregate] {
                suite(context, anywhere).on_offload(offload, 1, sizes);
            }
            Traffic::of(context).assert_used(&["multicast/sent", "aggregate/sent", "cuda"]);
        });
    }
}

#[test]
fn the_selectors_offload_carries_a_call_unless_all_ranks_take_a_gpu_route() {
    const COUNT: usize = 100_000;
    let aggregator = Aggregator::plan().options(|options| options.rate = Some(100.0)).start();
    let job = across_nodes(&[0, 1, 2, 3], 4).env("UNISONO_LINK_RATE", "100Mbit");
    aggregator.serve(job).run(|context| {
        let (world, gpu) = (context.world(), device());
        for on_host in 0..4 {
            let mine = contribution(world.rank(), COUNT);
            let (on_gpu, mut sums) = (gpu.upload(&mine).unwrap(), gpu.zeros(COUNT).unwrap());
            let source = if world.rank() == on_host { Source::from(&mine) } else { Source::gpu(&on_gpu) };
            let call = Collective::allreduce(source, Destination::gpu(&mut sums), Op::Sum);
            assert_eq!(route_of(context, Kind::Allreduce, || world.run(call).unwrap()), "aggregate");
            assert_is_sum(&sums, 4);
        }
        world.force_route(Some("gpu-rails")).unwrap();
        assert_eq!(sum_on_gpus(context, COUNT), "gpu-rails");
        world.force_route(Some("staged")).unwrap();
        assert_eq!(sum_on_gpus(context, COUNT), "aggregate");
    });
}
