//! All that `unisono probe` shows of this machine's ports.

mod loopback;

use unisono_core::{Finding, Result, Settings};

use crate::choice::{self, PortFacts, Selection, gather, rules};
use crate::{Device, fork_is_safe, locked, sys};

/// Below this, few of a program's buffers can be registered at once.
const AMPLE_LOCKED_BYTES: u64 = 64 << 20;

/// What a port can hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The queue pairs of its device.
    pub queue_pairs: u32,
    /// The requests in one queue.
    pub queue_depth: u32,
    /// The longest inline send of an RC pair, if one could be made.
    pub inline_bytes: Option<usize>,
    /// The longest message of an RC pair.
    pub message_bytes: u32,
    /// The reads and atomics in flight on one.
    pub reads_in_flight: u8,
    /// The bytes that this process may lock, if there is a limit.
    pub locked_bytes: Option<u64>,
}

/// One port, usable or not.
#[derive(Clone, Debug)]
pub struct PortReport {
    /// Its link, addresses and place.
    pub facts: PortFacts,
    /// Its GID, partition and MTU under the settings, or what is wrong and how to mend it.
    pub selection: Result<Selection>,
    /// Its place among the rails of a node's first rank, if it is one of them.
    pub rail: Option<usize>,
    /// Why no rank of this node would use it, though it is usable.
    pub passed_over: Option<String>,
    /// Its limits, if its device could be opened.
    pub limits: Option<Limits>,
    /// The names of what it can do beyond RC and UD.
    pub features: Vec<&'static str>,
    /// The outcome of a transfer to itself by `rc` and by `ud`, if it is usable.
    pub loopback: Vec<Finding>,
    /// What is worth mending, though it is usable.
    pub advice: Vec<String>,
}

/// Examines and tries every port. The error says why there is none at all.
pub fn survey(settings: &Settings) -> Result<Vec<PortReport>> {
    let machine = gather()?;
    let rails = rules::choose(&machine.ports, settings, 0).unwrap_or_default();
    let report = |facts: &PortFacts| {
        let device = Device::open(&facts.device).ok();
        let mut report = PortReport {
            facts: facts.clone(),
            selection: rules::select(facts, settings),
            rail: rails.iter().position(|(rail, _)| *rail == facts),
            passed_over: None,
            limits: device.as_ref().map(|device| limits(device, facts)),
            features: device.map(|device| features(device.attributes())).unwrap_or_default(),
            loopback: Vec::new(),
            advice: Vec::new(),
        };
        if let Ok(selection) = &report.selection {
            report.passed_over = rules::passed_over(facts, &machine.ports, settings);
            report.advice = rules::advice(facts, selection);
            report.advice.extend(locked_memory_advice());
            let port = choice::open(facts, selection, settings);
            let mut inline_bytes = None;
            let rc = port.clone().and_then(|port| loopback::reliable(&port, &mut inline_bytes));
            let ud = port.and_then(|port| loopback::datagrams(&port));
            report.loopback =
                [("rc", rc), ("ud", ud)].map(|(mechanism, outcome)| Finding { mechanism, outcome }).into();
            report.limits = report.limits.map(|limits| Limits { inline_bytes, ..limits });
        }
        report
    };
    Ok(machine.ports.iter().map(report).collect())
}

fn limits(device: &Device, facts: &PortFacts) -> Limits {
    Limits {
        queue_pairs: device.attributes().max_qp as u32,
        queue_depth: device.attributes().max_qp_wr as u32,
        inline_bytes: None,
        message_bytes: facts.max_message_bytes,
        reads_in_flight: device.rd_atomic(),
        locked_bytes: locked::limit(),
    }
}

fn features(device: &sys::DeviceAttr) -> Vec<&'static str> {
    let features = [
        ("atomics", device.atomic_cap != sys::ATOMIC_NONE),
        ("atomics that agree with the CPU's", device.atomic_cap == sys::ATOMIC_GLOB),
        ("shared receive queues", device.max_srq > 0),
        ("multicast", device.max_mcast_grp > 0),
        ("fork safety", fork_is_safe()),
    ];
    features.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect()
}

fn locked_memory_advice() -> Option<String> {
    let limit = locked::limit().filter(|&limit| limit < AMPLE_LOCKED_BYTES)?;
    Some(format!("large transfers will be slow: {}", locked::remedy(limit)))
}
