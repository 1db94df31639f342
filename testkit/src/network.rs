//! What a job must do on any network. The caller places its ranks and names its transports.

use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use unisono::{Context, Kind};

use crate::faults::{self, VICTIM};
use crate::model::{Memory, arithmetics};
use crate::{Job, Suite, Traffic, around, assert_sums, rank};

/// Three nodes of 3, 2 and 1 interleaved ranks.
pub const UNEVEN_NODES: [u32; 6] = [0, 1, 0, 2, 1, 0];

/// Two nodes of 2 consecutive ranks, where hierarchies have two rails and keep rank order.
pub const EVEN_NODES: [u32; 4] = [0, 0, 1, 1];

/// What to try on a network.
#[derive(Clone, Copy)]
pub struct Load {
    /// The sizes at which the network changes its ways, with the weight of each against 8 for small blocks.
    pub edges: &'static [(u32, usize)],
    /// A block of many frames.
    pub long: usize,
    /// Cases on each route.
    pub repeats: usize,
}

/// Frames have 64 to 480 KiB, and the long block outgrows a socket's buffers.
pub const TCP_LOAD: Load = Load { edges: &[(1, 64 << 10), (1, 480 << 10)], long: 5 << 20, repeats: 1 };

impl Load {
    fn sizes(self) -> BoxedStrategy<usize> {
        let edges = self.edges.iter().map(|&(weight, bytes)| (weight, around(bytes).boxed()));
        let small = [(3, (1..100_usize).boxed()), (5, (1..3000_usize).boxed())];
        prop::strategy::Union::new_weighted(edges.chain(small).collect()).boxed()
    }

    /// Runs the conformance suite on every route, and then on long blocks. Each seed gives other cases.
    pub fn conform(self, context: &Context, seed: u64) -> Traffic {
        let mut suite = Suite::new(context).seeded(seed);
        suite.on_every_route(self.repeats, |_| self.sizes());
        for kind in [Kind::Broadcast, Kind::Gatherv] {
            suite.try_one(kind, None, arithmetics(kind), self.long..self.long + 5000);
        }
        // The cases above may happen to be empty, or not contiguous.
        assert_sums(&context.world(), self.long / size_of::<u32>());
        Traffic::of(context)
    }
}

/// Kills a rank amid calls of that size. The job has more than two ranks.
pub fn survivors_name_a_killed_rank(job: Job, transports: &str, bytes: usize) {
    job.env("UNISONO_TRANSPORTS", transports).losing(VICTIM, libc::SIGKILL).run(|context| {
        assert_sums(&context.world(), bytes / size_of::<u32>());
        Traffic::of(context).assert_only(transports);
        faults::kill_amid_calls(context, [(); 2].map(|()| Box::new(vec![0_u8; bytes]) as Memory), || {});
    });
}

/// Stops rank 1 for some seconds, while the others send it a block of that size.
pub fn a_stopped_rank_is_no_error(job: Job, transports: &str, bytes: usize) {
    const PAUSE: Duration = Duration::from_secs(4);
    let body = |context: &Context| {
        assert_sums(&context.world(), 2);
        match rank() {
            0 => drop(thread::spawn(|| {
                let sleeper = faults::wait_until_stopped();
                thread::sleep(PAUSE);
                sleeper.resume();
            })),
            1 => faults::stop(),
            _ => {}
        }
        assert_sums(&context.world(), bytes / size_of::<u32>());
        Traffic::of(context).assert_only(transports);
    };
    job.env("UNISONO_TRANSPORTS", transports).run_and_check(body, |outputs| {
        assert!(outputs.iter().all(|output| output.stderr.is_empty()), "a rank complained");
    });
}
