//! Gives a program the disposition of SIGPIPE with which this process began.
//!
//! Rust ignores the signal before `main`, and sets it to the default before an exec, whatever it was.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static INHERITED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// The loader calls this before Rust's own start-up.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: it installs no handler.
    INHERITED.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
}

pub fn pass_on(command: &mut Command) {
    // SAFETY: the hook makes one system call, which restores what the process had.
    unsafe {
        command.pre_exec(|| match libc::signal(libc::SIGPIPE, INHERITED.load(Relaxed)) {
            libc::SIG_ERR => Err(io::Error::last_os_error()),
            _ => Ok(()),
        })
    };
}
