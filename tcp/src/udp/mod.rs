//! UDP as [`Datagrams`].
//!
//! One socket sends everything, and receives what is sent to this endpoint alone. Each group has a socket
//! of its own, since all its members on a machine share its port.

mod group;
mod site;
mod socket;

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use unisono_core::{Address, Alarm, Datagrams, Error, Link, Result};

pub use self::site::Site;
use self::socket::Socket;
use crate::meeting;

/// What one core seals and sends, or receives and opens, however fast the link.
const MOST_BYTES_PER_NS: f64 = 1.0;
/// A short message costs so many times what it does on TCP, whose reports are the kernel's.
const OVERHEAD_FACTOR: f64 = 2.0;
/// What may wait in the interface's queue before sends are refused.
const MOST_QUEUED_BYTES: u32 = 1 << 20;
/// The same for a server, which sends to many at once.
const MOST_QUEUED_BY_A_SERVER: u32 = 8 << 20;
/// A sleeper whose send was refused tries again after this time.
const RETRY: Duration = Duration::from_millis(1);
/// A wildcard's endpoint starts afresh when it has heard from this many.
const MOST_CALLERS: usize = 1 << 16;

/// A UDP endpoint.
pub struct Udp {
    site: Site,
    address: SocketAddr,
    socket: Socket,
    memberships: Vec<Membership>,
    /// Watches all sockets, each under its descriptor.
    events: OwnedFd,
    /// Behind a wildcard: which of this machine's addresses each peer last sent to, and expects answers from.
    called_at: HashMap<SocketAddr, IpAddr>,
    depth: usize,
    was_refused: bool,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

struct Membership {
    group: SocketAddr,
    socket: Socket,
    joins: u32,
}

impl Udp {
    /// Its name in statistics.
    pub const NAME: &str = "udp";

    /// Opens an endpoint of a rank, on a free port.
    pub fn open(site: &Site) -> Result<Self> {
        crate::socket::on_a_free_port(&site.ports, |port| Self::new(site.clone(), port, MOST_QUEUED_BYTES))
            .map_err(|cause| Error::system(format_args!("open a UDP socket on {}", site.ip), cause))
    }

    /// Opens an endpoint at that address, which may be a wildcard. Port 0 is any free one.
    pub fn bind(address: SocketAddr) -> Result<Self> {
        Site::at(address)
            .and_then(|site| Self::new(site, address.port(), MOST_QUEUED_BY_A_SERVER))
            .map_err(|cause| Error::system(format_args!("listen for UDP on {address}"), cause))
    }

    /// What UDP offers on interfaces of so many bytes in a nanosecond, if that is known.
    pub fn link_at(rate: Option<f64>) -> Link {
        let bytes_per_ns = rate.map_or(MOST_BYTES_PER_NS, |rate| rate.min(MOST_BYTES_PER_NS));
        let tcp = crate::capabilities(rate).link;
        Link { bytes_per_ns, overhead_ns: OVERHEAD_FACTOR * tcp.overhead_ns, ..tcp }
    }

    /// The address of whoever listens there.
    pub fn address_of(socket: SocketAddr) -> Address {
        let mut address = Address([0; _]);
        address.0[..size_of::<meeting::Address>()]
            .copy_from_slice(bytemuck::bytes_of(&meeting::Address::from(socket)));
        address
    }

    /// The inverse of [`Udp::address_of`].
    pub fn socket_address(address: &Address) -> SocketAddr {
        bytemuck::pod_read_unaligned::<meeting::Address>(&address.0[..size_of::<meeting::Address>()]).into()
    }

    fn new(site: Site, port: u16, most_queued: u32) -> io::Result<Self> {
        let socket = Socket::bind(SocketAddr::new(site.ip, port), |socket| group::aim(socket, &site))?;
        socket.report_drops()?;
        // A shaper does not report it when it drops a part of a run, so the socket must fill up first.
        let queued = site.device.shaper.map_or(u32::MAX, |it| it.queue_bytes / 2).min(most_queued);
        // The kernel doubles it.
        socket.inner.set_send_buffer_size(queued as usize / 2)?;
        let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        watch(&events, &socket)?;
        Ok(Self {
            address: socket.inner.local_addr()?.as_socket().expect("it is bound to an IP address"),
            depth: socket.depth(site.longest())?,
            site,
            socket,
            memberships: Vec::new(),
            events,
            called_at: HashMap::new(),
            was_refused: false,
            inbox: vec![0; socket::INBOX_BYTES],
            outbox: Vec::new(),
        })
    }

