//! Where a rank opens its endpoint for the offloads' datagrams: on the network that the job uses.

use unisono_core::{Datagrams, Link, Result, Settings};
use unisono_net::Network;
use unisono_offload::station::Station;
use unisono_tcp::{Site, Udp};
use unisono_verbs::{Port, UdEndpoint};

/// It holds no resource.
#[derive(Clone)]
pub enum Berth {
    Udp(Site),
    /// With the least rate among the job's first ports, which are the only ones that datagrams use, and
    /// with the way to UDP if TCP came up too.
    Ud(Box<Port>, f64, Option<Site>),
}

impl Berth {
    /// The speed of datagrams beside a network that is not at hand.
    pub fn modelled(network: Link, is_rdma: bool) -> Link {
        let rate = network.bytes_per_ns;
        let link = if is_rdma { UdEndpoint::link_at(rate) } else { Udp::link_at(Some(rate)) };
        Link { crowding: network.crowding, ..link }
    }

    /// The speed of its endpoint. It is the same on all ranks.
    pub fn link(&self, network: Link) -> Link {
        match self {
            Self::Udp(site) => Link { crowding: network.crowding, ..site.link() },
            Self::Ud(_, rate, _) => {
                Self::modelled(Link { bytes_per_ns: rate.min(network.bytes_per_ns), ..network }, true)
            }
        }
    }

    /// Where the rank can open a UDP endpoint.
    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::Udp(site) => Some(site),
            Self::Ud(.., site) => site.as_ref(),
        }
    }

    /// The station that the rank's offloads share. It opens the endpoint when one first needs it.
    pub fn station(&self, network: &Network, settings: &Settings) -> Station {
        let berth = self.clone();
        Station::new(
            Box::new(move || berth.open()),
            Box::new(network.observer()),
            super::network::linger(settings),
        )
    }

    fn open(&self) -> Result<Box<dyn Datagrams>> {
        Ok(match self {
            Self::Udp(site) => Box::new(Udp::open(site)?),
            Self::Ud(port, ..) => Box::new(UdEndpoint::open(port)?),
        })
    }
}
