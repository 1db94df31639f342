//! The ways to the ranks of a job, which the protocol sends on.

use rustix::time::{ClockId, clock_gettime};
use unisono_core::{ContextRank, Error};

use super::UdAddress;
use super::outlet::Target;
use super::protocol::{Network, Time};
use super::station::Station;
use crate::AddressHandle;

struct Route {
    /// None if the peer cannot be reached.
    handle: Option<AddressHandle>,
    qpn: u32,
}

pub struct Peers {
    /// It is dropped before the handles that its requests name.
    pub station: Station,
    pub addresses: Vec<UdAddress>,
    /// For each rank, 0 or one more than the index of its route.
    numbers: Vec<u32>,
    routes: Vec<Route>,
    /// Peers whose packets are dropped, and why, until that is reported.
    pub unreachable: Vec<(ContextRank, Error)>,
}

impl Peers {
    pub fn new(station: Station) -> Self {
        Self {
            station,
            addresses: Vec::new(),
            numbers: Vec::new(),
            routes: Vec::new(),
            unreachable: Vec::new(),
        }
    }

    pub fn meet(&mut self, mut addresses: Vec<UdAddress>) {
        addresses.shrink_to_fit();
        self.numbers = vec![0; addresses.len()];
        self.addresses = addresses;
    }

    #[cold]
    fn add_route(&mut self, to: ContextRank) {
        let address = self.addresses[to.0 as usize];
        let handle = match address.exists() {
            true => AddressHandle::new(self.station.outlet.pair.port(), &address.port),
            false => Err(Error::unsupported(format_args!("rank {} has no UD endpoint", to.0))),
        };
        let handle = handle.map_err(|error| self.unreachable.push((to, error))).ok();
        self.routes.push(Route { handle, qpn: address.qpn });
        self.numbers[to.0 as usize] = self.routes.len() as u32;
    }

    /// That of a peer that has a route and can be reached.
    #[inline]
    fn target(&self, to: ContextRank) -> Option<Target> {
        let route = self.routes.get((*self.numbers.get(to.0 as usize)? as usize).wrapping_sub(1))?;
        Some((route.handle.as_ref()?.raw(), route.qpn))
    }
}

#[inline]
pub fn now() -> Time {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    time.tv_sec as Time * 1_000_000_000 + time.tv_nsec as Time
}

impl Network for Peers {
    #[inline]
    fn now(&self) -> Time {
        now()
    }

    fn stage(&mut self, to: ContextRank, packet: &[u8]) -> bool {
        if self.numbers[to.0 as usize] == 0 {
            self.add_route(to);
        }
        // SAFETY: handles are kept.
        self.target(to).is_none_or(|target| unsafe { self.station.outlet.stage(target, packet) })
    }

    fn flush(&mut self) {
        self.station.outlet.flush();
    }

    #[inline]
    fn send_at_once(&mut self, to: ContextRank, prefix: &[u8], payload: &[u8]) -> bool {
        // SAFETY: handles are kept.
        self.target(to)
            .is_some_and(|target| unsafe { self.station.outlet.send_at_once(target, prefix, payload) })
    }
}
