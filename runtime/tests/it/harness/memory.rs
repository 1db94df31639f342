//! The settings and the memory that bring each mechanism about.

use unisono::Context;

use super::{Job, Suite, lack_of, skip, xpmem};
use crate::model::Memory;

/// How blocks that are longer than a slot travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Ring,
    Cma,
    Mapped,
    Xpmem,
    /// On loopback, with each rank taken for a node.
    Tcp,
}

impl Mechanism {
    pub const OF_ONE_NODE: [Self; 4] = [Self::Ring, Self::Cma, Self::Mapped, Self::Xpmem];

    /// Those that this machine has.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::OF_ONE_NODE.into_iter().chain([Self::Tcp]).filter(|mechanism| mechanism.is_available())
    }

    /// Those of them by which a receiver reads the sender's own buffer.
    pub fn lending() -> impl Iterator<Item = Self> {
        Self::available().filter(|mechanism| !matches!(mechanism, Self::Ring | Self::Tcp))
    }

    /// If it is not, this says that it is skipped.
    pub fn is_available(self) -> bool {
        let lack = match self {
            Self::Xpmem => xpmem::directory().err(),
            Self::Ring | Self::Mapped | Self::Tcp => None,
            Self::Cma => lack_of(self.name()).map(|error| error.to_string()),
        };
        lack.map(|reason| skip(format_args!("on {}: {reason}", self.name()))).is_none()
    }

    /// Its name in the statistics.
    pub fn name(self) -> &'static str {
        ["ring", "cma", "mapped", "xpmem", "stream"][self as usize]
    }

    /// A job that lends all that it can by this mechanism, and by no other.
    pub fn job(self, ranks: u32) -> Job {
        let job = Job::new(ranks).env("UNISONO_SINGLE_COPY_MIN", "32");
        match self {
            Self::Ring | Self::Mapped => job.env("UNISONO_SINGLE_COPY", "off"),
            Self::Tcp => job.env("UNISONO_TRANSPORTS", "tcp"),
            Self::Cma => job.env("UNISONO_SINGLE_COPY", "cma"),
            Self::Xpmem => {
                job.env("UNISONO_SINGLE_COPY", "xpmem").env("LD_LIBRARY_PATH", &xpmem::directory().unwrap())
            }
        }
    }

    pub fn suite(self, context: &Context) -> Suite<'_> {
        Suite::new(context).allocating(move |len| self.allocate(context, len))
    }

    /// Memory that this mechanism can lend, with any contents.
    pub fn allocate(self, context: &Context, len: usize) -> Memory {
        match self {
            Self::Ring | Self::Cma | Self::Tcp => Box::new(vec![0; len]),
            Self::Mapped => Box::new(context.allocate::<u8>(len).unwrap()),
            Self::Xpmem => Box::new(xpmem::Buffer::new(len)),
        }
    }
}
