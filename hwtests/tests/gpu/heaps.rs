//! Symmetric heaps in GPU memory.

use std::ptr::slice_from_raw_parts_mut;

use testkit::{Job, assert_fails, assert_works, rank, signals};
use unisono::cuda::{Device, ROUTES, STAGED, memory_of};
use unisono::raw::{Completion, MemoryKind};
use unisono::{Collective, Context, ErrorKind, Kind, Medium, Op, SymmetricHeap, Window};

use crate::gpus::{contribution, device_number, on_gpus, route_of};

/// More than a frame, and more than passes through the host at once.
const COUNT: usize = 300_000;

/// Ranks 0 and 1 share a node, and rank 2 has its own.
fn near_and_far() -> Job {
    on_gpus(Job::on_nodes(&[0, 0, 1]).env("UNISONO_TRANSPORTS", "shm,tcp,cuda"), 2)
}

fn gpu_heap(context: &Context) -> SymmetricHeap {
    context.world().heap(8 << 20, Medium::Gpu(device_number())).unwrap()
}

fn block(heap: &SymmetricHeap) -> Window<u32> {
    heap.allocate(COUNT).unwrap().unwrap()
}

fn read(window: &Window<u32>, rank: u32) -> Vec<u32> {
    let mut found = vec![1; COUNT];
    window.get(rank, 0, &mut found).unwrap();
    found
}

#[test]
fn puts_and_gets_reach_the_gpu_of_a_rank_that_makes_no_call() {
    near_and_far().run(|context| {
        let heap = gpu_heap(context);
        let blocks = [(); 3].map(|()| block(&heap));
        assert_eq!(memory_of(heap.memory().cast()), MemoryKind::Cuda);
        if rank() != 0 {
            let own = &blocks[rank() as usize];
            assert!(read(own, 0) == [0; COUNT]);
            own.put(0, 0, &contribution(rank(), COUNT)).and_then(|()| own.flush()).unwrap();
            assert!(read(own, 0) == contribution(rank(), COUNT));
        }
        signals::meet("written", 3);
        assert!((1..3).all(|writer| read(&blocks[writer as usize], 0) == contribution(writer, COUNT)));
        drop(blocks);
        heap.close().unwrap();
    });
}

#[test]
fn a_gpu_heap_holds_the_local_buffer_of_transfers_with_either_kind_of_heap() {
    near_and_far().run(|context| {
        let (world, courier) = (context.world(), context.world().courier());
        let (heap, right) = (gpu_heap(context), (rank() + 1) % 3);
        let bytes = |window: &Window<u32>| slice_from_raw_parts_mut(window.as_ptr().cast(), 4 * COUNT);
        for far_heap in [world.heap(8 << 20, Medium::Host).unwrap(), gpu_heap(context)] {
            let (sent, there, back) = (block(&heap), block(&far_heap), block(&heap));
            sent.put(rank(), 0, &contribution(rank(), COUNT)).unwrap();
            // SAFETY: the blocks have that many bytes, and stay.
            unsafe {
                let target = courier.locate(right, there.as_ptr().cast(), 4 * COUNT).unwrap();
                courier
                    .put(&target, bytes(&sent), Completion::ByQuiet)
                    .and_then(|()| courier.quiet())
                    .unwrap();
                courier
                    .get(&target, bytes(&back), Completion::ByQuiet)
                    .and_then(|()| courier.quiet())
                    .unwrap();
            }
            assert!(
                [read(&there, right), read(&back, rank())] == [(); 2].map(|()| contribution(rank(), COUNT))
            );
            [sent, there, back].into_iter().for_each(|window| window.close().unwrap());
            far_heap.close().unwrap();
        }
    });
}

#[test]
fn a_block_keeps_its_elements_when_it_moves_over_its_old_place() {
    on_gpus(Job::new(1), 1).run(|context| {
        let heap = gpu_heap(context);
        let (gap, mut moving, _fence) =
            (heap.allocate::<u32>(64).unwrap().unwrap(), block(&heap), block(&heap));
        moving.put(0, 0, &contribution(0, COUNT)).unwrap();
        gap.close().unwrap();
        assert!(heap.resize(&mut moving, COUNT + 64).unwrap());
        assert!(moving.as_ptr() == heap.memory().cast() && read(&moving, 0) == contribution(0, COUNT));
        moving.close().unwrap();
        assert!(read(&block(&heap), 0) == [0; COUNT]);
    });
}

#[test]
fn reductions_on_one_heap_after_another_take_a_cuda_route() {
    on_gpus(Job::new(2), 2).run(|context| {
        for _ in 0..3 {
            let heap = gpu_heap(context);
            let (terms, mut sums) = (block(&heap), block(&heap));
            terms.put(rank(), 0, &contribution(rank(), 1000)).unwrap();
            let sum = Collective::allreduce(
                terms.source(0..1000).unwrap(),
                sums.destination(0..1000).unwrap(),
                Op::Sum,
            );
            let route = route_of(context, Kind::Allreduce, || context.world().run_symmetric(sum).unwrap());
            assert!(ROUTES.contains(&&*route) && route != STAGED, "{route}");
            assert!(read(&sums, rank())[..1000].iter().zip(0..).all(|(&sum, index)| sum == 3000 + 2 * index));
            drop((terms, sums));
            heap.close().unwrap();
        }
    });
}

#[test]
fn atomics_are_refused_and_a_missing_gpu_fails_all_members() {
    near_and_far().run(|context| {
        let number = if rank() == 1 { Device::count().unwrap() } else { 0 };
        assert_fails(
            context.world().heap(4096, Medium::Gpu(number)),
            ErrorKind::InvalidArgument,
            &["no GPU"],
        );
        let word = gpu_heap(context).allocate::<u64>(1).unwrap().unwrap();
        for member in 0..3 {
            assert_fails(word.fetch_add(member, 0, 1), ErrorKind::Unsupported, &["on a GPU", "no atomics"]);
        }
        assert_fails(word.reaches(0, 1).map(drop), ErrorKind::Unsupported, &["cannot be watched"]);
        assert_works(&context.world());
    });
}
