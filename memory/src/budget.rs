//! How much memory registrations may lock, and how much they do.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// What a cache has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheStats {
    /// Pins that needed no new registration.
    pub hits: u64,
    /// Registrations made, whether kept or not.
    pub registrations: u64,
    /// Idle entries given up to make room.
    pub evictions: u64,
    /// Entries given up because their pages may have gone.
    pub invalidations: u64,
    /// What its registrations lock now, in use or idle.
    pub locked_bytes: u64,
}

/// The live form of one cache's [`CacheStats`].
#[derive(Default)]
pub struct Account {
    pub hits: AtomicU64,
    pub registrations: AtomicU64,
    pub evictions: AtomicU64,
    pub invalidations: AtomicU64,
    locked_bytes: AtomicU64,
}

impl Account {
    pub fn stats(&self) -> CacheStats {
        CacheStats {
            hits: self.hits.load(Relaxed),
            registrations: self.registrations.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
            invalidations: self.invalidations.load(Relaxed),
            locked_bytes: self.locked_bytes.load(Relaxed),
        }
    }
}

/// The sum over all caches, because the kernel's limit is the process's.
static LOCKED_BYTES: AtomicU64 = AtomicU64::new(0);

pub fn locked_bytes() -> u64 {
    LOCKED_BYTES.load(Relaxed)
}

/// The bytes that this process may lock, if there is a limit.
pub fn locked_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt())
}

fn is_exempt() -> bool {
    // The kernel honours the capability only in the first user namespace, which maps every id.
    let in_first_namespace =
        || fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains(&u32::MAX.to_string()));
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && in_first_namespace()
}

/// Half of the locked-memory limit, which leaves the rest to the transports' pools, and at most a quarter
/// of the machine's memory.
pub fn lockable_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    (locked_limit().unwrap_or(u64::MAX) / 2).min(machine.totalram * u64::from(machine.mem_unit) / 4)
}

/// Counts bytes as locked while it lives.
pub struct Charge {
    account: Arc<Account>,
    bytes: u64,
}

impl Charge {
    pub fn new(account: &Arc<Account>, bytes: u64) -> Self {
        account.locked_bytes.fetch_add(bytes, Relaxed);
        LOCKED_BYTES.fetch_add(bytes, Relaxed);
        Self { account: account.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.locked_bytes.fetch_sub(self.bytes, Relaxed);
        LOCKED_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}
