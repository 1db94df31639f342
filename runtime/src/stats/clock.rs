//! One clock for the whole job: rank 0's, from the moment at which the context was made.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use unisono_core::Result;

use crate::{Collective, Context, Team, Threading};

/// The first rounds make connections, and any may be held up, so the tightest of several is used. Many more
/// would earn a peer an RC connection that the program might not have.
const ROUNDS_BETWEEN_NODES: usize = 6;

/// The clock that all processes of a node share.
pub fn monotonic() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The least and the most nanoseconds that take a reading of [`monotonic`] to the job's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct JobClock {
    least: i64,
    most: i64,
}

impl JobClock {
    /// Rank 0 reads its clock after every rank has entered a round, and before any leaves it. So each knows
    /// two readings of its own that lie round that one, whatever the network does.
    pub fn align<M: Threading>(context: &Context<M>, team: &Team<M>) -> Result<Self> {
        let read = || monotonic().as_nanos() as i64;
        let (origin, mut own) = (read(), Self { least: i64::MIN, most: i64::MAX });
        for _ in 0..if team.shared().spans_nodes { ROUNDS_BETWEEN_NODES } else { 1 } {
            let before = read();
            team.run(Collective::fanin(0).on_any_route())?;
            let mut time = [read() - origin];
            team.run(Collective::broadcast(&mut time, 0).on_any_route())?;
            own = own.narrowed(Self { least: time[0] - read(), most: time[0] - before });
        }
        if team.rank() == 0 {
            own = Self { least: -origin, most: -origin };
        }
        let nodes = context.nodes();
        let cards = team.gather_cards(own)?.into_iter().zip(&nodes);
        let neighbours = cards.filter(|(_, node)| **node == nodes[team.rank() as usize]);
        Ok(neighbours.fold(own, |clock, (theirs, _)| clock.narrowed(theirs)))
    }

    /// Bounds that exclude each other are those of another clock, such as a container's, and are ignored.
    fn narrowed(self, other: Self) -> Self {
        let both = Self { least: self.least.max(other.least), most: self.most.min(other.most) };
        if both.least <= both.most { both } else { self }
    }

    /// A reading of [`monotonic`], in nanoseconds of the job.
    #[inline]
    pub fn at(self, reading: Duration) -> u64 {
        (reading.as_nanos() as i64 + self.least.midpoint(self.most)).max(0) as u64
    }

    /// By how many nanoseconds it could differ from rank 0's when it was set.
    pub fn error(self) -> u64 {
        self.most.abs_diff(self.least).div_ceil(2)
    }
}