    fn send_run(&mut self, to: SocketAddr, run: &[&[u8]]) -> io::Result<()> {
        let joined = match run {
            [only] => *only,
            _ => {
                self.outbox.clear();
                run.iter().for_each(|packet| self.outbox.extend_from_slice(packet));
                &self.outbox
            }
        };
        self.socket.send(self.called_at.get(&to).copied(), to, joined, run[0].len())
    }
}

fn watch(events: &OwnedFd, socket: &Socket) -> io::Result<()> {
    let name = EventData::new_u64(socket.inner.as_raw_fd() as u64);
    Ok(epoll::add(events, &socket.inner, name, EventFlags::IN)?)
}

fn lacks_room(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS))
}

impl Datagrams for Udp {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn address(&self) -> Address {
        Self::address_of(self.address)
    }

    fn longest(&self) -> usize {
        self.site.longest()
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn link(&self) -> Link {
        self.site.link()
    }

    fn send(&mut self, to: &Address, packets: &[&[u8]]) -> usize {
        let (to, mut rest, mut has_failed) = (Self::socket_address(to), packets, false);
        while !rest.is_empty() {
            let (run, after) = rest.split_at(self.socket.run_length(rest));
            match self.send_run(to, run) {
                Err(error) if lacks_room(&error) => break,
                // The error may be an earlier packet's, or the device's way to say that it takes no runs.
                Err(_) if !has_failed => has_failed = true,
                _ => (rest, has_failed) = (after, false),
            }
        }
        self.was_refused |= !rest.is_empty();
        packets.len() - rest.len()
    }

    fn receive(&mut self, each: &mut dyn FnMut(Option<Address>, &mut [u8])) -> usize {
        let (mut room, mut count, longest) = ([MaybeUninit::uninit(); 16], 0, self.longest());
        let ready = epoll::wait(&self.events, &mut room, Some(&Default::default())).map(|(ready, _)| ready);
        for &mut epoll::Event { flags, data, .. } in ready.unwrap_or_default() {
            let mut sockets = self.memberships.iter().map(|it| &it.socket);
            let socket = sockets.find(|it| it.inner.as_raw_fd() as u64 == data.u64()).unwrap_or(&self.socket);
            if flags.contains(EventFlags::ERR) {
                socket.discard_reports();
            }
            socket.receive(&mut self.inbox, |run, bytes| {
                let from = SocketAddr::new(run.addr.ip().to_canonical(), run.addr.port());
                let is_to_group = run.dst_ip.is_some_and(|ip| ip.to_canonical().is_multicast());
                if is_to_group && from == self.address || !(1..=longest).contains(&run.stride) {
                    return;
                }
                if let Some(ip) = run.dst_ip.filter(|_| self.site.ip.is_unspecified() && !is_to_group) {
                    if self.called_at.len() >= MOST_CALLERS {
                        self.called_at.clear();
                    }
                    self.called_at.insert(from, ip.to_canonical());
                }
                let from = (from.port() != 0).then(|| Self::address_of(from));
                count += bytes.chunks_mut(run.stride).map(|packet| each(from, packet)).count();
            });
        }
        count
    }

    fn join(&mut self, group: u32) -> Result<Address> {
        let group = group::address(&self.site, group);
        if let Some(membership) = self.memberships.iter_mut().find(|it| it.group == group) {
            membership.joins += 1;
        } else {
            let socket = group::join(&self.site, group)
                .and_then(|socket| watch(&self.events, &socket).map(|()| socket))
                .map_err(|cause| Error::system(format_args!("join {group} on {}", self.site.ip), cause))?;
            self.memberships.push(Membership { group, socket, joins: 1 });
        }
        Ok(Self::address_of(group))
    }

    fn leave(&mut self, group: u32) {
        let group = group::address(&self.site, group);
        self.memberships.iter_mut().filter(|it| it.group == group).for_each(|it| it.joins -= 1);
        for membership in self.memberships.extract_if(.., |it| it.joins == 0) {
            // Closing it is not enough while a forked child has it too.
            epoll::delete(&self.events, &membership.socket.inner).ok();
        }
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        alarm.descriptors.push(self.events.as_raw_fd());
        if std::mem::take(&mut self.was_refused) {
            alarm.within(RETRY);
        }
    }
}
