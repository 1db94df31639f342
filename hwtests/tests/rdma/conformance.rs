//! The conformance suite on each way of using verbs.

use testkit::model::hash;
use testkit::network::{Load, UNEVEN_NODES};
use testkit::{Job, Suite, Traffic, assert_sums, is_in_vm, messages, rank, skip, team_of};
use unisono::Op;

use crate::fabric::{active_ports, job, job_on_rails};
use crate::sabotage;

/// Low, so that cheap cases reach it, and above one frame.
const RENDEZVOUS_MIN: usize = 40 << 10;

fn load() -> Load {
    // The inline limit, the MTU, a frame, and the change to RDMA reads.
    let edges = &[(2, 450), (2, 4 << 10), (1, 32 << 10), (1, RENDEZVOUS_MIN)];
    match is_in_vm() {
        true => Load { edges, long: 600 << 10, repeats: 1 },
        false => Load { edges, long: 20 << 20, repeats: 8 },
    }
}

/// The seeds differ, so that together the tests try several cases on each route.
fn conforms(job: Job, seed: u64, prove: impl FnOnce(&Traffic) -> &Traffic) {
    let job = job.env("UNISONO_RENDEZVOUS_MIN", &RENDEZVOUS_MIN.to_string());
    job.run(|context| _ = prove(&load().conform(context, seed)));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_on_rc() {
    conforms(job(&[0, 1, 2], "rc"), 1, |traffic| {
        traffic.assert_only("rc").assert_used(&["rc/eager", "rc/send", "rc/read"]).assert_unused(&["rail1"])
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_on_ud() {
    conforms(job(&[0, 1, 2], "ud"), 2, |traffic| traffic.assert_only("ud"));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_while_peers_take_turns_on_rc() {
    conforms(job(&[0, 1, 2], "rc,ud").env("UNISONO_RC_PEERS", "1"), 3, |traffic| {
        let open = traffic.messages("rc/connections") - traffic.messages("rc/disconnections");
        assert!(open <= 3, "3 ranks hold {open} connections");
        traffic.assert_only("rc,ud").assert_used(&["rc/eager"])
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_hot_peer_takes_the_connection_of_a_cold_one() {
    job(&[0, 1, 2], "rc,ud").env("UNISONO_RC_PEERS", "1").run(|context| {
        for partner in [1, 2] {
            if [0, partner].contains(&rank()) {
                let (pair, before) = (team_of(context, &[0, partner]), messages(context, "eager"));
                let mut on_rc = [0_u32];
                // The job's deadline ends this if they never move.
                while on_rc != [2] {
                    assert_sums(&pair, 2);
                    let mine = u32::from(messages(context, "eager") > before);
                    pair.allreduce(&[mine], &mut on_rc, Op::Sum).unwrap();
                }
            }
            context.world().barrier().unwrap();
        }
        Traffic::of(context).assert_only("rc,ud").assert_used(&["rc/disconnections"]);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn tagged_calls_in_any_order_survive_changes_between_ud_and_rc() {
    let job = job(&[0, 1, 2, 3], "rc,ud").env("UNISONO_RC_PEERS", "2").env("UNISONO_RENDEZVOUS_MIN", "4k");
    job.run(|context| {
        let (mut suite, shuffled) =
            (Suite::new(context), |number: u32| hash(&[rank().into(), number.into()]));
        (0..2).for_each(|_| suite.post_all_at_once(60, 1..8000_usize, shuffled, true));
        Traffic::of(context).assert_only("rc,ud");
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_on_two_rails() {
    if active_ports().len() < 2 {
        return skip("only one RDMA port is active");
    }
    conforms(job_on_rails(&[0, 1], "rc", 2).env("UNISONO_RAILS", "2"), 4, |traffic| {
        let rails = ["rail0", "rail1"].map(|rail| traffic.bytes(rail));
        assert!(rails.iter().all(|&bytes| bytes > load().long as u64 / 2), "the rails carried {rails:?}");
        traffic.assert_only("rc")
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_on_ud_with_loss_duplication_and_reordering() {
    let Some(_netem) = sabotage::spoil(5) else { return };
    conforms(job(&[0, 1], "ud"), 5, |traffic| traffic.assert_only("ud").assert_used(&["ud/resent"]));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_on_three_uneven_nodes() {
    conforms(job(&UNEVEN_NODES, "all"), 6, |traffic| traffic.assert_only("shm,rc,ud"));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_without_root_in_8_mib_of_locked_memory() {
    let job = job(&[0, 1], "all").under(&["prlimit", "--memlock=8388608"]).unprivileged();
    job.run(|context| {
        // Its two buffers cannot both be registered.
        assert_sums(&context.world(), (6 << 20) / size_of::<u32>());
        load().conform(context, 7).assert_only("rc,ud");
    });
}
