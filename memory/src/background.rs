//! Threads of our own in a program that knows nothing of them.

use std::{io, mem, ptr, thread};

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
