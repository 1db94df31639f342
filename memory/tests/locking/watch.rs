//! How the cache learns of unmapping, and what it does where it cannot.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use linux_raw_sys::{general as linux, ioctl};
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use unisono_core::settings::Caching::Shared;
use unisono_memory::{Registration, Space, probe, vouch};

use crate::fake::Context;
use crate::scenarios::pages::{advise, len, map, pages, unmap};

crate::tests! {
    freed_memory_is_deregistered_without_another_call
    a_merge_whose_neighbour_goes_meanwhile_is_not_kept
    an_event_lost_in_a_flood_still_invalidates
    without_userfaultfd_only_vouched_ranges_are_kept
    memory_that_another_library_watches_is_registered_for_each_call
    the_threads_take_no_signals
}

fn freed_memory_is_deregistered_without_another_call() {
    map(pages(0..4));
    let context = Context::new(Shared);
    drop([0..2, 2..4].map(|numbers| context.pin(numbers)));
    unmap(&pages(1..2));
    let start = Instant::now();
    while context.live() != [(2, 4)] {
        assert!(start.elapsed() < Duration::from_secs(10), "{:?}", context.live());
        thread::sleep(Duration::from_millis(1));
    }
}

fn a_merge_whose_neighbour_goes_meanwhile_is_not_kept() {
    map(pages(0..8));
    let context = Context::new(Shared);
    context.pin(0..2);
    let discard_the_neighbour = |_| {
        advise(&pages(0..1), libc::MADV_DONTNEED);
        // This applies the event, before the merged entry is there to be spoilt.
        context.pin(7..8);
        true
    };
    let merged = context.pin_if(&Space::locking(0), 1..3, discard_the_neighbour).unwrap();
    assert_eq!(merged.range(), pages(0..3));
    assert_ne!(context.pin(0..1).serial, merged.serial);
}

/// Holds up the thread that deregisters it, between two meetings.
struct Obstacle(Arc<Barrier>);

impl Registration for Obstacle {
    fn address(&self) -> *const u8 {
        pages(0..1).start as _
    }
}

impl Drop for Obstacle {
    fn drop(&mut self) {
        self.0.wait();
        self.0.wait();
    }
}

fn an_event_lost_in_a_flood_still_invalidates() {
    map(pages(0..4));
    let (context, meeting) = (Context::new(Shared), Arc::new(Barrier::new(2)));
    let old = context.pin(1..2);
    context.cache.pin(&Space::locking(1), pages(0..1), |_| Ok(Obstacle(meeting.clone()))).unwrap();
    advise(&pages(0..1), libc::MADV_DONTNEED);
    meeting.wait();
    advise(&pages(1..2), libc::MADV_DONTNEED);
    (0..2000).for_each(|_| advise(&pages(3..4), libc::MADV_DONTNEED));
    let new = context.pin(1..2);
    meeting.wait();
    assert_ne!(new.serial, old.serial);
}

/// Does to this thread what a container's seccomp profile does.
fn refuse_userfaultfd() {
    use libc::*;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_userfaultfd as u32),
        step(BPF_RET, 0, SECCOMP_RET_ERRNO | EPERM as u32),
        step(BPF_RET, 0, SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program.
    assert_eq!(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as c_ulong, &program) }, 0);
}

fn without_userfaultfd_only_vouched_ranges_are_kept() {
    refuse_userfaultfd();
    assert!(probe().unwrap_err().to_string().contains("seccomp"));
    let (context, buffer) = (Context::new(Shared), map(pages(0..1)));
    let pin_twice = || [0..1, 0..1].map(|numbers| context.pin(numbers).serial);
    assert_eq!((context.cache.keeps(buffer.clone()), pin_twice()), (false, [0, 1]));
    // SAFETY: nothing unmaps the page.
    let _promise = unsafe { vouch(buffer.clone()) };
    assert_eq!((context.cache.keeps(buffer), pin_twice()), (true, [2, 2]));
}

fn memory_that_another_library_watches_is_registered_for_each_call() {
    let buffer = map(pages(0..1));
    let range = linux::uffdio_range { start: buffer.start, len: len(&buffer) as u64 };
    let mut api = linux::uffdio_api { api: linux::UFFD_API.into(), features: 0, ioctls: 0 };
    let mut watch = linux::uffdio_register { range, mode: linux::UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
    // SAFETY: each request gets its structure, and no page is protected.
    let _other = unsafe {
        let other = userfaultfd(UserfaultfdFlags::from_bits_retain(linux::UFFD_USER_MODE_ONLY)).unwrap();
        assert_eq!(libc::ioctl(other.as_raw_fd(), ioctl::UFFDIO_API as _, &mut api), 0);
        assert_eq!(libc::ioctl(other.as_raw_fd(), ioctl::UFFDIO_REGISTER as _, &mut watch), 0);
        other
    };
    let context = Context::new(Shared);
    assert_eq!([0..1, 0..1].map(|numbers| context.pin(numbers).serial), [0, 1]);
}

fn the_threads_take_no_signals() {
    probe().unwrap();
    let blocked = |task: io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        u64::from_str_radix(mask, 16).unwrap()
    };
    // The first is the main thread, which blocks everything while it starts this one.
    let masks = fs::read_dir("/proc/self/task").unwrap().skip(1).map(blocked);
    let wanted: u64 =
        [libc::SIGINT, libc::SIGALRM, libc::SIGPROF].map(|signal| 1 << (signal - 1)).iter().sum();
    assert_eq!(masks.filter(|mask| mask & wanted == wanted).count(), 2);
}
