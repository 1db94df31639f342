//! What a connected but idle network adds to an 8-byte allreduce between two ranks of one node.

mod threads;
mod timing;

use std::hint::black_box;
use std::time::Duration;

use timing::{median, time};
use unisono::launch::{self, LocalBootstrap};
use unisono::{Bootstrap, Context, ContextRank, Members, Op, Team};

/// Where a context's cache lines happen to lie changes its time by several percent.
const CONTEXTS: usize = 12;
const TURNS: usize = 60;
const CALLS: u32 = 4000;

/// Shows the two nodes another kernel for each other. Or they would know that three ranks share two cores,
/// and yield where they otherwise spin.
struct Apart(LocalBootstrap);

impl Bootstrap for Apart {
    fn rank(&self) -> ContextRank {
        self.0.rank()
    }

    fn size(&self) -> u32 {
        self.0.size()
    }

    fn allgather(&mut self, mine: &[u8]) -> unisono::Result<Vec<u8>> {
        let (mut all, is_far) = (self.0.allgather(mine)?, self.rank().0 == 2);
        let kernel = std::fs::read("/proc/sys/kernel/random/boot_id").expect("Linux has this");
        let kernel = kernel.trim_ascii();
        if let Some(place) = mine.windows(kernel.len()).position(|bytes| bytes == kernel) {
            let others = all.chunks_mut(mine.len()).enumerate().filter(|(rank, _)| (*rank == 2) != is_far);
            others.for_each(|(_, record)| record[place] = 0);
        }
        Ok(all)
    }
}

fn connect(link: LocalBootstrap, node: &str) -> Context {
    let mut settings = unisono::settings_from_environment().expect("the settings are valid");
    settings.node = Some(node.to_owned());
    let context = Context::builder()
        .settings(settings)
        .bootstrap(&mut Apart(link))
        .build()
        .expect("threads can connect");
    (0..100).for_each(|_| context.world().barrier().expect("the peers are alive"));
    context
}

/// The times without a network and with one, turn by turn.
fn measure(pairs: &[Team; 2]) -> Vec<[f64; 2]> {
    let mut turn = |number: usize| {
        std::thread::sleep(Duration::from_micros(500));
        let mut times = [0.0; 2];
        for which in [number % 2, 1 - number % 2] {
            let (team, mut sum) = (&pairs[which], [0_u64]);
            team.barrier().expect("the peer is alive");
            times[which] = time(CALLS, || {
                team.allreduce(black_box(&[1_u64]), &mut sum, Op::Sum).expect("the peer is alive")
            });
            assert_eq!(sum, [2]);
        }
        times
    };
    (0..TURNS).map(&mut turn).collect()
}

fn main() {
    let mut turns = Vec::new();
    for _ in 0..CONTEXTS {
        let [alone, mut spread] =
            [2, 3].map(|ranks| launch::in_process(ranks).expect("sockets are to be had"));
        let far = spread.pop().expect("there are three");
        let (hang_up, over) = std::sync::mpsc::channel::<()>();
        let bystander = std::thread::spawn(move || {
            let _context = connect(far, "far");
            over.recv().ok();
        });
        turns.extend(threads::on_two_cores(alone.into_iter().zip(spread), |_, (alone, spread)| {
            let [alone, spread] = [alone, spread].map(|link| connect(link, "near"));
            assert!(spread.stats().traffic.iter().any(|row| row.transport != "shm" && row.messages > 0));
            measure(&[
                alone.world(),
                spread.world().subteam(Members::Listed(&[0, 1])).expect("we are members"),
            ])
        }));
        drop(hang_up);
        bystander.join().expect("the far rank finishes");
    }
    let [without, with] = [0, 1].map(|which| median(turns.iter().map(|turn| turn[which])));
    let added = 100.0 * (median(turns.iter().map(|[without, with]| with / without)) - 1.0);
    println!(
        "without a network {without:.1} ns, with an idle one {with:.1} ns; turn by turn, it adds {added:.1}%"
    );
}
