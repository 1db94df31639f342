//! PMI-1, with no library: the mpiexec of MPICH and Intel MPI, and `srun --mpi=pmi2`.

mod text;
mod wire;

use std::net::TcpStream;

use unisono_core::{Error, Result};

use crate::environment::{inherited_socket, place, required, variable};
use crate::hub::stream_of;
use crate::patience::Patience;
use crate::session::{Connection, Joined, out_of_step};
use wire::{Store, Wire};

/// The most values that a rank gets between two barriers.
const FAN_IN: u64 = 16;

struct Client {
    store: Store,
    rank: u64,
    size: u64,
}

pub fn connect(patience: Patience) -> Result<Joined> {
    // Slurm never sets a port, so with both the descriptor belongs to a step around mpiexec.
    let (wire, (rank, size)) = match variable("PMI_PORT") {
        Some(address) => call(&address, patience)?,
        None => (inherit(patience)?, place("PMI_RANK", "PMI_SIZE")?),
    };
    let client = Client { store: Store::open(wire)?, rank: rank.into(), size: size.into() };
    Ok(Joined { rank, size, connection: Box::new(client) })
}

fn inherit(patience: Patience) -> Result<Wire> {
    let descriptor = required("PMI_FD")?;
    let stream =
        inherited_socket(descriptor, None).map_err(|cause| Error::system("reach the launcher", cause))?;
    stream.map(|stream| Wire::new(stream, patience)).ok_or_else(|| {
        Error::invalid(format_args!(
            "PMI_FD={descriptor} does not lead to a launcher; whatever starts this program must leave that \
             descriptor open, or unset the PMI_* variables"
        ))
    })
}

fn call(address: &str, patience: Patience) -> Result<(Wire, (u32, u32))> {
    let stream = TcpStream::connect(address).and_then(stream_of);
    let stream = stream.map_err(|cause| Error::system(format_args!("reach PMI_PORT={address}"), cause))?;
    let mut wire = Wire::new(stream, patience);
    wire.ask(&format!("initack pmiid={}", required::<u32>("PMI_ID")?), "initack")?;
    let (size, rank) = (wire.read("set")?.field("size")?, wire.read("set")?.field("rank")?);
    // The level of debugging.
    wire.read("set")?;
    Ok((wire, (rank, size)))
}

impl Connection for Client {
    /// Each get is a round trip to a server that the node's ranks share. So records are merged up a tree, and
    /// only its top level is read by all.
    fn allgather(&mut self, round: u64, mine: &[u8]) -> Result<Vec<u8>> {
        // A rank whose number is a multiple of `span` holds the records of that many.
        let (mut records, mut span) = (mine.to_vec(), 1);
        loop {
            let key = |first| format!("unisono.{round}.{span}.{first}");
            if self.rank.is_multiple_of(span) {
                self.store.put(&key(self.rank), &text::encode(&records, mine.len()))?;
            }
            self.store.barrier()?;
            let group = span * FAN_IN;
            let (leader, is_top) = (self.rank / group * group, group >= self.size);
            if is_top || self.rank == leader {
                records.clear();
                for first in (leader..self.size.min(leader + group)).step_by(span as usize) {
                    let len = span.min(self.size - first) as usize * mine.len();
                    let theirs = text::decode(&self.store.get(&key(first))?, mine.len(), len);
                    records.extend(theirs.ok_or_else(|| out_of_step(first as u32))?);
                }
            }
            if is_top {
                return Ok(records);
            }
            span = group;
        }
    }

    fn finalize(&mut self) {
        self.store.finalize();
    }
}
