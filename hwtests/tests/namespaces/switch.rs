//! What a cluster's switch does to packets, and what it counts.
//!
//! Kernels may lack netem, so nftables picks the packets, and a slow class of `htb` delays some. Each port
//! picks by itself, so the members of a group miss different packets.

use std::{env, fs};

use testkit::Job;

use crate::cluster::{Cluster, INTERFACE};

const COUNTERS: &str = "TEST_SWITCH_COUNTERS";
/// In the order in which a packet meets them.
const HARMS: [&str; 3] = ["lost", "repeated", "delayed"];

impl Cluster {
    /// Has the nodes cut their runs of packets up, as a NIC does. A veth would pass each run as one packet.
    fn cut_runs(&self) {
        self.nodes.iter().for_each(|node| _ = node.run(&format!("ip link set {INTERFACE} gso_max_segs 1")));
    }

    /// Loses that percentage of UDP packets, repeats as many, and lets as many be overtaken.
    pub fn spoil(&self, percent: u32) {
        self.cut_runs();
        let some = format!("ip protocol udp numgen random mod 100 < {percent} counter name");
        let [lost, repeated, delayed] = HARMS;
        let mut rules: String = HARMS.map(|harm| format!("counter {harm} {{}}\n")).concat();
        for port in (0..self.nodes.len()).map(|node| format!("port{node}")) {
            self.switch.run(&format!(
                "tc qdisc add dev {port} root handle 1: htb
                 tc class add dev {port} classid 1:1 htb rate 20mbit burst 1 cburst 1 quantum 1500"
            ));
            rules += &format!(
                "chain {port} {{
                     type filter hook egress device {port} priority 0
                     {some} {lost} drop
                     {some} {repeated} dup to {port}
                     {some} {delayed} meta priority set 1:1
                 }}\n"
            );
        }
        self.switch.run(&format!("nft 'table netdev weather {{\n{rules}}}'"));
    }

    /// Loses one in so many of the TCP segments that are full of data.
    pub fn lose_segments(&self, one_in: u32) {
        self.cut_runs();
        self.switch.run(&format!(
            "nft 'table bridge filter {{ chain lossy {{ type filter hook forward priority 0;
             ip protocol tcp ip length > 1000 numgen inc mod {one_in} == 0 drop; }}; }}'"
        ));
    }

    /// Fails unless [`Cluster::spoil`] has done each kind of harm.
    pub fn assert_spoilt(&self) {
        for harm in HARMS {
            let counter = self.switch.run(&format!("nft list counter netdev weather {harm}"));
            assert!(!counter.contains("packets 0 "), "{counter}");
        }
    }

    /// The command after which the switch silently passes no multicast to those nodes.
    pub fn multicast_stopper(&self, nodes: &[u32]) -> String {
        let ports = nodes.iter().map(|node| format!("port{node}")).collect::<Vec<_>>().join(",");
        format!(
            "{} nft table bridge filter {{ chain deaf {{ type filter hook forward priority 0;
             oifname {{ {ports} }} ip daddr 224.0.0.0/4 drop; }}; }}",
            self.switch.entry()
        )
    }

    /// Limits what the first so many nodes send, and what they receive.
    pub fn shape(&self, nodes: usize, megabits: u32) {
        let bucket = format!("root tbf rate {megabits}mbit burst 64kb latency 50ms");
        for (number, node) in self.nodes[..nodes].iter().enumerate() {
            node.run(&format!("tc qdisc add dev {INTERFACE} {bucket}"));
            self.switch.run(&format!("tc qdisc add dev port{number} {bucket}"));
        }
    }

    /// Lets a job's ranks call [`bytes_from`].
    pub fn counting(&self, job: Job) -> Job {
        self.cut_runs();
        job.env(COUNTERS, &self.counters())
    }

    fn counters(&self) -> String {
        format!("/proc/{}/net/dev", self.switch.process())
    }

    /// As the switch has counted them.
    pub fn bytes_sent_by(&self, node: u32) -> u64 {
        received(&self.counters(), node)
    }
}

/// For a rank: what the switch has received from a node, with all headers.
pub fn bytes_from(node: u32) -> u64 {
    received(&env::var(COUNTERS).unwrap(), node)
}

fn received(counters: &str, node: u32) -> u64 {
    let table = fs::read_to_string(counters).unwrap();
    let (_, row) = table.split_once(&format!("port{node}:")).unwrap();
    row.split_whitespace().next().unwrap().parse().unwrap()
}
