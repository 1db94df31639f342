//! Threads of our own in a program that knows nothing of them.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::{io, mem, ptr, thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use unisono_core::Alarm;

/// Wakes a thread that sleeps on an [`Alarm`].
pub struct Bell(OwnedFd);

impl Bell {
    /// It takes a descriptor.
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Ends the sleep, or else the next one.
    pub fn ring(&self) {
        rustix::io::write(&self.0, &1_u64.to_ne_bytes()).ok();
    }

    /// Sleeps until the bell or the alarm rings. The caller then looks for work, so no ring is lost.
    ///
    /// # Safety
    /// The alarm's descriptors stay open.
    pub unsafe fn sleep(&self, alarm: &Alarm) {
        // SAFETY: the caller's promise.
        let others =
            alarm.descriptors.iter().map(|&descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
        let others = others.map(|other| PollFd::from_borrowed_fd(other, PollFlags::IN));
        let mut all: Vec<_> = others.chain([PollFd::new(&self.0, PollFlags::IN)]).collect();
        let timeout = alarm.timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        rustix::event::poll(&mut all, timeout.as_ref()).ok();
        rustix::io::read(&self.0, &mut [0; 8]).ok();
    }
}

/// Starts a thread on which none of the program's signal handlers will run.
pub fn spawn_quietly(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    stay_loaded();
    // SAFETY: all zeros is a valid signal set, and each pointer is valid or null.
    unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned
    }
}

/// Keeps `dlclose` from unmapping the thread's code. In a program, as opposed to a library, it does nothing.
fn stay_loaded() {
    // SAFETY: `dladdr` fills in the name of a loaded object, and opening that again runs none of its code.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        if libc::dladdr(stay_loaded as *const _, &mut object) != 0 {
            libc::dlopen(object.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}
