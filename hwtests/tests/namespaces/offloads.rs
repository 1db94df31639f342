//! Multicast and software aggregation over UDP.

use std::path::PathBuf;
use std::{env, fs, process};

use testkit::aggregator::{Aggregator, Plan};
use testkit::switching::{self, EIGHT_NODES, LOSSES, assert_delivers, on_route};
use testkit::{Job, Traffic, calls, command, is_rank, output_of, rank};
use unisono::{Kind, Offload};

use crate::cluster::{Cluster, INTERFACE};
use crate::switch::bytes_from;

/// Eight ranks on nodes of 3, 2, 2 and 1.
const UNEVEN_NODES: [u32; 8] = [0, 1, 0, 2, 1, 0, 3, 2];
/// Eight ranks that have two rails.
const EVEN_NODES: [u32; 8] = [0, 0, 1, 1, 2, 2, 3, 3];
const LARGE: usize = 1 << 20;

fn conforms(job: Job, cluster: &Cluster, offload: Offload, loss: u32) {
    let repeats = if switching::is_thorough() { 10 } else { 2 };
    job.run_and_check(
        |context| {
            switching::conform(context, offload, repeats, 600 << 10, loss.into());
            if loss > 0 {
                switching::await_repairs(context, offload);
            }
        },
        |_| {
            if loss > 0 {
                cluster.assert_spoilt();
            }
        },
    );
}

/// With each loss, on eight nodes, and on fewer nodes of several ranks.
fn weathers() -> impl Iterator<Item = (u32, [u32; 8])> {
    let placements = [EIGHT_NODES, UNEVEN_NODES, EVEN_NODES];
    let all = LOSSES.into_iter().flat_map(move |loss| placements.map(|nodes| (loss, nodes)));
    all.filter(|&(loss, nodes)| nodes != EVEN_NODES || loss == 1 || switching::is_thorough())
}

/// The nodes of a placement, and so many spare ones.
fn spoilt_cluster(nodes: &[u32], spares: u32, loss: u32) -> Cluster {
    let cluster = Cluster::new(nodes.iter().max().unwrap() + 1 + spares);
    if loss > 0 {
        cluster.spoil(loss);
    }
    cluster
}

#[test]
#[ignore = "needs network namespaces"]
fn multicast_conforms_with_loss_duplication_and_reordering() {
    for (loss, nodes) in weathers() {
        let cluster = spoilt_cluster(&nodes, 0, loss);
        conforms(cluster.job(&nodes), &cluster, Offload::Multicast, loss);
    }
}

/// An aggregator on that node.
fn aggregator(cluster: &Cluster, node: u32) -> Plan {
    let plan = Aggregator::plan().under(&cluster.nodes[node as usize].entry());
    plan.listen(&format!("{}:0", Cluster::address(node))).env("UNISONO_TRANSPORTS", "tcp")
}

