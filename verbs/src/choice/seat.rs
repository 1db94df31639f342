//! Where a thread sits among the machine's cores and NUMA nodes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The distance to a device of which the kernel tells nothing. It is farther than any socket.
const UNKNOWN: u32 = 255;

/// The text of a file in sysfs.
pub fn attribute(folder: &Path, name: &str) -> Option<String> {
    fs::read_to_string(folder.join(name)).ok().map(|text| text.trim().to_owned())
}

/// The members of a list such as `0-3,8`.
fn members(list: &str) -> impl Iterator<Item = u32> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten()
}

pub struct Seat {
    cores: Vec<u32>,
    /// To each NUMA node, from the nearest of those cores.
    distances: BTreeMap<u32, u32>,
}

impl Seat {
    pub fn of_this_thread() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).map(|core| core as u32);
        Self::new(cores.collect(), |name| attribute(Path::new("/sys/devices/system/node"), name))
    }

    /// `read` gives the files that describe the NUMA nodes.
    pub fn new(cores: Vec<u32>, read: impl Fn(&str) -> Option<String>) -> Self {
        let mut seat = Self { cores, distances: BTreeMap::new() };
        let nodes = read("online").unwrap_or_default();
        for node in members(&nodes) {
            if read(&format!("node{node}/cpulist")).is_some_and(|cores| seat.is_among(&cores)) {
                let row = read(&format!("node{node}/distance")).unwrap_or_default();
                for (other, distance) in members(&nodes).zip(row.split_whitespace().flat_map(str::parse)) {
                    let least = seat.distances.entry(other).or_insert(distance);
                    *least = distance.min(*least);
                }
            }
        }
        seat
    }

    fn is_among(&self, cores: &str) -> bool {
        members(cores).any(|core| self.cores.contains(&core))
    }

    /// How far a device is, given the list of the cores at its PCI root, and its node.
    pub fn distance(&self, local_cores: Option<&str>, node: Option<u32>) -> u32 {
        if local_cores.is_some_and(|cores| self.is_among(cores)) {
            return 0;
        }
        node.and_then(|node| self.distances.get(&node).copied()).unwrap_or(UNKNOWN)
    }
}
