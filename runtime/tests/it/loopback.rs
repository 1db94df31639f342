//! TCP between nodes that differ only in name. `hwtests` has the tests that need privileges or a device.

use unisono::ErrorKind;

use crate::harness::network::{self, EVEN_NODES, Load, TCP_LOAD, UNEVEN_NODES};
use crate::harness::{Job, Traffic, assert_fails, assert_sums};

#[test]
fn every_route_conforms_on_tcp() {
    for (ranks, repeats) in [(2, 3), (3, 2), (5, 1)] {
        Job::new(ranks).env("UNISONO_TRANSPORTS", "tcp").run(|context| {
            let traffic = Load { repeats, ..TCP_LOAD }.conform(context, ranks.into());
            traffic.assert_only("tcp").assert_used(&["net/landed"]);
        });
    }
}

fn conforms_hierarchically(nodes: &[u32], hierarchy: &str) {
    Job::on_nodes(nodes).env("UNISONO_TRANSPORTS", "shm,tcp").run(|context| {
        TCP_LOAD.conform(context, 0).assert_only("shm,tcp");
        assert!(context.stats().routes.iter().any(|row| row.route.starts_with(hierarchy) && row.calls > 0));
    });
}

#[test]
fn every_route_conforms_on_three_uneven_nodes() {
    conforms_hierarchically(&UNEVEN_NODES, "leaders/");
}

#[test]
fn every_route_conforms_on_two_even_nodes() {
    conforms_hierarchically(&EVEN_NODES, "rails/");
}

#[test]
fn ranks_of_one_node_leave_the_network_idle() {
    Job::new(3).run(|context| {
        assert_sums(&context.world(), 1 << 18);
        Traffic::of(context).assert_only("shm");
    });
}

#[test]
fn survivors_name_a_killed_rank() {
    for bytes in [8, 4 << 20] {
        network::survivors_name_a_killed_rank(Job::new(4), "tcp", bytes);
        network::survivors_name_a_killed_rank(Job::on_nodes(&UNEVEN_NODES), "shm,tcp", bytes);
    }
}

#[test]
fn a_stopped_rank_is_no_error() {
    network::a_stopped_rank_is_no_error(Job::new(3), "tcp", 32 << 20);
}

#[test]
fn atomics_decline_on_tcp() {
    Job::new(2).env("UNISONO_TRANSPORTS", "tcp").run(|context| {
        let world = context.world();
        world.force_route(Some("atomics")).unwrap();
        assert_fails(world.barrier(), ErrorKind::InvalidArgument, &["atomics", "needs RC connections"]);
        world.force_route(None).unwrap();
        assert_sums(&world, 1);
    });
}
