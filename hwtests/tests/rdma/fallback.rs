//! Jobs in which verbs is unusable on one node. All ranks must take TCP, or all must fail.

use testkit::network::Load;
use testkit::{Job, Output, Traffic, assert_sums};
use unisono::Context;

use crate::fabric::job;
use crate::sabotage::{self, DEAD_DEVICE};

const NODES: [u32; 3] = [0, 1, 0];
const LOCKED_MEMORY: [&str; 2] = ["locked-memory limit", "ulimit -l"];

#[track_caller]
fn assert_holds(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "not all of {words:?} are in: {text}");
}

fn assert_one_warning(outputs: &[Output], words: &[&str]) {
    let lines: Vec<_> = outputs.iter().map(|output| output.stderr.lines().count()).collect();
    assert!(lines[0] == 1 && lines[1..].iter().all(|&count| count == 0), "the ranks wrote {lines:?} lines");
    assert_holds(&outputs[0].stderr, words);
}

fn assert_falls_back(job: Job, words: &[&str]) {
    let body = |context: &Context| {
        assert_sums(&context.world(), 1 << 16);
        Traffic::of(context).assert_only("shm,tcp");
    };
    job.run_and_check(body, |outputs| assert_one_warning(outputs, words));
}

fn assert_fails_without_tcp(job: Job, words: &[&str]) {
    let job = job.env("UNISONO_TRANSPORTS", "shm,rc,ud");
    job.run_bare(|| assert_holds(&Context::new().map(drop).unwrap_err().to_string(), words));
}

#[test]
#[ignore = "needs an RDMA port"]
fn every_route_conforms_without_root_in_64_kib_of_locked_memory() {
    let load = Load { edges: &[], long: 600 << 10, repeats: 1 };
    job(&[0, 1], "all").under(&["prlimit", "--memlock=65536"]).unprivileged().run_and_check(
        |context| _ = load.conform(context, 8).assert_only("tcp"),
        |outputs| assert_one_warning(outputs, &LOCKED_MEMORY),
    );
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_low_locked_memory_limit_on_one_node_decides_for_all() {
    let limit = |node| format!("prlimit --memlock={}", if node == 1 { 64 << 10 } else { 8 << 20 });
    let job = job(&NODES, "all").under_by_node(limit).unprivileged();
    assert_falls_back(job.clone(), &LOCKED_MEMORY);
    assert_fails_without_tcp(job, &LOCKED_MEMORY);
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_port_that_is_down_on_one_node_decides_for_all() {
    let Some(_port) = sabotage::port_down() else { return };
    let job = job(&NODES, "all").env_of(1, "UNISONO_DEVICES", DEAD_DEVICE);
    assert_falls_back(job.clone(), &[DEAD_DEVICE, "down"]);
    assert_fails_without_tcp(job, &[DEAD_DEVICE, "down"]);
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_port_that_is_down_is_passed_over_for_one_that_is_up() {
    let Some(_port) = sabotage::port_down() else { return };
    Job::on_nodes(&[0, 1]).run(|context| {
        assert_sums(&context.world(), 1 << 16);
        Traffic::of(context).assert_used(&["ud"]).assert_unused(&["tcp"]);
    });
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_fabric_that_delivers_nothing_decides_for_all() {
    let Some(_netem) = sabotage::netem("loss 100%") else { return };
    assert_falls_back(job(&NODES, "all"), &["UNISONO_"]);
    assert_fails_without_tcp(job(&NODES, "all"), &["UNISONO_"]);
}
