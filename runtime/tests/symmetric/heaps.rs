//! Symmetric heaps in host memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use testkit::{Job, assert_fails, assert_works, calls, rank, signals, team_of};
use unisono::{Collective, Context, ErrorKind, Kind, Medium, Op, SymmetricHeap};

/// What blocks are rounded to.
const LINE: usize = 64;

fn offset_of(heap: &SymmetricHeap, block: NonNull<u8>) -> usize {
    block.addr().get() - heap.memory().addr()
}

/// A block is picked by its place among the live ones.
#[derive(Clone, Debug)]
enum Step {
    Allocate { bytes: usize, alignment: usize, is_zeroed: bool },
    Free(usize),
    Resize(usize, usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let bytes = || prop_oneof![4 => 1..300_usize, 2 => 1..5000_usize, 1 => 1..20_000_usize];
    let allocate =
        |(bytes, power, is_zeroed): (_, u32, _)| Step::Allocate { bytes, alignment: 1 << power, is_zeroed };
    let step = prop_oneof![
        4 => (bytes(), 0..14_u32, any::<bool>()).prop_map(allocate),
        2 => any::<usize>().prop_map(Step::Free),
        2 => (any::<usize>(), bytes()).prop_map(|(block, bytes)| Step::Resize(block, bytes)),
    ];
    prop::collection::vec(step, 1..80)
}

/// A heap beside a plain model of it: a flag for each line, and the length and the filling of each block.
struct Modelled {
    heap: SymmetricHeap,
    is_taken: Vec<bool>,
    blocks: BTreeMap<NonNull<u8>, (usize, u8)>,
}

impl Modelled {
    const BYTES: usize = 16 << 10;

    fn lines(&self, block: NonNull<u8>, bytes: usize) -> Range<usize> {
        let first = offset_of(&self.heap, block) / LINE;
        first..first + bytes.div_ceil(LINE)
    }

    fn has_room(&self, bytes: usize, alignment: usize) -> bool {
        let mut places = self.is_taken.windows(bytes.div_ceil(LINE)).step_by(alignment.div_ceil(LINE));
        places.any(|lines| !lines.contains(&true))
    }

    fn add(&mut self, block: NonNull<u8>, bytes: usize, filling: u8) {
        let lines = self.lines(block, bytes);
        assert!(!self.is_taken[lines.clone()].contains(&true), "two blocks overlap");
        self.is_taken[lines].fill(true);
        self.blocks.insert(block, (bytes, filling));
        // SAFETY: the block has that many bytes.
        unsafe { block.write_bytes(filling, bytes) };
    }

    fn remove(&mut self, which: usize) -> Option<(NonNull<u8>, usize, u8)> {
        let block = *self.blocks.keys().nth(which.checked_rem(self.blocks.len())?)?;
        let (bytes, filling) = self.blocks.remove(&block)?;
        assert_filled(block, bytes, filling);
        let lines = self.lines(block, bytes);
        self.is_taken[lines].fill(false);
        Some((block, bytes, filling))
    }

