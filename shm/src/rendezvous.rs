//! Finds the ranks that share this node, and hands them all the node's file.
//!
//! The first of them creates it and passes its descriptor to letterboxes that exist only during start-up.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use unisono_core::{Bootstrap, Channel, ContextRank, Error, ErrorKind, Result};
use unisono_memory::letterbox::{self, Letterbox};

use crate::layout::{self, Layout};
use crate::node::{self, Node};

/// Ranks can share a file if these are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Host {
    boot: [u8; 36],
    user: u32,
    /// Abstract sockets do not cross network namespaces.
    network: u64,
    /// Keeps apart ranks that could share.
    name: u64,
}

/// Where the ranks of the job are.
pub struct Whereabouts {
    /// The ranks of this node.
    pub members: Vec<ContextRank>,
    /// Each rank's node, as the lowest rank on it.
    pub nodes: Box<[ContextRank]>,
    /// The same for ranks that reach each other by loopback.
    pub machine: u64,
    /// How many ranks run on this kernel, in whichever nodes, and how many of those come before this one.
    pub on_machine: [u32; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Address {
    version: u64,
    host: Host,
    letterbox: letterbox::Address,
}

/// Returns this rank's place on its node. Only ranks that pass the same `name` share one. `prepare` runs
/// before any peer goes on. A failure on any rank is a failure on all.
pub fn meet<T>(
    bootstrap: &mut dyn Bootstrap,
    name: u64,
    prepare: impl FnOnce(&Node) -> T,
) -> Result<(Node, Whereabouts, T)> {
    let opened =
        open_letterbox(name).map_err(|cause| Error::system("open a socket to receive shared memory", cause));
    let address = opened.as_ref().map_or(Address::zeroed(), |(_, address)| *address);
    let addresses = bootstrap.gather(&address)?;
    let (members, neighbours): (Vec<_>, Vec<_>) =
        (0..).map(ContextRank).zip(&addresses).filter(|(_, other)| other.host == address.host).unzip();
    let me = members.partition_point(|&member| member < bootstrap.rank());

    let distributed = opened.and_then(|(letterbox, _)| {
        let layout = agree_on_layout(&neighbours)?;
        if me == 0 {
            let file = node::create_file(&layout)?;
            let sent = neighbours.iter().try_for_each(|neighbour| neighbour.letterbox.send(file.as_fd()));
            sent.map_err(|cause| Error::system("pass shared memory to the node's ranks", cause))?;
        }
        Ok((letterbox, layout))
    });
    let (letterbox, layout) = bootstrap.agree(distributed)?;

    let file = letterbox.receive().map_err(|cause| Error::system("receive shared memory", cause));
    let joined = file.and_then(|file| Node::join(file, layout, me)).map(|node| (prepare(&node), node));
    let (prepared, node) = bootstrap.agree(joined)?;
    Ok((node, locate(&addresses, bootstrap.rank(), members), prepared))
}

fn locate(addresses: &[Address], me: ContextRank, members: Vec<ContextRank>) -> Whereabouts {
    let (host, mut firsts) = (addresses[me.index()].host, HashMap::new());
    let nodes = (0..)
        .zip(addresses)
        .map(|(rank, its)| *firsts.entry(its.host).or_insert(ContextRank(rank)))
        .collect();
    let count = |among: &[Address]| among.iter().filter(|its| its.host.boot == host.boot).count() as u32;
    let machine = Channel(host.network).derive_from_bytes(&host.boot).0;
    Whereabouts { members, nodes, machine, on_machine: [count(addresses), count(&addresses[..me.index()])] }
}

fn agree_on_layout(neighbours: &[&Address]) -> Result<Layout> {
    if neighbours.iter().any(|other| other.version != layout::VERSION) {
        return Err(Error::new(
            ErrorKind::Mismatch,
            "the ranks of this node run different versions of Unisono",
        ));
    }
    match neighbours.len() {
        ranks @ ..=layout::MAX_RANKS => Ok(Layout::new(ranks)),
        ranks => Err(Error::unsupported(format_args!(
            "{ranks} ranks share a node; the limit is {}",
            layout::MAX_RANKS
        ))),
    }
}

fn open_letterbox(name: u64) -> io::Result<(Letterbox, Address)> {
    let letterbox = Letterbox::open()?;
    let address =
        Address { version: layout::VERSION, host: this_host(name)?, letterbox: letterbox.address() };
    Ok((letterbox, address))
}

fn this_host(name: u64) -> io::Result<Host> {
    let mut boot = [0; 36];
    io::Read::read_exact(&mut std::fs::File::open("/proc/sys/kernel/random/boot_id")?, &mut boot)?;
    let network = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |namespace| namespace.ino());
    Ok(Host { boot, user: rustix::process::geteuid().as_raw(), network, name })
}
