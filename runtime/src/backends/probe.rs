//! Tries the back ends on this machine, outside any job.

use unisono_core::{Finding, Result, Settings};
use unisono_tcp::Tcp;
pub use unisono_verbs::{Gid, PciPlace, PortReport};
use unisono_verbs::{Rc, Ud};

/// All that this machine offers, and why not the rest.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The findings of each transport, and under `offload` those of the offloads.
    pub transports: Vec<(&'static str, Vec<Finding>)>,
    /// Every RDMA port, usable or not.
    pub ports: Vec<PortReport>,
    /// How registrations are kept from going stale, or why they cannot be kept.
    pub registration_cache: Result<String>,
    /// The bytes that this process may lock, if there is a limit.
    pub locked_bytes: Option<u64>,
}

/// Tries each mechanism of the transports that need no device. Returns the findings by transport.
pub fn probe(settings: &Settings) -> Result<Vec<(&'static str, Vec<Finding>)>> {
    super::check_transports(settings)?;
    Ok(vec![(unisono_shm::NAME, unisono_shm::probe(settings)), (Tcp::NAME, unisono_tcp::probe(settings))])
}

/// Adds to [`probe`] a transfer on each RDMA port, which takes seconds on one that is broken, a greeting to the
/// aggregator, and a trial of the registration cache, which starts its threads.
pub fn survey(settings: &Settings) -> Result<Survey> {
    let mut transports = probe(settings)?;
    let ports = unisono_verbs::survey(settings);
    // Choosing fails as a job would: for want of a port, or for a setting that no port meets.
    let usable = unisono_verbs::ports(settings, 0).and(ports.clone());
    for (transport, mechanism, purpose) in [
        (Rc::NAME, "eager", "between nodes, to the busiest peers and for large blocks"),
        (Ud::NAME, "datagrams", "between nodes, to all other peers"),
    ] {
        let rails = usable.clone().and_then(|ports| working_rails(&ports, transport));
        let outcome = rails.map(|rails| format!("{purpose}, on {}", rails.join(" and ")));
        transports.push((transport, vec![Finding { mechanism, outcome }]));
    }
    let has_atomics = super::allowed(settings).contains(&Rc::NAME)
        && usable.iter().flatten().any(|port| port.rail == Some(0) && port.features.contains(&"atomics"));
    transports.push(("offload", super::offloads::probe(settings, has_atomics)));
    Ok(Survey {
        transports,
        ports: ports.unwrap_or_default(),
        registration_cache: unisono_memory::probe(),
        locked_bytes: unisono_memory::locked_limit(),
    })
}

/// The names of the ports that a rank would give a transport, unless its loopback transfer failed on one.
fn working_rails(ports: &[PortReport], transport: &str) -> Result<Vec<String>> {
    let is_used = |rail| transport == Rc::NAME || rail == 0;
    let check = |port: &PortReport| {
        let trial = port.loopback.iter().find(|trial| trial.mechanism == transport);
        let failure = trial.and_then(|trial| trial.outcome.clone().err());
        failure.map_or_else(|| Ok(port.facts.name()), Err)
    };
    ports.iter().filter(|port| port.rail.is_some_and(is_used)).map(check).collect()
}