    fn take(&mut self, step: &Step, filling: u8) -> Option<()> {
        match *step {
            Step::Allocate { bytes, alignment, is_zeroed } => {
                let allocate =
                    if is_zeroed { SymmetricHeap::allocate_zeroed } else { SymmetricHeap::allocate_block };
                let block = allocate(&self.heap, bytes, alignment).unwrap();
                assert_eq!(block.is_some(), self.has_room(bytes, alignment));
                assert!(block?.addr().get().is_multiple_of(alignment));
                assert_filled(block?, if is_zeroed { bytes } else { 0 }, 0);
                self.add(block?, bytes, filling);
            }
            Step::Free(which) => {
                let (block, ..) = self.remove(which)?;
                self.heap.free_block(block.as_ptr()).unwrap();
            }
            Step::Resize(which, wanted) => {
                let (block, bytes, before) = self.remove(which)?;
                let moved = self.heap.resize_block(block.as_ptr(), wanted).unwrap();
                assert_eq!(moved.is_some(), self.has_room(wanted, 1));
                assert_filled(moved.unwrap_or(block), bytes.min(wanted), before);
                self.add(moved.unwrap_or(block), moved.map_or(bytes, |_| wanted), filling);
            }
        }
        Some(())
    }
}

#[track_caller]
fn assert_filled(block: NonNull<u8>, bytes: usize, filling: u8) {
    // SAFETY: the block has that many bytes, and no other rank writes them.
    let contents = unsafe { std::slice::from_raw_parts(block.as_ptr(), bytes) };
    assert!(contents.iter().all(|&byte| byte == filling));
}

#[test]
fn a_block_is_refused_only_when_a_plain_model_has_no_room() {
    Job::new(1).run(|context| {
        let config = Config {
            cases: 300,
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&steps(), |steps| {
            let heap = context.world().heap(Modelled::BYTES, Medium::Host).unwrap();
            let mut model =
                Modelled { heap, is_taken: vec![false; Modelled::BYTES / LINE], blocks: BTreeMap::new() };
            (1..).zip(&steps).for_each(|(filling, step)| _ = model.take(step, filling));
            while model.take(&Step::Free(0), 0).is_some() {}
            assert!(model.heap.allocate_block(Modelled::BYTES, 1).unwrap().is_some());
            model.heap.close().unwrap();
            Ok(())
        });
        outcome.unwrap();
    });
}

/// An allocator that walked its gaps would take hours.
#[test]
fn many_small_gaps_do_not_hold_up_larger_or_aligned_blocks() {
    const BLOCKS: usize = 200_000;
    Job::new(1).run(|context| {
        let heap = context.world().heap(BLOCKS * 4 * LINE, Medium::Host).unwrap();
        let allocate = |bytes, alignment| heap.allocate_block(bytes, alignment).unwrap().unwrap();
        let blocks: Vec<_> = (0..BLOCKS).map(|_| allocate(8, 8)).collect();
        blocks.iter().skip(1).step_by(2).for_each(|block| heap.free_block(block.as_ptr()).unwrap());
        for (bytes, alignment) in [(2 * LINE, 8), (8, 2 * LINE)].repeat(BLOCKS / 4) {
            assert!(offset_of(&heap, allocate(bytes, alignment)) >= (BLOCKS - 1) * LINE);
        }
    });
}

#[test]
fn a_page_that_no_block_has_had_costs_no_memory() {
    const BYTES: usize = 256 << 20;
    Job::new(1).run(|context| {
        let heap = context.world().heap(BYTES, Medium::Host).unwrap();
        let block = heap.allocate::<u8>(BYTES).unwrap().unwrap();
        block.put(0, BYTES / 2, &[1]).unwrap();
        let mut pages = vec![0; BYTES / 4096];
        // SAFETY: there is a byte for each page.
        assert_eq!(unsafe { libc::mincore(block.as_ptr().cast(), BYTES, pages.as_mut_ptr()) }, 0);
        let resident = pages.iter().filter(|&&page| page & 1 != 0).count();
        assert!((1..=512).contains(&resident), "{resident} pages");
    });
}

#[test]
fn members_on_any_nodes_get_the_same_aligned_offsets_and_reach_each_others_blocks() {
    Job::on_nodes(&[0, 1, 0, 0]).env("UNISONO_TRANSPORTS", "shm,tcp").run(|context| {
        if rank() == 2 {
            return context.world().barrier().unwrap();
        }
        let team = team_of(context, &[3, 1, 0]);
        let (heap, me, right) =
            (team.heap(24 << 20, Medium::Host).unwrap(), team.rank(), (team.rank() + 1) % 3);
        drop(team);
        let mut first = heap.allocate::<u64>(3).unwrap().unwrap();
        let aligned = heap.allocate_block(1, 16 << 20).unwrap().unwrap();
        assert_eq!((aligned.addr().get() % (16 << 20), offset_of(&heap, aligned)), (0, 16 << 20));
        assert!(heap.allocate::<u8>(16 << 20).unwrap().is_none());
        assert!(heap.allocate::<u64>(usize::MAX).unwrap().is_none());

        let bits = heap.allocate::<u64>(1).unwrap().unwrap();
        bits.fetch_or(1, 0, 0b11 << (2 * me)).unwrap();
        bits.fetch_xor(1, 0, 0b01 << (2 * me)).unwrap();
        first.put(right, 0, &[7, 8, me.into()]).unwrap();
        // The puts arrive before the block moves past `bits`.
        assert!(heap.resize(&mut first, 1000).unwrap());
        let mut found = [0; 3];
        first.get(right, 0, &mut found).unwrap();
        assert_eq!((found, first.len(right)), ([7, 8, me.into()], Some(1000)));
        assert_eq!(bits.fetch_and(1, 0, u64::MAX), Ok(0b10_10_10));
        assert_eq!(bits.own().unwrap().len(), 1);
        assert_fails(bits.put(right, 1, &[0]), ErrorKind::InvalidArgument, &["do not lie within the 1"]);
        [first, bits].into_iter().for_each(|window| window.close().unwrap());
        heap.close().unwrap();
        context.world().barrier().unwrap();
    });
}

#[test]
fn a_collective_on_blocks_takes_the_direct_route() {
    const COUNT: usize = 10_000;
    Job::new(3).run(|context| {
        let (world, heap) = (context.world(), context.world().heap(1 << 20, Medium::Host).unwrap());
        let [terms, mut sums] = [(); 2].map(|()| heap.allocate::<u32>(1 + COUNT).unwrap().unwrap());
        terms.put(rank(), 1, &[rank() + 1; COUNT]).unwrap();
        let (source, destination) =
            (terms.source(1..1 + COUNT).unwrap(), sums.destination(0..COUNT).unwrap());
        world.run_symmetric(Collective::allreduce(source, destination, Op::Sum)).unwrap();
        let mut found = [1; 1 + COUNT];
        sums.get(rank(), 0, &mut found).unwrap();
        assert!(found[..COUNT] == [6; COUNT] && found[COUNT] == 0);
        assert_eq!(calls(context, Kind::Allreduce, Some("symmetric")), 1);
        assert!(terms.source(2..2 + COUNT).is_err());
    });
}

fn assert_is_whole(context: &Context, heap: SymmetricHeap) {
    assert!(heap.allocate_block(heap.memory().len(), 1).unwrap().is_some());
    heap.close().unwrap();
    assert_works(&context.world());
}

#[test]
fn members_that_differ_all_get_an_error_and_the_heap_stays_as_it_was() {
    Job::new(3).run(|context| {
        let (world, is_odd) = (context.world(), rank() == 2);
        let made = world.heap(if is_odd { 8192 } else { 4096 }, Medium::Host);
        assert_fails(made, ErrorKind::Mismatch, &["a heap of 4096 bytes", "rank 2 to make a heap of 8192"]);
        assert_fails(world.heap(1 << 50, Medium::Host), ErrorKind::System, &["more than this machine has"]);

        let [heap, other] = [(); 2].map(|()| world.heap(4096, Medium::Host).unwrap());
        let block = heap.allocate_block(if is_odd { 200 } else { 100 }, 8);
        assert_fails(block, ErrorKind::Mismatch, &["allocate 100 bytes", "rank 2 to allocate 200 bytes"]);
        let block = if is_odd { &other } else { &heap }.allocate_block(8, 8);
        assert_fails(block, ErrorKind::Mismatch, &["rank 2 to do that in another heap"]);
        let blocks = [(); 2].map(|()| heap.allocate_block(8, 8).unwrap().unwrap().as_ptr());
        let freed = heap.free_block(blocks[usize::from(is_odd)]);
        assert_fails(freed, ErrorKind::Mismatch, &["at offset 0, but rank 2 to free the block at offset 64"]);
        blocks.into_iter().for_each(|block| heap.free_block(block).unwrap());
        [heap, other].into_iter().for_each(|heap| assert_is_whole(context, heap));
    });
}

#[test]
fn a_pointer_that_starts_no_block_is_named_on_every_member() {
    Job::new(2).run(|context| {
        let heap = context.world().heap(4096, Medium::Host).unwrap();
        let block = heap.allocate_block(100, 8).unwrap().unwrap().as_ptr().cast_const();
        let on_rank_1 = |wrong: *const u8, words| {
            let address = if rank() == 1 { wrong } else { block };
            assert_fails(heap.free_block(address), ErrorKind::InvalidArgument, &[words]);
            assert_fails(heap.resize_block(address, 8), ErrorKind::InvalidArgument, &[words]);
        };
        on_rank_1(block.wrapping_add(8), "lies 8 bytes into a block");
        on_rank_1(&0, "is not an address of this heap");
        heap.free_block(block).unwrap();
        assert_fails(heap.free_block(block), ErrorKind::InvalidArgument, &["has been freed"]);
        assert_fails(heap.allocate_block(8, 24), ErrorKind::InvalidArgument, &["24 is not a power of two"]);
        assert_is_whole(context, heap);
    });
}

#[test]
fn a_name_follows_its_block_and_a_heap_stays_open_for_its_windows() {
    Job::new(2).run(|context| {
        let heap = context.world().heap(4096, Medium::Host).unwrap();
        let [mut first, second] = [(); 2].map(|()| heap.allocate::<u8>(1).unwrap().unwrap());
        let find = |name| heap.find::<u8>(name).map(|window| window.as_ptr());
        heap.name(&second, "root").unwrap();
        heap.name(&first, "root").unwrap();
        assert!(heap.resize(&mut first, 1000).unwrap());
        second.close().unwrap();
        assert_eq!(find("root"), Some(first.as_ptr()));
        heap.name(&first, "trunk").unwrap();
        assert_eq!((find("root"), find("trunk")), (None, Some(first.as_ptr())));
        assert_fails(heap.name(&first, ""), ErrorKind::InvalidArgument, &["a name has 1 to"]);
        first.close().unwrap();
        assert_eq!(find("trunk"), None);

        let kept = heap.allocate::<u64>(1).unwrap().filter(|_| rank() == 1);
        assert_fails(heap.close(), ErrorKind::InvalidArgument, &["still has windows"]);
        kept.inspect(|kept| assert_eq!(kept.fetch_add(0, 0, 1), Ok(0)));
        assert_works(&context.world());
    });
}

#[test]
fn a_heap_that_is_only_dropped_keeps_its_data_for_the_others() {
    Job::new(2).run_bare(|| {
        let world = Context::new().unwrap().world();
        let block = world.heap(4096, Medium::Host).unwrap().allocate::<u64>(1).unwrap().unwrap();
        block.put(rank(), 0, &[7]).and_then(|()| world.close()).unwrap();
        if rank() == 0 {
            drop(block);
            signals::raise("dropped");
        } else {
            signals::wait("dropped");
            assert_eq!(block.fetch_add(0, 0, 0), Ok(7));
        }
        signals::meet("read", 2);
    });
}
