//! What a small collective costs on the wire, by the ports' own counters.

use testkit::{Traffic, assert_sums, rank};

use crate::fabric::{Port, active_ports, job};

/// Enough for hot peers to move to RC.
const WARM_CALLS: u32 = 200;
const CALLS: u32 = 400;
/// The counters are read while other ranks may be one call behind or ahead.
const BLURRED_CALLS: u32 = 2;

fn assert_packets_at_most(nodes: &[u32], most_for_each_rank: u32) {
    for transports in ["rc,ud", "ud"] {
        job(nodes, transports).run(|context| {
            let (world, ports) = (context.world(), active_ports());
            let sent_after = |calls| {
                (0..calls).for_each(|_| assert_sums(&world, 2));
                ports.iter().map(Port::packets_sent).sum::<u64>()
            };
            let before = sent_after(WARM_CALLS);
            let each = (sent_after(CALLS) - before) as f64 / f64::from(world.size());
            Traffic::of(context).assert_only(transports);
            if rank() == 0 {
                eprintln!("{transports}: {:.2} packets a rank and call", each / f64::from(CALLS));
                let allowed = f64::from(CALLS / 2)..=f64::from(most_for_each_rank * (CALLS + BLURRED_CALLS));
                assert!(allowed.contains(&each), "{each} packets a rank in {CALLS} calls");
            }
        });
    }
}

#[test]
#[ignore = "needs an RDMA port"]
fn an_8_byte_allreduce_of_2_ranks_takes_at_most_2_packets_a_rank() {
    assert_packets_at_most(&[0, 1], 2);
}

#[test]
#[ignore = "needs an RDMA port"]
fn an_8_byte_allreduce_of_4_ranks_takes_at_most_6_packets_a_rank() {
    assert_packets_at_most(&[0, 1, 2, 3], 6);
}
