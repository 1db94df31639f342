//! Tagged messages, active messages and windows on verbs.

use testkit::exchanges::{self, Effort};
use testkit::{Traffic, calls, crowd, is_in_vm, symmetric};
use unisono::Kind;

use crate::fabric::job;

fn effort() -> Effort {
    if is_in_vm() {
        Effort { longest: 20_011, rounds: 20 }
    } else {
        Effort { longest: 2_000_003, rounds: 5000 }
    }
}

#[test]
#[ignore = "needs an RDMA port"]
fn the_device_serves_windows_on_rc() {
    job(&[0, 1], "rc").run_bare(|| {
        Traffic::of(&exchanges::all(effort())).assert_only("rc").assert_used(&[
            "rc/read",
            "rc/write",
            "rc/atomic",
        ]);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn frames_serve_windows_on_ud() {
    job(&[0, 1], "ud").run_bare(|| _ = Traffic::of(&exchanges::all(effort())).assert_only("ud"));
}

#[test]
#[ignore = "needs an RDMA port"]
fn atomics_are_the_cpus_where_ranks_share_a_node() {
    job(&[0, 1, 0], "all").run_bare(|| {
        let traffic = Traffic::of(&exchanges::all(effort()));
        traffic.assert_only("shm,rc,ud").assert_used(&["rc/write"]).assert_unused(&["rc/atomic"]);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_peer_not_talked_to_takes_under_256_bytes_and_no_system_call() {
    job(&[0, 1], "all").run_bare(|| crowd::a_peer_not_talked_to_is_cheap("rc,ud"));
}

#[test]
#[ignore = "needs an RDMA port"]
fn long_collectives_on_a_symmetric_heap_are_written_with_its_keys_and_nothing_is_lent() {
    use Kind::*;
    let shapes: [(&[_], &[_]); 2] = [(&[0, 1], &[Broadcast, Allgather, Alltoall]), (&[0, 1, 0], &[Alltoall])];
    for (nodes, kinds) in shapes {
        job(nodes, "shm,rc").run(|context| {
            symmetric::conform(&context.world(), &symmetric::cases(kinds, &[33_001], 2));
            kinds.iter().for_each(|&kind| assert_eq!(calls(context, kind, Some("symmetric")), 2, "{kind}"));
            Traffic::of(context).assert_used(&["rc/write"]).assert_unused(&["rc/read", "mapped"]);
        });
    }
}
