//! From the settings to an aggregator's address and its key.

use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Once;
use std::sync::mpsc::{self, TryRecvError};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use unisono_core::settings::LogLevel;
use unisono_core::{Error, Result, Settings};
use unisono_offload::aggregate::{Aggregate, Contact, Key, Locate, PORT};
use unisono_offload::station::Station;
use unisono_tcp::Udp;

use crate::log::log;

/// `HOST`, `HOST:PORT` or `[IPV6]:PORT`, as an address that a socket at `from` can reach.
pub fn resolve(name: &str, from: Option<SocketAddr>) -> Result<SocketAddr> {
    let name = name.trim();
    let found = match (name.trim_matches(['[', ']']).parse::<IpAddr>(), name.contains(':')) {
        (Ok(ip), _) => Ok(vec![SocketAddr::new(ip, PORT)].into_iter()),
        (_, true) => name.to_socket_addrs(),
        (_, false) => (name, PORT).to_socket_addrs(),
    };
    let mut found: Vec<_> = found
        .map_err(|cause| Error::invalid(format_args!("{name:?} is not a known HOST or HOST:PORT: {cause}")))?
        .collect();
    // A name's order may differ between look-ups, and whoever listens there took the first by this one.
    found.sort_by_key(SocketAddr::is_ipv6);
    let reaches = |to: &SocketAddr| {
        from.is_none_or(|from| from.is_ipv4() == to.is_ipv4() || from.ip() == Ipv6Addr::UNSPECIFIED)
    };
    found.into_iter().find(reaches).ok_or_else(|| {
        let family = if from.is_some_and(|from| from.is_ipv6()) { "IPv6" } else { "IPv4" };
        Error::invalid(format_args!(
            "{name} has no {family} address, and the interface in use has only that kind"
        ))
    })
}

/// The same for an aggregator that is to be called.
pub fn resolve_peer(name: &str, from: Option<SocketAddr>) -> Result<SocketAddr> {
    let peer = Some(resolve(name, from)?).filter(|peer| peer.port() != 0);
    peer.ok_or_else(|| Error::invalid("nobody listens on port 0; give the port that the aggregator prints"))
}

/// Any port on any interface, from which that peer can be reached.
pub fn wildcard(peer: SocketAddr) -> SocketAddr {
    let ip: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    (ip, 0).into()
}

/// It may wait for a name server and a file server.
fn contact(settings: &Settings, from: Option<SocketAddr>) -> Result<Contact> {
    static WARN: Once = Once::new();
    let unset = |what| Error::invalid(format_args!("{what}; see `unisono aggregate --help`"));
    let name = settings.aggregator.clone().ok_or_else(|| unset("UNISONO_AGGREGATOR names no aggregator"))?;
    let path =
        settings.aggregator_key.as_ref().ok_or_else(|| unset("UNISONO_AGGREGATOR_KEY names no key"))?;
    let key = Key::read(path, |warning| WARN.call_once(|| log(settings.log, LogLevel::Warn, warning)))
        .map_err(|error| error.within("UNISONO_AGGREGATOR_KEY"))?;
    let address = resolve_peer(&name, from).map_err(|error| error.within("UNISONO_AGGREGATOR"))?;
    Ok(Contact { name, address: Udp::address_of(address), key })
}

/// Finds the aggregator afresh for each team, on a thread, so that the engine goes on meanwhile.
pub fn locator(settings: &Settings, udp: &Station) -> Locate {
    let (settings, udp) = (settings.clone(), udp.clone());
    Box::new(move || {
        let (settings, udp) = (settings.clone(), udp.clone());
        Box::pin(async move {
            let from = udp.endpoint(|wire| Udp::socket_address(&wire.address()))?;
            let (sender, found) = mpsc::channel();
            unisono_memory::spawn_quietly("unisono-lookup", move || {
                _ = sender.send(contact(&settings, Some(from)))
            })
            .map_err(|cause| Error::system("start a thread to look the aggregator up", cause))?;
            poll_fn(|_| match found.try_recv() {
                Err(TryRecvError::Empty) => Poll::Pending,
                found => Poll::Ready(
                    found.map_err(|cause| Error::system("look the aggregator up", cause)).flatten(),
                ),
            })
            .await
        })
    })
}

pub fn probe(settings: &Settings) -> Result<String> {
    let contact = contact(settings, None)?;
    let (name, from) = (contact.name.clone(), wildcard(Udp::socket_address(&contact.address)));
    let udp =
        Station::new(Box::new(move || Ok(Box::new(Udp::bind(from)?))), Box::new(|_| false), Duration::ZERO);
    let locate: Locate = Box::new(move || Box::pin(std::future::ready(Ok(contact.clone()))));
    let aggregate = Aggregate::new(locate, udp, None, Udp::link_at(None), 0);
    let mut finding = pin!(aggregate.find(0));
    let chain = loop {
        match finding.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(chain) => break chain?,
            Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
        }
    };
    let tree = match chain.levels() {
        1 => String::new(),
        levels => format!(", in a tree of {levels} levels"),
    };
    Ok(format!("{name} accepts the key{tree}, and takes {:.1} Gbit/s by UDP", chain.rate() * 8.0))
}
