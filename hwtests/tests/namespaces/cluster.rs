//! Nodes on a switch: network namespaces, joined by veth pairs to a bridge in one more.
//!
//! The namespaces have no names, and each lasts as long as a process that waits for the test to end. So the
//! host's network is never touched, and nothing is left behind. In a rank, all of this does nothing.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::process::{Child, Stdio};

use testkit::{Job, command, is_rank, is_root, output_of};

pub const INTERFACE: &str = "eth0";
pub const SUBNET: &str = "10.78.0.0/24";

pub struct Namespace(Option<Child>);

impl Namespace {
    fn new(unshare: &str) -> Self {
        Self((!is_rank()).then(|| {
            let mut holder = command(unshare);
            holder.args(["sh", "-c", "echo && read -r _"]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut holder = holder.spawn().unwrap();
            let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
            assert!(ready.is_some(), "`{unshare}` is refused");
            holder
        }))
    }

    pub fn process(&self) -> u32 {
        self.0.as_ref().map_or(0, Child::id)
    }

    /// The wrapper that runs a command inside.
    pub fn entry(&self) -> String {
        let user = if is_root() { "" } else { "--user --preserve-credentials" };
        format!("nsenter --target {} {user} --net", self.process())
    }

    /// The kernel notices it a little after both ends are up.
    fn wait_for_carrier(&self, interface: &str) {
        self.run(&format!("until ip link show {interface} | grep -q 'state UP'; do sleep 0.02; done"));
    }

    pub fn run(&self, script: &str) -> String {
        if is_rank() { String::new() } else { output_of(command(&self.entry()).args(["sh", "-ec", script])) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // This closes its input.
        self.0.iter_mut().for_each(|holder| _ = holder.wait());
    }
}

pub struct Cluster {
    pub switch: Namespace,
    pub nodes: Vec<Namespace>,
}

impl Cluster {
    pub fn new(nodes: u32) -> Self {
        let switch =
            Namespace::new(if is_root() { "unshare --net" } else { "unshare --net --map-root-user" });
        switch.run("ip link add switch up type bridge");
        let plug = |number| {
            let node = Namespace::new(&format!("{} unshare --net", switch.entry()));
            switch.run(&format!(
                "ip link add port{number} up master switch type veth peer name {INTERFACE} netns {}",
                node.process()
            ));
            let address = Self::address(number);
            node.run(&format!(
                "ip link set lo up; ip address add {address}/24 dev {INTERFACE}; ip link set {INTERFACE} up"
            ));
            node
        };
        let nodes: Vec<_> = (0..nodes).map(plug).collect();
        for (number, node) in nodes.iter().enumerate() {
            node.wait_for_carrier(INTERFACE);
            switch.wait_for_carrier(&format!("port{number}"));
        }
        Self { nodes, switch }
    }

    /// A node's address in [`SUBNET`].
    pub fn address(node: u32) -> IpAddr {
        [10, 78, 0, node as u8 + 1].into()
    }

    /// A rank for each entry, which is the number of its node. No setting tells the ranks where they are.
    pub fn job(&self, nodes: &[u32]) -> Job {
        let job = Job::placed(nodes).under_by_node(|node| self.nodes[node as usize].entry());
        // A namespace does not hide the machine's RDMA devices.
        job.env("UNISONO_TRANSPORTS", "shm,tcp")
    }

    /// Sets one of a node's kernel parameters.
    pub fn write(&self, node: usize, path: &str, value: &str) {
        self.nodes[node].run(&format!("echo {value} >{path}"));
    }

    /// Gives a node an interface that is up, and leads nowhere.
    pub fn add_dead_end(&self, node: usize, name: &str, address: &str) {
        self.nodes[node].run(&format!(
            "ip link add {name} up type veth peer name far-{name}; ip link set far-{name} up
             ip address add {address} dev {name}"
        ));
        self.nodes[node].wait_for_carrier(name);
    }

    /// The node's interface stays up, and nothing answers on it.
    pub fn unplug(&self, node: usize) {
        self.switch.run(&format!("ip link set port{node} nomaster"));
    }

    pub fn remove_interface(&self, node: usize) {
        self.switch.run(&format!("ip link del port{node}"));
    }
}
