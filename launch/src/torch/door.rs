//! How ranks are let in at rank 0, and strangers are not.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{fmt, iter, mem};

use rustix::rand::{GetRandomFlags, getrandom};
use unisono_core::{Error, Result};

use super::store;
use crate::hub::stream_of;
use crate::patience::{Patience, is_any_ready};

/// A greeting is this tag, the secret and a rank.
const TAG: &[u8] = b"unisono1";
const GREETING_LEN: usize = TAG.len() + size_of::<u128>() + size_of::<u32>();
const WELCOME: [u8; 8] = *b"welcome.";
const TAKEN: [u8; 8] = *b"too late";
/// Beyond this many unfinished greetings the oldest is dropped. If it was a rank's, that tries again.
const MOST_VISITORS: usize = 256;

/// Where rank 0 listens, and what it wants to hear. Each start has another.
#[derive(Clone, Copy)]
pub struct Invitation {
    pub address: SocketAddr,
    secret: u128,
}

impl Invitation {
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        let mut secret = [0; _];
        getrandom(&mut secret, GetRandomFlags::empty())?;
        Ok(Self { address, secret: u128::from_le_bytes(secret) })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (address, secret) = text.split_once(' ')?;
        Some(Self { address: address.parse().ok()?, secret: secret.parse().ok()? })
    }

    /// Greets rank 0 over `socket`. It gives nothing if another process has this rank already.
    pub fn present(&self, mut socket: TcpStream, rank: u32) -> io::Result<Option<UnixStream>> {
        socket.write_all(&[TAG, &self.secret.to_le_bytes(), &rank.to_le_bytes()].concat())?;
        let mut answer = [0; _];
        socket.read_exact(&mut answer)?;
        match answer {
            WELCOME => stream_of(socket).map(Some),
            TAKEN => Ok(None),
            _ => Err(io::Error::other("something else listens at its address")),
        }
    }

    fn rank_in(&self, greeting: &[u8]) -> Option<u32> {
        let (secret, rank) = greeting.strip_prefix(TAG)?.split_first_chunk()?;
        (u128::from_le_bytes(*secret) == self.secret).then_some(u32::from_le_bytes(rank.try_into().ok()?))
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.address, self.secret)
    }
}

pub struct Door {
    pub listener: TcpListener,
    pub invitation: Invitation,
    /// Where there is no store, the request for the invitation, which is then answered here.
    pub store_request: Option<Vec<u8>>,
    pub size: u32,
}

/// A connection, and what it has sent so far.
struct Visitor(TcpStream, Vec<u8>);

impl Door {
    /// Waits for ranks 1 and up, and gives their sockets in order. Then nothing listens any more.
    pub fn admit_all(self, patience: Patience) -> Result<Vec<UnixStream>> {
        let failed =
            |cause| Error::system("accept the ranks, which need one open file each (`ulimit -n`)", cause);
        self.listener.set_nonblocking(true).map_err(failed)?;
        let (mut visitors, mut ranks) = (VecDeque::<Visitor>::new(), BTreeMap::new());
        patience.wait(|| {
            let sockets = visitors.iter().map(|visitor| visitor.0.as_fd());
            is_any_ready(&iter::once(self.listener.as_fd()).chain(sockets).collect::<Vec<_>>())?;
            match self.listener.accept() {
                Ok((socket, _)) if socket.set_nonblocking(true).is_ok() => {
                    visitors.push_back(Visitor(socket, Vec::new()));
                }
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    return Err(failed(cause));
                }
                _ => {}
            }
            visitors =
                mem::take(&mut visitors).into_iter().filter_map(|one| self.hear(one, &mut ranks)).collect();
            visitors.drain(..visitors.len().saturating_sub(MOST_VISITORS));
            let missing = self.size as usize - 1 - ranks.len();
            Ok(match (1..self.size).find(|rank| !ranks.contains_key(rank)) {
                None => Ok(()),
                Some(first) if missing == 1 => Err(format!("rank {first}")),
                Some(first) => Err(format!("rank {first} and {} more", missing - 1)),
            })
        })?;
        Ok(ranks.into_values().collect())
    }

    /// Gives the visitor back if it has more to say.
    fn hear(&self, visitor: Visitor, ranks: &mut BTreeMap<u32, UnixStream>) -> Option<Visitor> {
        let (Visitor(mut socket, mut heard), mut bytes) = (visitor, [0; 256]);
        match socket.read(&mut bytes) {
            Ok(len @ 1..) => heard.extend(&bytes[..len]),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Some(Visitor(socket, heard)),
            _ => return None,
        }
        let request = self.store_request.as_deref().unwrap_or_default();
        if heard == request {
            socket.write_all(&store::counted(&self.invitation.to_string())).ok();
        } else if heard.len() < GREETING_LEN || request.starts_with(&heard) {
            return Some(Visitor(socket, heard));
        } else if let Some(rank) =
            self.invitation.rank_in(&heard).filter(|rank| (1..self.size).contains(rank))
        {
            let is_taken = ranks.contains_key(&rank);
            socket.write_all(if is_taken { &TAKEN } else { &WELCOME }).ok()?;
            ranks.entry(rank).or_insert(stream_of(socket).ok()?);
        }
        None
    }
}
