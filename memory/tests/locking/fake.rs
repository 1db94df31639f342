//! Registrations that pin nothing, and show which of them exist.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use unisono_core::settings::Caching;
use unisono_core::{Error, Result};
use unisono_memory::{Pinned, Registration, RegistrationCache, Space, page_size};

use crate::scenarios::pages::pages;

pub struct Fake {
    addresses: Arc<Range<u64>>,
    /// Its place among the registrations that were made.
    pub serial: usize,
}

impl Registration for Fake {
    fn address(&self) -> *const u8 {
        self.addresses.start as _
    }
}

/// A context's cache, and what was registered through it. Ranges are in page numbers.
pub struct Context {
    pub cache: Arc<RegistrationCache>,
    made: Mutex<Vec<Weak<Range<u64>>>>,
}

impl Context {
    pub fn new(caching: Caching) -> Self {
        Self { cache: RegistrationCache::of(caching), made: Mutex::default() }
    }

    pub fn pin(&self, numbers: Range<u64>) -> Pinned<Fake> {
        self.pin_if(&Space::locking(0), numbers, |_| true).unwrap()
    }

    pub fn pin_if(
        &self,
        space: &Space,
        numbers: Range<u64>,
        mut accepts: impl FnMut((u64, u64)) -> bool,
    ) -> Result<Pinned<Fake>> {
        self.cache.pin(space, pages(numbers), |range| {
            if !accepts(page_numbers(&range)) {
                return Err(Error::unsupported("refused"));
            }
            let (addresses, mut made) = (Arc::new(range), self.made.lock().unwrap());
            made.push(Arc::downgrade(&addresses));
            Ok(Fake { addresses, serial: made.len() - 1 })
        })
    }

    pub fn made(&self) -> usize {
        self.made.lock().unwrap().len()
    }

    /// The registrations that still exist, oldest first.
    pub fn live(&self) -> Vec<(u64, u64)> {
        self.made.lock().unwrap().iter().filter_map(Weak::upgrade).map(|range| page_numbers(&range)).collect()
    }
}

fn page_numbers(range: &Range<u64>) -> (u64, u64) {
    let number = |address| (address - pages(0..0).start) / page_size() as u64;
    (number(range.start), number(range.end))
}

/// Sets the locked-memory limit that gives caches made from now on a budget of this many pages.
pub fn limit_budget(pages: u64) {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
    let limit = Some(2 * pages * page_size() as u64);
    setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
}
