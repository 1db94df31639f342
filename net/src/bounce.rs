//! Transfers, and registered memory of our own for those whose buffers are short or cannot be registered.

use std::ops::Range;
use std::time::{Duration, Instant};

use unisono_core::{Action, ContextRank, Error, ErrorKind, Keys, Purpose, Region, Result, Ticket, Transfer};
use unisono_memory::Extents;

use crate::hub::Hub;
use crate::liveness::Fate;

/// Several frames' worth.
const BYTES: usize = 256 << 10;
/// No two transfers write one cache line.
const GRANULE: usize = 64;
/// Longer than a device takes to give up on a link.
const PATIENCE: Duration = Duration::from_secs(10);

/// It is made on first use.
#[derive(Default)]
pub struct Bounce(Option<(Region, Extents)>);

/// Local memory that a transfer may use.
pub enum Site {
    Bounce { base: *mut u8, keys: Keys, extent: Range<u64> },
    Caller(Region),
}

impl Site {
    pub fn base(&self) -> *mut u8 {
        match self {
            Self::Bounce { base, .. } | Self::Caller(Region { base, .. }) => *base,
        }
    }

    fn local(&self) -> (u64, Keys) {
        let (Self::Bounce { keys, .. } | Self::Caller(Region { local: keys, .. })) = self;
        (self.base().expose_provenance() as u64, *keys)
    }
}

impl Hub {
    /// `None` if there is no room now.
    pub fn borrow_site(&mut self, len: usize) -> Result<Option<Site>> {
        let (region, free) = match &mut self.bounce.0 {
            Some(made) => made,
            None => {
                let region = self.circuits().allocate(BYTES, Purpose::Destination)?;
                self.bounce.0.insert((region, Extents::new(0..BYTES as u64)))
            }
        };
        Ok(free.take(len.next_multiple_of(GRANULE) as u64).map(|extent| Site::Bounce {
            base: region.base.wrapping_add(extent.start as usize),
            keys: region.local,
            extent,
        }))
    }

    pub fn free_site(&mut self, site: Site) {
        if let (Site::Bounce { extent, .. }, Some((_, free))) = (site, &mut self.bounce.0) {
            free.give_back(extent);
        }
    }

    /// # Safety
    /// The site has `len` bytes, and is kept and left alone until the transfer has ended.
    pub unsafe fn transfer(
        &mut self,
        peer: ContextRank,
        action: Action,
        site: &Site,
        remote: (u64, Keys),
        len: usize,
    ) -> Ticket {
        // SAFETY: the caller's promise.
        unsafe { self.circuits().start(peer, Transfer { action, local: site.local(), remote, len }) }
    }

    /// Returns once the device has done with a transfer's memory. That takes no help from the peer's program,
    /// unless the transfer lies behind frames for which a stopped peer has no room.
    pub fn stop_transfer(&mut self, peer: ContextRank, ticket: Ticket) {
        self.circuits().curtail(ticket);
        let start = Instant::now();
        while self.circuits().outcome(ticket).is_none() {
            if start.elapsed() >= PATIENCE {
                let cause = "it took nothing while a call was being aborted";
                self.give_up(peer, Fate::Unreachable(Error::new(ErrorKind::PeerLost, cause)));
            }
            self.with_circuits(|circuits, sorter| circuits.poll(sorter));
            std::thread::yield_now();
        }
    }
}
