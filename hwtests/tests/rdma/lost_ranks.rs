//! Ranks that die or stop, while their data travels on verbs.

use testkit::network::{a_stopped_rank_is_no_error, survivors_name_a_killed_rank};

use crate::fabric::{LONG, job};

const NODES: [u32; 3] = [0, 1, 2];

#[test]
#[ignore = "needs an RDMA port"]
fn survivors_name_a_killed_rank_on_rc() {
    for bytes in [8, LONG] {
        survivors_name_a_killed_rank(job(&NODES, "rc"), "rc", bytes);
    }
}

#[test]
#[ignore = "needs an RDMA port"]
fn survivors_name_a_killed_rank_on_ud() {
    survivors_name_a_killed_rank(job(&NODES, "ud"), "ud", 8);
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_stopped_rank_is_no_error_on_rc() {
    a_stopped_rank_is_no_error(job(&NODES, "rc"), "rc", LONG);
}

#[test]
#[ignore = "needs an RDMA port"]
fn a_stopped_rank_is_no_error_on_ud() {
    a_stopped_rank_is_no_error(job(&NODES, "ud"), "ud", LONG);
}
