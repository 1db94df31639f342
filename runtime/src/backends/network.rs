//! Brings up the best network that works between all nodes. Every step is agreed, so all ranks fall back together.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use unisono_core::settings::LogLevel;
use unisono_core::{Bootstrap, Circuits, ContextRank, Error, ErrorKind, Link, Result, Settings, Transport};
use unisono_cuda::gpudirect::GpuMemory;
use unisono_net::{Network, Options, Wires};
use unisono_shm::Shm;
use unisono_tcp::Tcp;
use unisono_verbs::{LinkLayer, Port, Rc, Ud};

use super::berth::Berth;
use crate::log::log;

/// How long a node has to answer at start-up. All ranks have just met, so none is far behind.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the ranks tell each other before they choose.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Facts {
    crowding: f64,
    /// Of all its rails, unless a setting says otherwise.
    bytes_per_ns: f64,
    first_port_bytes_per_ns: f64,
    /// The first rank's marks the job's datagrams.
    token: u64,
    is_ethernet: u32,
    has_device: u32,
}

struct Start<'a> {
    bootstrap: &'a mut dyn Bootstrap,
    settings: &'a Settings,
    shm: &'a Shm,
    allowed: &'a [&'a str],
    facts: Vec<Facts>,
    /// Of each network that has been tried.
    berths: Vec<Berth>,
}

pub fn connect(
    bootstrap: &mut dyn Bootstrap,
    settings: &Settings,
    shm: &Shm,
    allowed: &[&str],
) -> Result<(Network, Berth)> {
    let wants_verbs = allowed.contains(&Rc::NAME) || allowed.contains(&Ud::NAME);
    let ports = wants_verbs.then(|| unisono_verbs::ports(settings, shm.machine_rank()));
    let usable = ports.as_ref().and_then(|ports| ports.as_deref().ok()).unwrap_or_default();
    let mine = Facts {
        crowding: shm.capabilities().link.crowding,
        bytes_per_ns: settings.link_rate.unwrap_or_else(|| usable.iter().map(|port| port.bytes_per_ns).sum()),
        first_port_bytes_per_ns: usable.first().map_or(0.0, |port| port.bytes_per_ns),
        token: RandomState::new().hash_one(std::process::id()),
        is_ethernet: usable.first().is_some_and(|port| port.link_layer == LinkLayer::Ethernet).into(),
        has_device: (wants_verbs && unisono_verbs::has_device()).into(),
    };
    let facts = bootstrap.gather(&mine)?;
    let mut start = Start { bootstrap, settings, shm, allowed, facts, berths: Vec::new() };
    let network = best(&mut start, ports)?;
    let is_tcp = network.capabilities().name == Tcp::NAME;
    let berth = start.berths.into_iter().find(|berth| matches!(berth, Berth::Udp(_)) == is_tcp);
    Ok((network, berth.expect("a network that came up was tried")))
}

/// How long a rank that leaves waits for what it sent to arrive.
pub fn linger(settings: &Settings) -> Duration {
    settings.stall_warning.max(PATIENCE)
}

fn best(start: &mut Start, ports: Option<Result<Vec<Port>>>) -> Result<Network> {
    // Even where it may carry nothing, TCP is how a dead peer is told from a stopped one.
    let tcp = unless_mistaken(start.tcp())?;
    let Some(ports) = ports else { return tcp };
    let verbs = unless_mistaken(start.bootstrap.agree(ports))?.and_then(|ports| start.verbs(&ports));
    let (tcp, cause) = match verbs {
        Err(cause) => (tcp, cause),
        Ok(mut wires) => {
            let lifeline = tcp.map(|network| network.into_wires().base);
            let without = lifeline.as_ref().err().cloned();
            wires.lifeline = lifeline.ok();
            let remedy = "check that the ports are on one network, or set UNISONO_DEVICES, UNISONO_GID_INDEX or UNISONO_PKEY";
            let network = start.launch(wires)?;
            let Err(cause) = start.test(&network, "RDMA", remedy) else {
                without.inspect(|cause| {
                    start.tell(LogLevel::Warn, "a rank that dies may be taken for a slow one", cause)
                });
                return Ok(network);
            };
            let lifeline = network.into_wires().lifeline;
            // No rank may send until all have stopped the network that failed.
            start.bootstrap.agree(Ok(()))?;
            let base = without.map_or_else(|| Ok(lifeline.expect("TCP came up")), Err);
            (base.and_then(|base| start.launch(Wires { base, circuits: None, lifeline: None })), cause)
        }
    };
    start.fall_back(tcp, &cause)
}

/// A wrong setting is an error, where any other failure may lead to a fallback.
fn unless_mistaken<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(mistake) if mistake.kind() == ErrorKind::InvalidArgument => Err(mistake),
        outcome => Ok(outcome),
    }
}

