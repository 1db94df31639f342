//! A reliable stream of packets from one sender to any number of receivers. It is given packets and the
//! time, and never waits.
//!
//! The sender numbers its packets and keeps each until all receivers have it. It says in some of them that it
//! wants a report, so receivers are mostly silent. A report has a bitmap of what has come, and credit. A
//! packet is sent again only when a report shows that something later has overtaken it. After silence the
//! sender sends a probe, which has no body: a receiver that is slow, or behind a long queue, costs no data.

mod pace;
mod peer;
mod receiver;
mod report;
mod sender;

use std::time::{Duration, Instant};

pub use receiver::Receiver;
pub use sender::Sender;

use crate::seal::{Header, OVERHEAD};

/// Kinds of packet from this one on are for the protocols above streams.
pub const FIRST_FREE_KIND: u8 = 16;
/// The least that [`Terms::longest`] may be.
pub const SHORTEST_PACKET: usize = 96;
/// How soon to try again when the endpoint has no room.
const RETRY: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(u8)]
enum Kind {
    /// Data, with more to come.
    Data,
    /// Data that is the last for now, and so wants a report after a while.
    Last,
    /// Data that wants a report at once.
    Urgent,
    /// Asks for a report. Its number is the count of probes, and its body that of data packets.
    Probe,
    /// A receiver's state.
    Report,
}

/// Which end of a stream a packet is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// [`Sender::accept`].
    Sender,
    /// [`Receiver::accept`].
    Receiver,
}

impl End {
    /// Absent if the packet is not a stream's.
    pub fn of(header: &Header) -> Option<Self> {
        Kind::from_repr(header.kind)
            .map(|kind| if kind == Kind::Report { Self::Sender } else { Self::Receiver })
    }
}

/// What both ends of a stream have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The longest packet, at least [`SHORTEST_PACKET`].
    pub longest: usize,
    /// The most packets on their way to a receiver: what its endpoint can hold. At least 1.
    pub depth: usize,
    /// How many packets may be sent before any [grant](Receiver::grant). `u64::MAX` needs none.
    pub credit: u64,
    /// How many receivers there are. The more, the seldomer each reports.
    pub receivers: usize,
}

impl Terms {
    /// The longest body.
    pub const fn body(&self) -> usize {
        self.longest - OVERHEAD
    }

    /// How far the sender may be ahead of a receiver's first missing packet: what a bitmap covers.
    fn span(&self) -> u64 {
        8 * (self.body() - report::FIXED_BYTES).min(report::BITMAP_BYTES) as u64
    }

    /// How long a report that is not urgent waits for more to tell.
    fn report_delay(&self) -> Duration {
        Duration::from_micros(500 + 4 * self.receivers as u64)
    }
}

/// Packets, and their bodies' bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How many.
    pub packets: u64,
    /// Without headers and tags.
    pub bytes: u64,
}

impl Count {
    /// Counts one more, of that whole length.
    pub fn add(&mut self, packet_len: usize) {
        self.packets += 1;
        self.bytes += packet_len.saturating_sub(OVERHEAD) as u64;
    }
}

/// What streams have put on the wire. A packet to a group counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Data, for the first time.
    pub sent: Count,
    /// Data, again.
    pub repairs: Count,
    /// Requests for a report.
    pub probes: Count,
    /// Reports.
    pub acknowledgements: Count,
    /// What came and was of no use. It is for the layer above to count.
    pub ignored: Count,
}

/// The sooner of two deadlines.
pub fn sooner(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
