//! torchrun, and plain `env://` launches.
//!
//! Rank 0 runs a hub, and leaves an invitation to it in the store at `MASTER_ADDR:MASTER_PORT`. If there is no
//! store, it listens there itself and answers that one request.
//!
//! A store outlives restarts, and `TORCHELASTIC_RESTART_COUNT` cannot tell them apart: each agent counts for
//! itself, and none counts a change of members. But an old invitation leads nowhere, so ranks ask until one works.

mod door;
mod store;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, iter, thread};

use unisono_core::{Error, Result};

use crate::environment::{place, required, variable};
use crate::hub::{self, Spoke};
use crate::patience::{Patience, TICK};
use crate::session::{Connection, Joined};
use door::{Door, Invitation};

/// For a connection or an answer. After that a rank tries anew.
const ANSWER_TIME: Duration = Duration::from_secs(20);

struct Meeting {
    /// `MASTER_ADDR:MASTER_PORT`, for messages.
    name: String,
    addresses: Vec<SocketAddr>,
    /// Whether all ranks are on this node, going by `MASTER_ADDR`.
    is_loopback: bool,
    /// Of the invitation. It names the job.
    key: String,
    size: u32,
    patience: Patience,
}

pub fn connect(patience: Patience) -> Result<Joined> {
    let (rank, size) = place("RANK", "WORLD_SIZE")?;
    let stream = match (rank, size) {
        (_, 1) => start_hub(Vec::new())?,
        (0, _) => start_hub(Meeting::from_environment(size, patience)?.host()?)?,
        _ => Meeting::from_environment(size, patience)?.attend(rank)?,
    };
    Ok(Joined { rank, size, connection: Box::new(Spoke { stream, size, host: "rank 0", patience }) })
}

/// Gives rank 0's own link to it.
fn start_hub(others: Vec<UnixStream>) -> Result<UnixStream> {
    let started = UnixStream::pair()
        .and_then(|(near, far)| hub::start(iter::once(near).chain(others).collect()).map(|()| far));
    started.map_err(|cause| Error::system("serve the other ranks", cause))
}

impl Connection for Spoke {
    fn allgather(&mut self, _: u64, mine: &[u8]) -> Result<Vec<u8>> {
        self.exchange(mine)
    }
}

fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    let socket = addresses
        .iter()
        .fold(none, |socket, address| socket.or_else(|_| TcpStream::connect_timeout(address, ANSWER_TIME)))?;
    socket.set_read_timeout(Some(ANSWER_TIME)).map(|()| socket)
}

impl Meeting {
    fn from_environment(size: u32, patience: Patience) -> Result<Self> {
        let (host, port): (String, u16) = (required("MASTER_ADDR")?, required("MASTER_PORT")?);
        if port == 0 {
            return Err(Error::invalid("MASTER_PORT=0 is no port at which ranks can meet"));
        }
        let name = format!("{host}:{port}");
        let host = host.trim_matches(['[', ']']);
        let addresses = (host, port).to_socket_addrs();
        let addresses: Vec<_> = addresses
            .map_err(|cause| Error::system(format_args!("find MASTER_ADDR={host}"), cause))?
            .collect();
        // A node's own name often leads to loopback there, and to its real address on other nodes.
        let is_node_name = host != "localhost" && host.parse::<IpAddr>().is_err();
        let spans_nodes = required("LOCAL_WORLD_SIZE").is_ok_and(|local: u32| local < size);
        let is_loopback =
            addresses.iter().all(|address| address.ip().is_loopback()) && !(is_node_name && spans_nodes);
        let key = format!("/unisono/{}/{size}", variable("TORCHELASTIC_RUN_ID").unwrap_or_default());
        Ok(Self { name, addresses, is_loopback, key, size, patience })
    }

    /// Listens so that `address` reaches it.
    fn listen(&self, address: SocketAddr) -> io::Result<(TcpListener, Invitation)> {
        let interface = match address.ip() {
            // What rank 0 calls this node need not be what the others call it.
            IpAddr::V4(_) if !self.is_loopback => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) if !self.is_loopback => Ipv6Addr::UNSPECIFIED.into(),
            loopback => loopback,
        };
        let listener = TcpListener::bind((interface, address.port()))?;
        let invitation = Invitation::new((address.ip(), listener.local_addr()?.port()).into())?;
        Ok((listener, invitation))
    }

    fn invite_through(&self, store: &TcpStream) -> io::Result<Door> {
        let (listener, invitation) = self.listen((store.local_addr()?.ip(), 0).into())?;
        store::exchange(store, &self.key, Some(&invitation.to_string()))?;
        Ok(Door { listener, invitation, store_request: None, size: self.size })
    }

    fn stand_in_for_store(&self) -> io::Result<Door> {
        let none = Err(io::ErrorKind::AddrNotAvailable.into());
        let (listener, invitation) =
            self.addresses.iter().fold(none, |opened, &address| opened.or_else(|_| self.listen(address)))?;
        Ok(Door {
            listener,
            invitation,
            store_request: Some(store::request(&self.key, None)),
            size: self.size,
        })
    }

    fn host(&self) -> Result<Vec<UnixStream>> {
        let has_agent = variable("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|value| value == "True");
        let door = match dial(&self.addresses) {
            Ok(store) => self.invite_through(&store),
            Err(cause) if has_agent => Err(cause),
            Err(_) => self.stand_in_for_store(),
        };
        let failed = |cause| {
            let remedy = "MASTER_ADDR must be rank 0's node, and MASTER_PORT free or torchrun's";
            Error::system(
                format_args!("invite the other ranks at {}", self.name),
                format_args!("{cause}; {remedy}"),
            )
        };
        door.map_err(failed)?.admit_all(self.patience)
    }

    fn knock(&self, rank: u32) -> io::Result<Option<UnixStream>> {
        let store = dial(&self.addresses)?;
        let invitation = store::exchange(&store, &self.key, None)?.as_deref().and_then(Invitation::parse);
        let mut invitation = invitation.ok_or_else(|| io::Error::other("it has not come yet"))?;
        if invitation.address.ip().is_loopback() {
            // Rank 0 is on the store's node.
            invitation.address.set_ip(store.peer_addr()?.ip());
        }
        invitation.present(dial(&[invitation.address])?, rank)
    }

    fn attend(&self, rank: u32) -> Result<UnixStream> {
        let mut pause = TICK / 16;
        let admitted = self.patience.wait(|| {
            Ok(self.knock(rank).map_err(|cause| {
                thread::sleep(pause);
                // Thousands of ranks may be asking.
                pause = (pause * 3 / 2).min(TICK * 10);
                format!("rank 0 at {} ({cause})", self.name)
            }))
        })?;
        admitted.ok_or_else(|| {
            Error::invalid(format_args!(
                "another process has joined the job at {} with RANK={rank}; give each its own RANK, and each job \
                 its own MASTER_PORT",
                self.name
            ))
        })
    }
}