#[test]
#[ignore = "needs network namespaces"]
fn aggregation_conforms_with_loss_duplication_and_reordering() {
    for (loss, nodes) in weathers() {
        let cluster = spoilt_cluster(&nodes, 1, loss);
        let aggregator = aggregator(&cluster, cluster.nodes.len() as u32 - 1).start();
        conforms(aggregator.serve(cluster.job(&nodes)), &cluster, Offload::Aggregate, loss);
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn a_tree_of_aggregators_conforms_with_loss_duplication_and_reordering() {
    let cluster = spoilt_cluster(&EIGHT_NODES, 3, 10);
    let top = aggregator(&cluster, 8).start();
    let leaves = [9, 10].map(|node| aggregator(&cluster, node).parent(&top).start());
    let job = Aggregator::serve_by_node(cluster.job(&EIGHT_NODES), |node| &leaves[node as usize / 4]);
    conforms(job, &cluster, Offload::Aggregate, 10);
    top.await_log("fan-in 2", 1);
}

#[test]
#[ignore = "needs network namespaces"]
fn multicast_conforms_over_ipv6_on_given_ports() {
    let cluster = Cluster::new(2);
    for (number, node) in (1..).zip(&cluster.nodes) {
        node.run(&format!("ip address add fd78::{number}/64 dev {INTERFACE} nodad"));
        node.run("nft 'table inet firewall { chain in { type filter hook input priority 0; udp dport != 7000-7001 drop; }; }'");
    }
    let job = cluster.job(&[0, 1, 0]).env("UNISONO_INTERFACE", "fd78::/64");
    conforms(job.env("UNISONO_TCP_PORTS", "7000-7001"), &cluster, Offload::Multicast, 0);
}

#[test]
#[ignore = "needs network namespaces"]
fn an_offloaded_block_leaves_its_rank_once() {
    let cluster = Cluster::new(9);
    let aggregator = aggregator(&cluster, 8).start();
    let job = cluster.counting(aggregator.serve(cluster.job(&EIGHT_NODES)));
    switching::blocks_are_sent_once(job, || bytes_from(rank()));
}

#[test]
#[ignore = "needs network namespaces"]
fn the_selector_offloads_large_calls_on_slow_links() {
    let cluster = Cluster::new(9);
    cluster.shape(8, 400);
    let aggregator = aggregator(&cluster, 8).start();
    aggregator.serve(cluster.job(&EIGHT_NODES)).run(|context| {
        for (kind, route) in [(Kind::Broadcast, "multicast"), (Kind::Allreduce, "aggregate")] {
            assert_delivers(&context.world(), kind, LARGE);
            assert_eq!(calls(context, kind, Some(route)), 1, "{:?}", context.stats());
        }
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn two_jobs_share_a_switch_and_an_aggregator() {
    const SIGNS: &str = "TEST_SIGNS";
    let cluster = Cluster::new(5);
    let aggregator = aggregator(&cluster, 4).start();
    let signs = env::temp_dir().join(format!("unisono-{}-two-jobs", process::id()));
    // Their sizes differ, and so do their results.
    let [one, other] = [&[0, 1, 2, 3][..], &[2, 1, 0]]
        .map(|nodes| aggregator.serve(cluster.job(nodes)).env(SIGNS, signs.to_str().unwrap()));
    one.run_beside(other, |context| {
        let (world, signs) = (context.world(), PathBuf::from(env::var_os(SIGNS).unwrap()));
        // Each goes on until it has made some rounds since it saw that the other had begun.
        let mut rounds_together = [0];
        while rounds_together[0] < 3 {
            for (offload, kind) in switching::SENT_ONCE {
                on_route(&world, offload.into(), || {
                    assert_delivers(&world, kind, 20_000 * world.size() as usize)
                });
            }
            fs::create_dir_all(signs.join(world.size().to_string())).unwrap();
            rounds_together[0] += u32::from(fs::read_dir(&signs).unwrap().count() == 2);
            world.broadcast(&mut rounds_together, 0).unwrap();
        }
    });
    fs::remove_dir_all(signs).unwrap();
}

#[test]
#[ignore = "needs network namespaces"]
fn a_switch_that_drops_multicast_gives_a_fallback_or_an_error() {
    for deaf in [&[0, 1, 2, 3][..], &[2]] {
        let cluster = Cluster::new(4);
        cluster.shape(4, 400);
        if !is_rank() {
            output_of(&mut command(&cluster.multicast_stopper(deaf)));
        }
        let reason = format!("rank {} of the job heard none of", deaf[0]);
        cluster.job(&[0, 1, 2, 3]).run(|context| {
            let world = context.world();
            (0..2).for_each(|_| assert_delivers(&world, Kind::Broadcast, LARGE));
            let declined = context.stats().declined;
            let is_explained =
                |(route, why): &(String, String)| route == "multicast" && why.contains(&reason);
            assert!(declined.keys().any(is_explained), "{declined:?}");
            assert_eq!(calls(context, Kind::Broadcast, Some("multicast")), 0);
            let error = on_route(&world, "multicast", || world.broadcast(&mut [0_u8], 0)).unwrap_err();
            assert!(error.to_string().contains(&reason), "{error}");
        });
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn calls_stay_right_when_multicast_stops_in_mid_job() {
    const STOPPER: &str = "TEST_MULTICAST_STOPPER";
    let cluster = Cluster::new(4);
    // A rank is inside the switch's user namespace already.
    let stopper = cluster.multicast_stopper(&[1, 2]).replace("--user", "");
    cluster.job(&[0, 1, 2, 3]).env(STOPPER, &stopper).run(|context| {
        let world = context.world();
        let all_deliver = || {
            let kinds = [Kind::Broadcast, Kind::Allgather, Kind::Allreduce];
            on_route(&world, "multicast", || kinds.map(|kind| assert_delivers(&world, kind, 100_000)));
        };
        all_deliver();
        if rank() == 0 {
            output_of(&mut command(&env::var(STOPPER).unwrap()));
        }
        world.barrier().unwrap();
        all_deliver();
        assert!(Traffic::of(context).bytes("multicast/repairs") > 2 * 100_000);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn the_multicast_of_a_job_on_one_machine_stays_there() {
    let cluster = Cluster::new(1);
    cluster.nodes[0].run(&format!("ip route add default dev {INTERFACE}"));
    cluster.job(&[0, 0]).env_of(1, "UNISONO_NODE", "another").run_and_check(
        |context| {
            let world = context.world();
            on_route(&world, "multicast", || assert_delivers(&world, Kind::Broadcast, LARGE));
        },
        // The kernel sends a few packets of its own.
        |_| assert!(cluster.bytes_sent_by(0) < LARGE as u64 / 100),
    );
}
