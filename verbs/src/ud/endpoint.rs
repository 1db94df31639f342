//! UD as [`Datagrams`]: a queue pair of its own, which anybody may send to.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Address, Alarm, Datagrams, Link, Result};

use super::inlet::{BATCH, RouteHeader};
use super::protocol::NAME;
use super::station::{self, NAP, Station, WANTED_BYTES};
use crate::multicast::{self, Group};
use crate::{AddressHandle, LinkLayer, Port, PortAddress, locked, sys};

/// All endpoints have the key of librdmacm's groups. So a stranger can be answered: a packet does not
/// tell its sender's key.
const QKEY: u32 = sys::RDMA_UDP_QKEY;
/// The queue pair that stands for all of a group's, and the bits of any other's number.
const GROUP_QPN: u32 = 0xff_ffff;
/// What one core seals and sends, or receives and opens, however fast the link.
const MOST_BYTES_PER_NS: f64 = 1.25;
const MOST_IN_A_RECEIVE: usize = 128;
/// It starts afresh when it has made this many address handles.
const MOST_HANDLES: usize = 1 << 14;
/// A failure to make one may take a second, so it is not tried again sooner than this.
const RETRY: Duration = Duration::from_secs(5);

/// The bytes of an [`Address`].
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Place {
    port: PortAddress,
    /// Of a group. Packets to an endpoint have their sender's.
    service_level: u16,
    qpn: u32,
    unused: [u8; 8],
}

impl From<Place> for Address {
    fn from(place: Place) -> Self {
        bytemuck::cast(place)
    }
}

struct Membership {
    name: IpAddr,
    group: Group,
    joins: u32,
}

/// A UD endpoint for the offloads.
pub struct UdEndpoint {
    /// It is dropped before the handles that its requests name.
    station: Station,
    port: Port,
    /// Or when the port was found unreachable.
    handles: HashMap<PortAddress, Result<AddressHandle, Instant>>,
    memberships: Vec<Membership>,
}

impl UdEndpoint {
    /// A rank's endpoint. It locks half as much memory as the UD wire.
    pub fn open(port: &Port) -> Result<Self> {
        Self::new(port, locked::budget(WANTED_BYTES) / 2)
    }

    /// A server's, which many send to at once. It locks three quarters of the limit, up to about 17 MiB.
    pub fn serve(port: &Port) -> Result<Self> {
        Self::new(port, locked::budget(WANTED_BYTES) * 4)
    }

    fn new(port: &Port, budget: usize) -> Result<Self> {
        // Only a route header tells the receiver the sender's whole address.
        let port = Port { global: true, ..port.clone() };
        let station = Station::open(&port, QKEY, budget)?;
        Ok(Self { station, port, handles: HashMap::new(), memberships: Vec::new() })
    }

    /// What it offers on ports of so many bytes in a nanosecond.
    pub fn link_at(rate: f64) -> Link {
        station::link(rate.min(MOST_BYTES_PER_NS))
    }

    /// None if the port cannot be reached.
    fn handle(&mut self, to: &Place) -> Option<*mut sys::Ah> {
        let make = || {
            let mut vector = self.port.address_vector(&to.port);
            if to.qpn == GROUP_QPN {
                vector.sl = to.service_level as u8;
            }
            AddressHandle::along(&self.port, vector).map_err(|_| Instant::now())
        };
        let handle = self.handles.entry(to.port).or_insert_with(make);
        if handle.as_ref().is_err_and(|failed| failed.elapsed() > RETRY) {
            *handle = make();
        }
        handle.as_ref().ok().map(AddressHandle::raw)
    }
}

fn sender(port: &Port, header: &RouteHeader, completion: &sys::Wc) -> Option<Address> {
    // An IPv4 header fills the second half of the room.
    let gid = match port.speaks_ipv4() {
        true => Ipv4Addr::from(*header[32..].first_chunk()?).to_ipv6_mapped().octets(),
        false => *header[8..].first_chunk()?,
    };
    let lid = if port.link_layer == LinkLayer::InfiniBand { completion.slid } else { 0 };
    let place = Place { port: PortAddress { gid, lid }, qpn: completion.src_qp, ..Place::default() };
    (completion.wc_flags & sys::WC_GRH != 0).then(|| place.into())
}

