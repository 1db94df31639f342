//! An allgather over stream sockets that all lead to one thread.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use unisono_core::{Error, ErrorKind, Result, TeamRank};

use crate::patience::{OTHER_RANKS, Patience};
use crate::session::out_of_step;

/// Start-up exchanges addresses, never data.
const MOST_BYTES: u32 = 1 << 16;

/// The first word of a reply. The second is a rank.
const ALL_PRESENT: u32 = 0;
const ENDED: u32 = 1;
const OUT_OF_STEP: u32 = 2;

/// Once connected, one stream socket is like another, so one type serves for both kinds.
pub fn stream_of(socket: TcpStream) -> io::Result<UnixStream> {
    socket.set_nodelay(true)?;
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(None)?;
    Ok(OwnedFd::from(socket).into())
}

/// Starts a thread that answers the allgathers of these ranks.
pub fn start(ranks: Vec<UnixStream>) -> io::Result<()> {
    std::thread::Builder::new().name("unisono-launch".to_owned()).spawn(move || serve(&ranks)).map(drop)
}

/// Answers until a rank hangs up or is out of step, and then tells the others which.
fn serve(ranks: &[UnixStream]) {
    // Rank 0 hears last, because this thread may be in its process, which may then exit.
    let tell = |bytes: &[u8]| ranks.iter().rev().for_each(|mut stream| _ = stream.write_all(bytes));
    loop {
        match collect(ranks) {
            Ok(reply) => tell(&reply),
            Err(failure) => return tell(failure.map(u32::to_le_bytes).as_flattened()),
        }
    }
}

fn collect(ranks: &[UnixStream]) -> Result<Vec<u8>, [u32; 2]> {
    let (mut reply, mut first_len) = ([ALL_PRESENT, 0].map(u32::to_le_bytes).concat(), None);
    for (rank, stream) in (0..).zip(ranks) {
        let len = read_number(stream).map_err(|_| [ENDED, rank])?;
        if len > MOST_BYTES || len != *first_len.get_or_insert(len) {
            return Err([OUT_OF_STEP, rank]);
        }
        if stream.take(len.into()).read_to_end(&mut reply).ok() != Some(len as usize) {
            return Err([ENDED, rank]);
        }
    }
    Ok(reply)
}

fn read_number(mut stream: &UnixStream) -> io::Result<u32> {
    let mut bytes = [0; 4];
    stream.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}

/// A rank's end of its socket.
#[derive(Debug)]
pub struct Spoke {
    pub stream: UnixStream,
    pub size: u32,
    /// Who runs the hub, for messages.
    pub host: &'static str,
    pub patience: Patience,
}

impl Spoke {
    pub fn exchange(&self, mine: &[u8]) -> Result<Vec<u8>> {
        if mine.len() > MOST_BYTES as usize {
            return Err(Error::invalid(format_args!("start-up exchanges at most {MOST_BYTES} bytes a rank")));
        }
        let mut stream = &self.stream;
        let lost = |cause: io::Error| match cause.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Error::new(
                ErrorKind::PeerLost,
                format_args!("{} ended or gave up during start-up", self.host),
            ),
            _ => Error::system(format_args!("reach {}", self.host), cause),
        };
        // If the hub has hung up, its last words still say why.
        stream.write_all(&[&(mine.len() as u32).to_le_bytes(), mine].concat()).ok();
        self.patience.wait_for_answer(stream, OTHER_RANKS)?;
        match (read_number(stream).map_err(lost)?, read_number(stream).map_err(lost)?) {
            (ALL_PRESENT, _) => {
                let mut all = vec![0; mine.len() * self.size as usize];
                stream.read_exact(&mut all).map(|()| all).map_err(lost)
            }
            (OUT_OF_STEP, rank) => Err(out_of_step(rank)),
            (_, rank) => {
                let message = format!("rank {rank} ended before it had joined the job");
                Err(Error::new(ErrorKind::PeerLost, message).blaming(TeamRank(rank)))
            }
        }
    }
}
