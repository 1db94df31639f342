//! Jobs whose nodes use this machine's RDMA ports.

pub use testkit::ports::{Port, active_ports};
use testkit::{Job, ports};

/// Bytes of many frames. Under the default settings, a broadcast of them goes by RDMA read.
pub const LONG: usize = 512 << 10;

/// A rank for each entry, which is the number of its node. Each node has one port.
pub fn job(nodes: &[u32], transports: &str) -> Job {
    job_on_rails(nodes, transports, 1)
}

pub fn job_on_rails(nodes: &[u32], transports: &str, rails: usize) -> Job {
    let job = Job::on_nodes(nodes).env("UNISONO_TRANSPORTS", transports);
    job.env_by_node("UNISONO_DEVICES", |node| ports::of_node(node, rails))
}
