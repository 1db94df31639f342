//! The locked-memory limit, which registered memory and a device's queues count against.

use std::{fmt, fs, io};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use unisono_core::Error;
use unisono_core::text::show_bytes;

/// The bytes that this process may lock, if there is a limit.
pub fn limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt())
}

/// The bytes that one wire may lock for its own buffers on one port, of those that it would like.
pub fn budget(wanted: usize) -> usize {
    // That is 1.5 MiB of the usual 8 MiB. The rest is for other wires, other rails and the user's buffers.
    limit().map_or(wanted, |limit| wanted.min((limit / 16 * 3) as usize))
}

fn is_exempt() -> bool {
    // The kernel honours the capability only in the first user namespace, which maps every id.
    let in_first_namespace =
        || fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains(&u32::MAX.to_string()));
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && in_first_namespace()
}

/// The error of a call that locks memory.
pub(crate) fn refusal(action: impl fmt::Display, cause: io::Error) -> Error {
    match limit().filter(|_| matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))) {
        Some(limit) => Error::system(action, remedy(limit)),
        None => Error::system(action, cause),
    }
}

pub(crate) fn remedy(limit: u64) -> String {
    format!("the locked-memory limit is {}; raise it with `ulimit -l unlimited`", show_bytes(limit))
}