impl Start<'_> {
    fn tcp(&mut self) -> Result<Network> {
        let base = Box::new(Tcp::listen(self.bootstrap, self.settings, self.shm.machine())?);
        self.berths.push(Berth::Udp(base.site().clone()));
        let network = self.launch(Wires { base, circuits: None, lifeline: None })?;
        let remedy = "name an interface that joins the nodes in UNISONO_INTERFACE, and check the firewall";
        match self.test(&network, "TCP", remedy) {
            Ok(()) => Ok(network),
            Err(cause) => {
                // A farewell would wait for those who cannot be reached.
                drop(network.into_wires());
                Err(cause)
            }
        }
    }

    fn verbs(&mut self, ports: &[Port]) -> Result<Wires> {
        if let Some(odd) = self.facts.iter().position(|its| its.is_ethernet != self.facts[0].is_ethernet) {
            let cause = format!(
                "of ranks 0 and {odd}, one is on InfiniBand and one on RoCE; name ports of one kind in UNISONO_DEVICES"
            );
            return Err(Error::system("use RDMA", cause));
        }
        let (me, ranks) = (self.bootstrap.rank(), self.bootstrap.size());
        let wants_rc = self.allowed.contains(&Rc::NAME) && self.most_circuits() != Some(0);
        let rc = wants_rc.then(|| Rc::new(ports, me, ranks, self.shm.cache().clone())).transpose();
        let opened = rc.and_then(|rc| Ok((Ud::open(&ports[0], me, self.facts[0].token)?, rc)));
        let (mut ud, mut rc) = self.bootstrap.agree(opened)?;
        if let Some(rc) = rc.as_mut().filter(|_| self.allowed.contains(&unisono_cuda::NAME)) {
            rc.reach(Box::new(GpuMemory));
        }
        let slowest = self.facts.iter().map(|its| its.first_port_bytes_per_ns).fold(f64::MAX, f64::min);
        let site = self.berths.iter().find_map(Berth::site).cloned();
        self.berths.push(Berth::Ud(Box::new(ports[0].clone()), slowest, site));
        ud.meet(self.bootstrap.gather(&ud.address())?);
        Ok(Wires {
            base: Box::new(ud),
            circuits: rc.map(|rc| Box::new(rc) as Box<dyn Circuits>),
            lifeline: None,
        })
    }

    fn most_circuits(&self) -> Option<u32> {
        self.allowed.contains(&Ud::NAME).then_some(self.settings.rc_peers)
    }

    fn launch(&mut self, wires: Wires) -> Result<Network> {
        let link = wires.fastest().capabilities().link;
        let slowest = self.facts.iter().map(|its| its.bytes_per_ns).fold(f64::MAX, f64::min);
        // Routes rest on these, so they are the same on every rank.
        let link = Link {
            bytes_per_ns: if wires.base.capabilities().name == Tcp::NAME {
                link.bytes_per_ns
            } else {
                slowest
            },
            crowding: self.facts.iter().map(|its| its.crowding).fold(1.0, f64::max),
            ..link
        };
        let options = Options {
            me: self.bootstrap.rank(),
            ranks: self.bootstrap.size(),
            link,
            most_circuits: self.most_circuits(),
            shortest_loan: self.settings.rendezvous_min.try_into().unwrap_or(usize::MAX),
            linger: linger(self.settings),
            last_call: Box::new(self.shm.last_call()),
        };
        let network = Network::new(wires, options);
        self.bootstrap.agree(network)
    }

    /// Each rank tries the next node, so every node's way in and every rank's way out is tried once.
    fn test(&mut self, network: &Network, name: &str, remedy: &str) -> Result<()> {
        let (size, node) = (self.bootstrap.size(), self.shm.node_of(self.bootstrap.rank()));
        let next = (node.0 + 1..size)
            .map(ContextRank)
            .find(|&rank| self.shm.node_of(rank) == rank)
            .unwrap_or_default();
        let answer = network.ping(next, PATIENCE).map_err(|cause| {
            let remedy =
                if cause.to_string().contains("UNISONO_") { String::new() } else { format!("; {remedy}") };
            Error::system(format_args!("reach rank {next} by {name}"), format_args!("{cause}{remedy}"))
        });
        self.bootstrap.agree(answer)
    }

    fn fall_back(&self, tcp: Result<Network>, cause: &Error) -> Result<Network> {
        if !self.allowed.contains(&Tcp::NAME) {
            return Err(cause.clone().within("RDMA cannot be used, and UNISONO_TRANSPORTS leaves out tcp"));
        }
        // A cluster without RDMA devices has nothing to mend.
        let is_fault = self.facts.iter().any(|its| its.has_device != 0);
        let tcp = if is_fault {
            tcp.map_err(|error| error.within(format_args!("RDMA cannot be used ({cause}), nor can TCP")))
        } else {
            tcp
        };
        tcp.inspect(|_| {
            self.tell(
                if is_fault { LogLevel::Warn } else { LogLevel::Info },
                "the job uses TCP, and not RDMA",
                cause,
            )
        })
    }

    /// Says once for the job what all its ranks know.
    fn tell(&self, level: LogLevel, consequence: &str, cause: &Error) {
        if self.bootstrap.rank().0 == 0 {
            log(self.settings.log, level, format_args!("{consequence}: {cause}"));
        }
    }
}
