//! This machine's RDMA ports.

use std::fs;
use std::path::{Path, PathBuf};

use crate::is_in_vm;

pub struct Port {
    /// As `UNISONO_DEVICES` takes it.
    pub name: String,
    folder: PathBuf,
}

fn children(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let mut children: Vec<_> =
        entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path())).collect();
    children.sort();
    children
}

pub fn active_ports() -> Vec<Port> {
    let mut ports = Vec::new();
    for (device, folder) in children(Path::new("/sys/class/infiniband")) {
        for (number, folder) in children(&folder.join("ports")) {
            if fs::read_to_string(folder.join("state")).unwrap().trim().ends_with("ACTIVE") {
                ports.push(Port { name: format!("{device}:{number}"), folder });
            }
        }
    }
    assert!(!ports.is_empty(), "no RDMA port is active; run `cargo xtask test rdma`");
    ports
}

impl Port {
    pub fn packets_sent(&self) -> u64 {
        // Soft-RoCE has only the first.
        let count =
            ["hw_counters/sent_pkts", "counters/port_xmit_packets"].into_iter().find_map(|it| self.count(it));
        count.expect("the port counts no packets")
    }

    /// By Soft-RoCE's interface, with all headers.
    pub fn bytes_sent(&self) -> u64 {
        let interface = fs::read_to_string(self.folder.join("gid_attrs/ndevs/0")).unwrap();
        self.count(&format!("/sys/class/net/{}/statistics/tx_bytes", interface.trim())).unwrap()
    }

    /// How often Soft-RoCE has sent on an RC connection again.
    pub fn retries(&self) -> u64 {
        self.count("hw_counters/completer_retry_err").unwrap()
    }

    fn count(&self, file: &str) -> Option<u64> {
        fs::read_to_string(self.folder.join(file)).ok()?.trim().parse().ok()
    }
}

/// The `UNISONO_DEVICES` of a test's node.
pub fn of_node(node: u32, rails: usize) -> String {
    // The virtual machine's ports share a network. Real ones may not, so there all nodes take the same.
    let (ports, first) = (active_ports(), if is_in_vm() { node as usize } else { 0 });
    let own = ports.iter().cycle().skip(first).take(rails);
    own.map(|port| port.name.as_str()).collect::<Vec<_>>().join(",")
}
