//! The providers of the offloads. None costs anything until a team wants it.

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use unisono_core::{Bootstrap, Error, Finding, Link, Offload, Offloader, Result, Settings, Transport};
use unisono_net::Network;
use unisono_offload::aggregate::{self, Aggregate};
use unisono_offload::atomics::{self, Atomics};
use unisono_offload::multicast::{self, Multicast};
use unisono_offload::sharp::{self, Sharp};
use unisono_offload::station::Station;
use unisono_verbs::LinkLayer;

use super::Transports;
use super::berth::Berth;
use crate::aggregator::{self, Aggregator};
use crate::engine::Offloads;
use crate::selector::Tenders;

const NEEDS_INFINIBAND: &str = "it needs InfiniBand";

/// Why the settings and the kind of network rule an offload out.
fn check(offload: Offload, settings: &Settings, has_atomics: bool) -> Result<(), String> {
    match offload {
        _ if !settings.offloads.contains(&offload) => Err(format!("UNISONO_OFFLOADS leaves out {offload}")),
        Offload::Aggregate if settings.aggregator.is_none() => {
            Err("UNISONO_AGGREGATOR names no aggregator; start one with `unisono aggregate`".to_owned())
        }
        Offload::Atomics if !has_atomics => {
            Err("it needs RC connections, on NICs that have atomics".to_owned())
        }
        _ => Ok(()),
    }
}

/// What the offloads would hope to do on a network that is not at hand.
pub fn modelled(settings: &Settings, link: Link, is_rdma: bool) -> Tenders {
    Tenders::new(|offload| {
        check(offload, settings, is_rdma)?;
        match offload {
            Offload::Multicast => Ok(multicast::tender(Berth::modelled(link, is_rdma))),
            Offload::Aggregate => Ok(aggregate::tender(Berth::modelled(link, is_rdma))),
            Offload::Atomics => Ok(atomics::tender(link)),
            Offload::Sharp if !is_rdma => Err(NEEDS_INFINIBAND.to_owned()),
            Offload::Sharp => sharp::availability().map(|()| sharp::tender(link)),
        }
    })
}

/// What this machine has of each offload, and why not the rest. Only a job can test the fabric.
pub fn probe(settings: &Settings, has_atomics: bool) -> Vec<Finding> {
    let find = |offload| {
        check(offload, settings, has_atomics).map_err(Error::unsupported)?;
        let purpose = match offload {
            Offload::Aggregate => return Aggregator::probe(settings),
            Offload::Multicast => "for broadcast and allgather",
            Offload::Atomics => "for barrier and short sums",
            Offload::Sharp => sharp::availability()
                .map(|()| "for allreduce, barrier and broadcast")
                .map_err(Error::unsupported)?,
        };
        Ok(format!("{purpose}, if it passes a team's test, as `probe` under a launcher shows"))
    };
    Offload::ALL
        .iter()
        .map(|&offload| Finding { mechanism: offload.into(), outcome: find(offload) })
        .collect()
}

/// Every rank of the job calls it. An offload that one rank cannot use is used by none.
pub fn offloads(
    bootstrap: &mut dyn Bootstrap,
    settings: &Settings,
    transports: &Transports,
) -> Result<Offloads> {
    let (Some(network), Some(berth)) = (&transports.network, &transports.berth) else {
        return Ok(Offloads::new(|_| Err("the job is on one node".to_owned())));
    };
    let (link, station) = (network.capabilities().link, berth.station(network, settings));
    let job = bootstrap.gather(&RandomState::new().hash_one(std::process::id()))?[0];
    let means =
        Means { settings, transports, network, berth, job, link, station, datagram_link: berth.link(link) };
    let mine: Vec<_> = Offload::ALL.iter().map(|&offload| means.provider(offload)).collect();
    let all: Vec<[u8; Offload::ALL.len()]> =
        bootstrap.gather(&std::array::from_fn(|at| mine[at].is_ok().into()))?;
    Ok(Offloads::new(|offload| {
        let provider = mine[offload as usize].clone()?;
        match all.iter().position(|its| its[offload as usize] == 0) {
            Some(rank) => {
                Err(format!("rank {rank} of the job cannot use it; `unisono probe` there says why"))
            }
            None => Ok(provider),
        }
    }))
}

/// What providers are made from.
struct Means<'a> {
    settings: &'a Settings,
    transports: &'a Transports,
    network: &'a Network,
    berth: &'a Berth,
    /// Tells the job from others.
    job: u64,
    /// The same on all ranks.
    link: Link,
    station: Station,
    /// That of the station's endpoint, and also the same on all ranks.
    datagram_link: Link,
}

impl Means<'_> {
    fn provider(&self, offload: Offload) -> Result<Rc<dyn Offloader>, String> {
        check(offload, self.settings, self.network.has_atomics())?;
        match offload {
            Offload::Multicast => Ok(Rc::new(Multicast::new(
                self.station.clone(),
                self.datagram_link,
                self.settings.multicast_groups,
            ))),
            Offload::Aggregate => Ok(Rc::new(self.aggregate()?)),
            Offload::Atomics => {
                Ok(Rc::new(Atomics::new(self.link, self.network.most_circuits(), self.network.tally_maker())))
            }
            Offload::Sharp => Ok(Rc::new(self.sharp()?)),
        }
    }

    fn aggregate(&self) -> Result<Aggregate, String> {
        let site = self.berth.site().ok_or("it is greeted by UDP, and no IP interface joins the nodes")?;
        let (udp, ud) = match self.berth {
            Berth::Udp(_) => (self.station.clone(), None),
            Berth::Ud(..) => {
                (Berth::Udp(site.clone()).station(self.network, self.settings), Some(self.station.clone()))
            }
        };
        Ok(Aggregate::new(aggregator::locator(self.settings, &udp), udp, ud, self.datagram_link, self.job))
    }

    fn sharp(&self) -> Result<Sharp, String> {
        sharp::availability()?;
        let shm = &self.transports.shm;
        let ports = unisono_verbs::ports(self.settings, shm.machine_rank()).unwrap_or_default();
        if ports.first().is_some_and(|port| port.link_layer == LinkLayer::Ethernet) {
            return Err(NEEDS_INFINIBAND.to_owned());
        }
        Ok(Sharp::new(self.link, ports.first().map(|port| &*port.name), shm.cache().clone()))
    }
}
