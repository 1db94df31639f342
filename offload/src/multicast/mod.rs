//! Reliable multicast: a member sends its message once, and the switch copies it to all the others.
//!
//! Each member that gives has a [stream](crate::stream) to the others, which carries the pieces of all its
//! calls. [`Member`] is that protocol, without I/O. It lives in the rank's [station](crate::station).

mod conduit;
mod groups;
mod inbox;
mod member;
mod opening;

use unisono_core::{Link, Offload, Offloader, Opening, Party, Tender, Traffic};

pub use member::{Charter, Member};

use crate::station::Station;

/// The share of a link that is payload, beside headers, tags and reports, if packets have 1500 bytes.
const EFFICIENCY: f64 = 0.94;
/// To seal or open a short packet.
const SEAL_NS: f64 = 200.0;

/// What multicast can do over that link.
pub fn tender(link: Link) -> Tender {
    Tender {
        latency_ns: link.latency_ns + 2.0 * SEAL_NS,
        overhead_ns: link.overhead_ns + SEAL_NS,
        bytes_per_ns: EFFICIENCY * link.bytes_per_ns,
        ..Tender::over(link)
    }
}

/// The provider of [`Offload::Multicast`].
#[derive(Clone)]
pub struct Multicast {
    station: Station,
    tender: Tender,
    most_groups: usize,
}

impl Multicast {
    /// `link` is that of the station's endpoint, and the same on all ranks.
    pub fn new(station: Station, link: Link, most_groups: u32) -> Self {
        Self { station, tender: tender(link), most_groups: most_groups as usize }
    }
}

impl Offloader for Multicast {
    fn tender(&self) -> Tender {
        self.tender
    }

    fn open(&self, party: Party) -> Opening {
        Box::pin(opening::open(self.clone(), party))
    }

    fn traffic(&self) -> Vec<Traffic> {
        self.station.traffic(Offload::Multicast)
    }
}
