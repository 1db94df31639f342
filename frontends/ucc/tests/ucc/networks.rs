//! Unchanged MPI programs whose collectives cross a network. The `rdma` tier runs those over verbs.

use crate::job::{Calls, Job, run, with_drop_in};

fn over(transports: &str, scenario: &str, ranks: u32) -> Job {
    let mut launcher = with_drop_in("coll", ranks);
    launcher.env("UNISONO_TRANSPORTS", transports);
    let job = run(launcher, "mpi_collectives", scenario);
    assert_eq!(job.assert_ran_at_least_its_tally().declined(), Calls::new());
    job
}

#[test]
#[ignore = "needs Open MPI"]
fn every_collective_runs_over_tcp() {
    over("tcp", "world", 3).assert_used_only(&["tcp"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn communicators_threads_and_pending_sends_work_over_tcp() {
    for (scenario, ranks) in [("communicators", 3), ("threads", 3), ("pending_send", 2)] {
        over("tcp", scenario, ranks).assert_used_only(&["tcp"]);
    }
}

#[test]
#[ignore = "needs Open MPI and an RDMA port"]
fn every_collective_runs_over_verbs() {
    over("rc,ud", "world", 2).assert_used_only(&["rc", "ud"]).assert_said(&["mechanism=eager"]);
}