impl Datagrams for UdEndpoint {
    fn name(&self) -> &'static str {
        NAME
    }

    fn address(&self) -> Address {
        Place { port: self.port.address, qpn: self.station.outlet.pair.number(), ..Place::default() }.into()
    }

    fn longest(&self) -> usize {
        self.port.mtu.into()
    }

    fn depth(&self) -> usize {
        // The rest may have been read, and wait to be posted again.
        self.station.depth() - BATCH.min(self.station.depth() / 8)
    }

    fn link(&self) -> Link {
        Self::link_at(self.port.bytes_per_ns)
    }

    fn send(&mut self, to: &Address, packets: &[&[u8]]) -> usize {
        let (to, longest): (Place, _) = (bytemuck::cast(*to), self.longest());
        if self.handles.len() >= MOST_HANDLES {
            self.station.outlet.reap();
            if !self.station.outlet.is_idle() {
                return 0;
            }
            self.handles.clear();
        }
        // The first two queue pairs of a port are the subnet's own.
        let Some(handle) = (2..=GROUP_QPN).contains(&to.qpn).then(|| self.handle(&to)).flatten() else {
            return packets.len();
        };
        let outlet = &mut self.station.outlet;
        let is_taken = |packet: &&&[u8]| {
            // SAFETY: handles are kept until the outlet is idle.
            !(1..=longest).contains(&packet.len()) || unsafe { outlet.stage((handle, to.qpn), packet) }
        };
        let count = packets.iter().take_while(is_taken).count();
        outlet.flush();
        count
    }

    fn receive(&mut self, each: &mut dyn FnMut(Option<Address>, &mut [u8])) -> usize {
        let (me, mut count) = (self.address(), 0);
        // Its own multicast does not count: a caller who is shown nothing may go to sleep.
        while count < MOST_IN_A_RECEIVE {
            let taken = self.station.take(|packet, header, completion| {
                let from = sender(&self.port, header, completion);
                if from != Some(me) {
                    each(from, packet);
                    count += 1;
                }
            });
            if taken < BATCH {
                break;
            }
        }
        count
    }

    fn check(&self) -> Result<()> {
        self.station.outlet.failure.clone().map_or(Ok(()), Err)
    }

    fn join(&mut self, group: u32) -> Result<Address> {
        let name = multicast::name(&self.port, group);
        if !self.memberships.iter().any(|it| it.name == name) {
            let group = Group::join(&self.port, name)?;
            let attached = self.station.outlet.pair.attach(&group.address);
            attached.map_err(|cause| multicast::refusal(&self.port, name, cause))?;
            self.memberships.push(Membership { name, group, joins: 0 });
        }
        let Membership { group, joins, .. } =
            self.memberships.iter_mut().find(|it| it.name == name).expect("it has joined");
        *joins += 1;
        let service_level = group.service_level.into();
        Ok(Place { port: group.address, service_level, qpn: GROUP_QPN, ..Place::default() }.into())
    }

    fn leave(&mut self, group: u32) {
        let name = multicast::name(&self.port, group);
        self.memberships.iter_mut().filter(|it| it.name == name).for_each(|it| it.joins -= 1);
        for left in self.memberships.extract_if(.., |it| it.joins == 0) {
            if !self.station.is_inherited() {
                self.station.outlet.pair.detach(&left.group.address);
            }
        }
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        self.station.arm(alarm);
        if self.station.outlet.is_full() {
            self.station.outlet.reap();
            alarm.within(NAP);
        }
    }

    fn disarm(&mut self) {
        self.station.disarm();
    }
}

impl Drop for UdEndpoint {
    fn drop(&mut self) {
        if !self.station.is_inherited() {
            self.memberships.iter().for_each(|it| self.station.outlet.pair.detach(&it.group.address));
        }
    }
}
