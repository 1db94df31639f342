//! What an 8-byte allreduce costs over a bare exchange of one cache line between the same two cores.

mod threads;
mod timing;

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use timing::{median, time};
use unisono::launch::{self, LocalBootstrap};
use unisono::{Context, Op};

const TURNS: usize = 1500;
/// So few turns are outliers.
const RARE: usize = TURNS / 20;
const CALLS: u32 = 4000;
/// Going round a ring of lines is faster than reusing one, so that is the exchange to beat.
const LINES: usize = 256;

#[derive(Default)]
#[repr(align(64))]
struct Line {
    stamp: AtomicU64,
    value: AtomicU64,
}

/// The times of the bare exchange and of the allreduce, turn by turn.
fn rank(me: usize, mut bootstrap: LocalBootstrap, rings: &[Vec<Line>; 2]) -> Vec<[f64; 2]> {
    let world =
        Context::builder().bootstrap(&mut bootstrap).build().expect("two threads can connect").world();
    let (mut stamp, mut sum) = (0, [0_u64]);
    let mut turn = || {
        // A virtual machine moves idle cores about, so a pause samples other distances between them.
        std::thread::sleep(Duration::from_micros(500));
        world.barrier().expect("the peer is alive");
        let bare = time(CALLS, || {
            stamp += 1;
            let [mine, theirs] = [me, 1 - me].map(|ring| &rings[ring][stamp as usize % LINES]);
            mine.value.store(stamp, Ordering::Relaxed);
            mine.stamp.store(stamp, Ordering::Release);
            while theirs.stamp.load(Ordering::Acquire) != stamp {
                spin_loop();
            }
            black_box(stamp + theirs.value.load(Ordering::Relaxed));
        });
        let ours = time(CALLS, || {
            world.allreduce(black_box(&[stamp]), &mut sum, Op::Sum).expect("the peer is alive")
        });
        assert_eq!(sum, [2 * stamp]);
        [bare, ours]
    };
    (0..TURNS).map(|_| turn()).collect()
}

fn main() {
    let rings = &[(); 2].map(|()| (0..LINES).map(|_| Line::default()).collect());
    let links = launch::in_process(2).expect("two sockets are to be had");
    let mut turns = threads::on_two_cores(links, |me, link| rank(me, link, rings));

    // Cores that share a cache and cores that do not differ severalfold, so they are shown apart.
    turns.sort_by(|one, other| one[0].total_cmp(&other[0]));
    let [low, high] = [RARE, TURNS - RARE].map(|turn| turns[turn][0]);
    let border = if high > 2.0 * low { (low * high).sqrt() } else { f64::INFINITY };
    let (near, far) = turns.split_at(turns.partition_point(|turn| turn[0] < border));
    println!("{:>6} {:>9} {:>14} {:>13}", "turns", "bare, ns", "allreduce, ns", "overhead, ns");
    for group in [near, far].into_iter().filter(|group| group.len() >= RARE) {
        let [bare, ours] = [0, 1].map(|which| median(group.iter().map(|turn| turn[which])));
        println!(
            "{:6} {bare:9.1} {ours:14.1} {:13.1}",
            group.len(),
            median(group.iter().map(|[bare, ours]| ours - bare))
        );
    }
}
