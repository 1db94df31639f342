//! Finds the ranks that share this node, and hands them all the node's file.
//!
//! The first of them creates it and passes its descriptor over datagram sockets that exist only during
//! start-up. Each socket has a random name, and takes a file only with its secret.

use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use unisono_core::{Bootstrap, Channel, ContextRank, Error, ErrorKind, Result};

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
    socket: [u8; 16],
    secret: [u8; 16],
}

/// Returns this rank's place on its node. Only ranks that pass the same `name` share one. `prepare` runs
/// before any peer goes on. A failure on any rank is a failure on all.
pub fn meet<T>(
    bootstrap: &mut dyn Bootstrap,
    name: u64,
    prepare: impl FnOnce(&Node) -> T,
) -> Result<(Node, Whereabouts, T)> {
    let opened =
        open_socket(name).map_err(|cause| Error::system("open a socket to receive shared memory", cause));
    let address = opened.as_ref().map_or(Address::zeroed(), |(_, address)| *address);
    let addresses = bootstrap.gather(&address)?;
    let (members, neighbours): (Vec<_>, Vec<_>) =
        (0..).map(ContextRank).zip(&addresses).filter(|(_, other)| other.host == address.host).unzip();
    let me = members.partition_point(|&member| member < bootstrap.rank());

    let distributed = opened.and_then(|(socket, _)| {
        let layout = agree_on_layout(&neighbours)?;
        if me == 0 {
            let file = node::create_file(&layout)?;
            let sent = neighbours.iter().try_for_each(|neighbour| send_file(&file, neighbour));
            sent.map_err(|cause| Error::system("pass shared memory to the node's ranks", cause))?;
        }
        Ok((socket, layout))
    });
    let (socket, layout) = bootstrap.agree(distributed)?;

    let file = receive_file(&socket, &address).map_err(|cause| Error::system("receive shared memory", cause));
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
    let machine = host.boot.iter().fold(Channel(host.network), |digest, &byte| digest.derive(byte.into())).0;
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

fn open_socket(name: u64) -> io::Result<(OwnedFd, Address)> {
    let mut address = Address { version: layout::VERSION, host: this_host(name)?, ..Address::zeroed() };
    for random in [&mut address.socket, &mut address.secret] {
        rustix::rand::getrandom(random, rustix::rand::GetRandomFlags::empty())?;
    }
    let socket = datagram_socket()?;
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(&address.socket)?)?;
    Ok((socket, address))
}

fn this_host(name: u64) -> io::Result<Host> {
    let mut boot = [0; 36];
    io::Read::read_exact(&mut std::fs::File::open("/proc/sys/kernel/random/boot_id")?, &mut boot)?;
    let network = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |namespace| namespace.ino());
    Ok(Host { boot, user: rustix::process::geteuid().as_raw(), network, name })
}

fn datagram_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?)
}

fn send_file(file: &OwnedFd, to: &Address) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [file.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let name = SocketAddrUnix::new_abstract_name(&to.socket)?;
    // Unread datagrams count against the socket that sent them, so each gets its own.
    net::sendmsg_addr(
        datagram_socket()?,
        &name,
        &[IoSlice::new(&to.secret)],
        &mut control,
        SendFlags::empty(),
    )?;
    Ok(())
}

/// The file has been sent by now, so an empty socket is an error.
fn receive_file(socket: &OwnedFd, me: &Address) -> io::Result<OwnedFd> {
    loop {
        let mut secret = [0; 16];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(socket, &mut [IoSliceMut::new(&mut secret)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if secret == me.secret {
            let file = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                _ => None,
            });
            return file.ok_or_else(|| io::Error::other("no descriptor is free; raise `ulimit -n`"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_sent_without_the_secret_is_ignored() {
        let (socket, address) = open_socket(0).unwrap();
        let [stranger, genuine] = [1, 2].map(|ranks| node::create_file(&Layout::new(ranks)).unwrap());
        send_file(&stranger, &Address { secret: [7; 16], ..address }).unwrap();
        send_file(&genuine, &address).unwrap();
        let inode = |file: &OwnedFd| rustix::fs::fstat(file).unwrap().st_ino;
        assert_eq!(inode(&receive_file(&socket, &address).unwrap()), inode(&genuine));
    }
}
