//! TCP and UDP between nodes that are network namespaces. `cargo xtask test namespaces` runs these.

mod cluster;
mod datagrams;
mod offloads;
mod switch;

use cluster::Cluster;
use testkit::network::{self, Load, TCP_LOAD, UNEVEN_NODES};
use testkit::{Job, Traffic, assert_sums};
use unisono::Context;

fn assert_works_on_tcp(job: Job) {
    job.run(|context| {
        assert_sums(&context.world(), 1 << 18);
        Traffic::of(context).assert_only("tcp");
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn every_route_conforms_on_three_uneven_nodes() {
    let cluster = Cluster::new(3);
    cluster.job(&UNEVEN_NODES).run_and_check(
        |context| _ = Load { repeats: 2, ..TCP_LOAD }.conform(context, 1).assert_only("shm,tcp"),
        |_| (0..3).for_each(|node| assert!(cluster.bytes_sent_by(node) > TCP_LOAD.long as u64)),
    );
}

#[test]
#[ignore = "needs network namespaces"]
fn every_route_conforms_when_sockets_take_little_at_a_time() {
    let cluster = Cluster::new(2);
    for node in 0..2 {
        cluster.write(node, "/proc/sys/net/ipv4/tcp_wmem", "4096 16384 16384");
        cluster.write(node, "/proc/sys/net/ipv4/tcp_rmem", "4096 16384 16384");
    }
    cluster.job(&[0, 1]).run(|context| _ = TCP_LOAD.conform(context, 2).assert_only("tcp"));
}

#[test]
#[ignore = "needs network namespaces"]
fn the_statistics_count_the_segments_that_tcp_sends_again() {
    const ONE_IN: u32 = 50;
    let cluster = Cluster::new(2);
    cluster.lose_segments(ONE_IN);
    cluster.job(&[0, 1]).run(|context| {
        assert_sums(&context.world(), 1 << 18);
        let stats = context.job_stats().unwrap();
        let sent = stats.traffic.iter().find(|row| row.mechanism == "stream").unwrap().bytes;
        let resent = stats.retransmissions().find(|row| row.transport == "tcp").unwrap();
        assert!((sent / u64::from(2 * ONE_IN)..sent).contains(&resent.bytes), "{stats}");
        assert!((500..1500).contains(&(resent.bytes / resent.messages)), "{stats}");
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn ranks_without_root_reach_each_other() {
    assert_works_on_tcp(Cluster::new(2).job(&[0, 1]).unprivileged());
}

#[test]
#[ignore = "needs network namespaces"]
fn survivors_name_a_killed_rank() {
    let cluster = Cluster::new(3);
    for bytes in [8, 4 << 20] {
        network::survivors_name_a_killed_rank(cluster.job(&[0, 0, 1, 2]), "shm,tcp", bytes);
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn a_bridge_with_one_address_on_all_nodes_is_passed_over() {
    let cluster = Cluster::new(2);
    (0..2).for_each(|node| cluster.add_dead_end(node, "docker0", "172.17.0.1/16"));
    assert_works_on_tcp(cluster.job(&[0, 1]));
}

#[test]
#[ignore = "needs network namespaces"]
fn the_interface_may_be_chosen_by_name_or_subnet() {
    let cluster = Cluster::new(2);
    (0..2).for_each(|node| cluster.add_dead_end(node, "ib0", &format!("10.9.0.{}/24", node + 1)));
    for choice in [cluster::INTERFACE, cluster::SUBNET] {
        assert_works_on_tcp(cluster.job(&[0, 1]).env("UNISONO_INTERFACE", choice));
    }
}

fn assert_all_are_told_the_remedy(job: Job) {
    job.run_bare(|| {
        let error = Context::new().and_then(|context| context.world().barrier()).unwrap_err();
        assert!(error.to_string().contains("UNISONO_INTERFACE"), "{error}");
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn an_unreachable_peer_is_an_error_with_the_remedy() {
    let cluster = Cluster::new(2);
    cluster.unplug(1);
    assert_all_are_told_the_remedy(cluster.job(&[0, 1]));
}

#[test]
#[ignore = "needs network namespaces"]
fn a_node_without_an_interface_is_an_error_with_the_remedy() {
    let cluster = Cluster::new(2);
    cluster.remove_interface(1);
    assert_all_are_told_the_remedy(cluster.job(&[0, 1, 0, 1]));
}
