//! Survives reading XPMEM pages whose owner has died or unmapped them, which raises SIGBUS.
//!
//! While any range is watched, a handler puts zeros in place of such a range and notes it, so that the
//! reader finishes and then reports an error. Every other SIGBUS goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use unisono_core::{Error, Result};

struct Watched {
    start: AtomicUsize,
    /// Zero in a free row.
    len: AtomicUsize,
    faulted: AtomicBool,
}

static WATCHED: [Watched; 4096] = [const {
    Watched { start: AtomicUsize::new(0), len: AtomicUsize::new(0), faulted: AtomicBool::new(false) }
}; 4096];
/// Guards changes to the table and to the handler. It holds the action that ours replaced.
static REPLACED: Mutex<Option<libc::sigaction>> = Mutex::new(None);
/// The same action, in a form that a signal handler may read.
static NEXT_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static NEXT_FLAGS: AtomicI32 = AtomicI32::new(0);

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A range of this process's addresses in which SIGBUS is not fatal.
pub struct Watch(&'static Watched);

impl Watch {
    pub fn new(range: Range<usize>) -> Result<Self> {
        let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);
        let row = WATCHED.iter().find(|row| row.len.load(SeqCst) == 0);
        let row =
            row.ok_or_else(|| Error::system("attach a peer's memory", "too many ranges are attached"))?;
        if replaced.is_none() {
            let previous = set_action(None);
            NEXT_HANDLER.store(previous.sa_sigaction, SeqCst);
            NEXT_FLAGS.store(previous.sa_flags, SeqCst);
            let (sa_sigaction, sa_flags) =
                (on_bus_error as Handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
            *replaced = Some(set_action(Some(&libc::sigaction { sa_sigaction, sa_flags, ..previous })));
        }
        row.faulted.store(false, SeqCst);
        row.start.store(range.start, SeqCst);
        row.len.store(range.len(), SeqCst);
        Ok(Self(row))
    }

    pub fn has_faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);
        let len = self.0.len.swap(0, SeqCst);
        if self.has_faulted() {
            // SAFETY: the handler mapped these zeros, and nothing reads them any more.
            unsafe { libc::munmap(self.0.start.load(SeqCst) as _, len) };
        }
        // A handler that was installed after ours may pass signals on to it, so both then stay.
        if WATCHED.iter().all(|row| row.len.load(SeqCst) == 0)
            && set_action(None).sa_sigaction == on_bus_error as Handler as usize
        {
            set_action(replaced.take().as_ref());
        }
    }
}

/// Sets the action for SIGBUS, if one is given, and returns the one before.
fn set_action(action: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and both pointers are valid or null.
    unsafe {
        let mut previous = mem::zeroed();
        libc::sigaction(libc::SIGBUS, action.map_or(ptr::null(), ptr::from_ref), &mut previous);
        previous
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `siginfo_t`.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr().addr()) };
    let watched =
        WATCHED.iter().find(|row| address.wrapping_sub(row.start.load(SeqCst)) < row.len.load(SeqCst));
    if let Some(row) = watched.filter(|_| is_fault) {
        row.faulted.store(true, SeqCst);
        let (start, len) = (row.start.load(SeqCst), row.len.load(SeqCst));
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the range is an attachment of ours, whose reader will discard what it reads.
        if unsafe { libc::mmap(start as _, len, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            return;
        }
    }
    // SAFETY: the earlier handler is called with the signature that its flags declare.
    unsafe {
        match NEXT_HANDLER.load(SeqCst) {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            next if NEXT_FLAGS.load(SeqCst) & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(next)(signal, info, context);
            }
            next => mem::transmute::<usize, extern "C" fn(c_int)>(next)(signal),
        }
    }
}
