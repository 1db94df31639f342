//! What a context costs, and what it leaves behind.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use unisono::{Context, Op};

use crate::harness::{Job, allocator, assert_sums, assert_works, duplicate, rank, signals};

const NODE_FILE: &str = "/memfd:unisono";

/// Each open descriptor, and what it leads to.
fn descriptors() -> Vec<(PathBuf, String)> {
    let paths: Vec<_> = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path()).collect();
    let open = |path: PathBuf| Some((path.clone(), fs::read_link(path).ok()?.display().to_string()));
    paths.into_iter().filter_map(open).collect()
}

fn mappings() -> String {
    fs::read_to_string("/proc/self/maps").unwrap()
}

#[test]
fn a_collective_may_have_more_than_2_to_the_31_elements() {
    const COUNT: usize = (1 << 31) + 4099;
    Job::new(2).run(|context| {
        // Its length is odd, so an offset that wraps at a power of two lands on other values.
        let period =
            |factor: u32| -> Vec<u8> { (0..65_537_u32).map(|at| (at % 251 * factor) as u8).collect() };
        let (mine, sums) = (period(rank() + 1), period(3));
        let mut buffer = mine.repeat(COUNT.div_ceil(mine.len()));
        let (items, beyond) = buffer.split_at_mut(COUNT);
        context.world().allreduce_in_place(&mut *items, Op::Sum).unwrap();
        assert!(items.chunks(sums.len()).all(|chunk| sums.starts_with(chunk)));
        assert!(mine.ends_with(beyond));
    });
}

#[test]
fn a_small_allreduce_allocates_nothing() {
    for ranks in [2, 3] {
        Job::new(ranks).run(|context| {
            let (world, mut sum) = (context.world(), [0.0]);
            let mut call = || world.allreduce(&[1.0_f64], &mut sum, Op::Sum).unwrap();
            call();
            let usage = allocator::measure(|| {
                for round in 0..2000 {
                    // A peer that is late takes the others through every stage of waiting.
                    if round == 1000 && world.rank() == 0 {
                        std::thread::sleep(std::time::Duration::from_millis(100));
                    }
                    call();
                }
            });
            // A rank that has left is worth an allocation, so none leaves yet.
            world.barrier().unwrap();
            assert_eq!((usage.allocations, sum), (0, [f64::from(ranks)]));
        });
    }
}

#[test]
fn shared_memory_stays_under_4_mib_a_rank_with_thousands_of_teams() {
    Job::new(4).run(|context| {
        let world = context.world();
        let teams: Vec<_> = (0..5000).map(|_| duplicate(&world)).collect();
        teams.iter().step_by(2).for_each(assert_works);
        teams.iter().step_by(500).for_each(|team| assert_sums(team, 1 << 20));
        let files = descriptors().into_iter().filter(|(_, target)| target.starts_with(NODE_FILE));
        let bytes: u64 = files.map(|(path, _)| fs::metadata(path).unwrap().blocks() * 512).sum();
        assert!((1..4 << 20).contains(&(bytes / 4)), "the node's four ranks share {bytes} bytes");
    });
}

#[test]
fn a_context_leaves_no_file_descriptor_mapping_or_thread() {
    ["shm", "tcp"].into_iter().for_each(leaves_nothing_on);
}

fn leaves_nothing_on(transport: &str) {
    Job::new(3).env("UNISONO_TRANSPORTS", transport).env("UNISONO_PROGRESS_THREAD", "on").run_bare(|| {
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let before = (descriptors(), threads());
        let context = Context::new().unwrap();
        let buffer = context.allocate::<u8>(1 << 20).unwrap();
        context.world().allreduce(&buffer, &mut vec![0_u8; 1 << 20], Op::Sum).unwrap();
        assert!(threads() > before.1 && mappings().contains(NODE_FILE));
        assert!(!format!("{}{:?}", mappings(), descriptors()).contains("/dev/shm"));
        drop((context, buffer));
        assert_eq!(descriptors(), before.0);
        assert!(!mappings().contains(NODE_FILE));
        // The kernel lists a thread for a moment after it has been joined.
        signals::until(|| (threads() == before.1).then_some(()));
    });
}

#[test]
fn standard_error_gets_only_what_the_settings_ask_for() {
    Job::new(3).env_of(1, "UNISONO_STATS", "1").env_of(2, "UNISONO_STAT", "1").run_and_check(
        |context| assert_works(&context.world()),
        |outputs| {
            assert!(outputs[0].stderr.lines().all(|line| line.starts_with("unisono: summary:")));
            assert_eq!(outputs[1].stderr.matches("rank=1 ran=1 declined=0").count(), 1);
            assert!(outputs[1].stderr.contains("collective=allreduce"));
            assert!(outputs[2].stderr.contains("did you mean UNISONO_STATS?"));
        },
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_peer_not_talked_to_takes_under_256_bytes_and_no_system_call() {
    let job = Job::new(2).env("UNISONO_TRANSPORTS", "tcp");
    job.run_bare(|| crate::harness::crowd::a_peer_not_talked_to_is_cheap("tcp"));
}
