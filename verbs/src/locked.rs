//! The locked-memory limit, which registered memory and a device's queues count against.

use std::{fmt, io};

use unisono_core::Error;
use unisono_core::text::show_bytes;
pub use unisono_memory::locked_limit as limit;

/// The bytes that one wire may lock for its own buffers on one port, of those that it would like.
pub fn budget(wanted: usize) -> usize {
    // That is 1.5 MiB of the usual 8 MiB. The rest is for other wires, other rails and the user's buffers.
    limit().map_or(wanted, |limit| wanted.min((limit / 16 * 3) as usize))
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
