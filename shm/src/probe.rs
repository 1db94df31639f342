//! Tries each mechanism, for `unisono probe`.

use std::process::{Command, Stdio};

use unisono_core::text::show_bytes;
use unisono_core::{Error, Finding, Result, Settings};

use crate::layout::{INLINE_BYTES, Layout};
use crate::lender::Mechanism;
use crate::node::{self, Node};
use crate::{cma, xpmem};

/// Tries each mechanism, and says at which sizes these settings would use it.
pub fn probe(settings: &Settings) -> Vec<Finding> {
    let layout = Layout::new(1);
    let shared = node::create_file(&layout).and_then(|file| Node::join(file, layout, 0)).map(drop);
    let sizes = |mechanism: Mechanism, what: &str| match mechanism.threshold(settings) {
        Some(bytes) => format!("{what} of {} or more", show_bytes(bytes as u64)),
        None if mechanism.is_allowed(settings) => "unused: the ring is faster on this processor".to_owned(),
        None => "unused: UNISONO_SINGLE_COPY leaves it out".to_owned(),
    };
    let xpmem = xpmem::Segment::export().and_then(|segment| xpmem::Permit::get(segment.id()).map(drop));
    [
        ("slots", shared.clone(), format!("blocks of up to {INLINE_BYTES} B, in one cache line")),
        ("ring", shared.clone(), "longer blocks, pipelined through shared memory".to_owned()),
        (Mechanism::Mapped.name(), shared, sizes(Mechanism::Mapped, "blocks from the shared allocator")),
        (Mechanism::Xpmem.name(), xpmem, sizes(Mechanism::Xpmem, "blocks")),
        (Mechanism::Cma.name(), try_cma(), sizes(Mechanism::Cma, "blocks")),
    ]
    .map(|(mechanism, works, purpose)| Finding { mechanism, outcome: works.map(|()| purpose) })
    .into()
}

/// A child reads this process: like a sibling rank, it is no ancestor of what it reads.
fn try_cma() -> Result<()> {
    use std::os::unix::process::CommandExt;
    static WORD: u64 = 1;
    let (parent, address) = (std::process::id() as i32, (&raw const WORD).expose_provenance() as u64);
    let mut child = Command::new("/proc/self/exe");
    // SAFETY: the hook makes only system calls. It ends the child, or fails, before anything is executed.
    unsafe { child.pre_exec(move || cma::read_word(parent, address).map(|_| libc::_exit(0))) };
    let remedy = "Yama, seccomp or a container refuses it, so the ring is used";
    match child.stdin(Stdio::null()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::system("read another process", format_args!("{status}; {remedy}"))),
        Err(cause) => Err(Error::system("read another process", format_args!("{cause}; {remedy}"))),
    }
}
