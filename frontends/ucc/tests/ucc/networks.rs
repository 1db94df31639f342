//! Unchanged MPI programs whose collectives cross a network. The `rdma` tier runs those over verbs.

use crate::job::{Calls, Job, mpirun, run, with_drop_in};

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

#[test]
#[ignore = "needs Open MPI, ucc.h and an RDMA port"]
fn mapped_memory_stays_registered_until_its_handle_is_unmapped_over_verbs() {
    let mut launcher = mpirun(2);
    // Otherwise the cache would keep any buffer.
    launcher.env("UNISONO_TRANSPORTS", "rc").env("UNISONO_REGISTRATION_CACHE", "off");
    launcher.env("UNISONO_RAILS", "1").env("UNISONO_LOG", "info");
    let job = run(launcher, "ucc_requests", "mapped");
    job.assert_ran_its_tally().assert_said(&["mechanism=read"]).assert_said(&["not registered ahead"]);
    // Once to be read, and once to be written.
    job.assert_said(&["rank=0 cache registrations=2 ", "locked_bytes=0"]);
    job.assert_said(&["rank=1 cache registrations=2 "]);
    assert_eq!(job.stderr.matches("locked_bytes=0").count(), 1, "{}", job.stderr);
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi_goes_on_alone_when_no_network_comes_up() {
    // Of two nodes of one machine that want this port, one is refused.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    for (setting, value, reason) in
        [("UNISONO_TRANSPORTS", "shm", "allows only shm"), ("UNISONO_TCP_PORTS", &port, "UNISONO_TCP_PORTS")]
    {
        let mut launcher = with_drop_in("coll", 2);
        launcher.env("UNISONO_TRANSPORTS", "shm,tcp").env(setting, value);
        // Each rank names its node after its process.
        launcher.args(["sh", "-c", r#"UNISONO_NODE=$$ exec "$0" "$@""#]);
        let job = run(launcher, "mpi_collectives", "world");
        assert_eq!(job.assert_said(&[reason]).ran(), Calls::new());
        assert!(job.stderr.contains("counted=allreduce"), "{}", job.stderr);
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn collectives_run_on_multicast_and_on_an_aggregator() {
    let aggregator = testkit::aggregator::Aggregator::start();
    let mut launcher = with_drop_in("coll", 3);
    launcher.env("UNISONO_TRANSPORTS", "tcp");
    launcher
        .env("UNISONO_AGGREGATOR", aggregator.address())
        .env("UNISONO_AGGREGATOR_KEY", aggregator.key_file());
    launcher
        .env("UNISONO_ROUTE", "broadcast=multicast,allgather=multicast,barrier=aggregate,reduce=aggregate");
    let job = run(launcher, "mpi_collectives", "world");
    assert_eq!(job.assert_ran_at_least_its_tally().declined(), Calls::new());
    job.assert_used_only(&["tcp", "multicast", "aggregate"]);
}
