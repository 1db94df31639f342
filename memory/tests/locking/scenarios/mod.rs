//! What must hold on any device that pins pages. The tests of `unisono-verbs` run this file on a real one.

pub mod pages;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{env, thread};

use pages::{PRIVATE, advise, len, map, pages, try_map, unmap, write};
use unisono_core::Result;
use unisono_core::settings::Caching;
use unisono_memory::{Pinned, Registration, RegistrationCache, Space, vouch};

/// Something that keeps reading the pages that a range had when it was registered.
pub trait Nic: Sync {
    type Region: Registration + 'static;

    fn open() -> Self;
    fn register(&self, range: Range<u64>) -> Result<Self::Region>;
    /// The word at this address, as the device sees it.
    fn fetch(&self, region: &Self::Region, address: u64) -> u64;
}

/// Declares a test that runs in a process of its own.
macro_rules! isolate {
    (#[$attribute:meta] $name:ident, $body:expr) => {
        rusty_fork::rusty_fork_test! {
            #![rusty_fork(timeout_ms = 600_000)]
            #[test]
            #[$attribute]
            fn $name() { $body }
        }
    };
}
pub(crate) use isolate;

/// Declares every scenario as a test with this attribute.
macro_rules! run_on {
    ($nic:ty, $attribute:meta) => {
        $crate::scenarios::run_on!($nic, $attribute,
            a_reused_buffer_registers_once
            the_device_shows_old_pages_if_a_promise_is_broken
            two_threads_that_remap_one_address_see_no_stale_data
            replaced_pages_are_not_stale
            moved_pages_are_not_stale
            reallocated_buffers_are_not_stale
            a_heap_that_shrinks_and_grows_is_not_stale
            a_truncated_file_is_not_stale
            a_fork_leaves_parent_and_child_their_own_pages
        );
    };
    ($nic:ty, $attribute:meta, $($name:ident)*) => {
        $($crate::scenarios::isolate!(#[$attribute] $name, $crate::scenarios::Rig::<$nic>::new().$name());)*
    };
}
pub(crate) use run_on;

pub struct Rig<N> {
    cache: Arc<RegistrationCache>,
    nic: N,
    stamps: AtomicU64,
}

impl<N: Nic> Rig<N> {
    pub fn new() -> Self {
        unisono_memory::probe().unwrap();
        Self { cache: RegistrationCache::of(Caching::Shared), nic: N::open(), stamps: AtomicU64::new(1) }
    }

    fn pin(&self, range: &Range<u64>) -> Pinned<N::Region> {
        self.cache.pin(&Space::locking(0), range.clone(), |range| self.nic.register(range)).unwrap()
    }

    /// Whether the device sees new words that are written at both ends of the range.
    fn is_fresh(&self, range: &Range<u64>) -> bool {
        let (stamp, ends) = (self.stamps.fetch_add(1, Relaxed), [range.start, range.end - 8]);
        ends.iter().for_each(|&address| write(address, stamp));
        let region = self.pin(range);
        ends.iter().all(|&address| self.nic.fetch(&region, address) == stamp)
    }

    fn registrations(&self) -> u64 {
        self.cache.stats().registrations
    }

    /// The range is fresh, and was kept, so that the next change has an entry to spoil.
    #[track_caller]
    fn assert_fresh_and_kept(&self, range: &Range<u64>) {
        assert!(self.is_fresh(range));
        let before = self.registrations();
        assert!(self.is_fresh(range));
        assert_eq!(self.registrations(), before);
    }

    pub fn a_reused_buffer_registers_once(self) {
        let buffer = map(pages(0..16));
        assert!((0..100).all(|_| self.is_fresh(&buffer) && self.is_fresh(&pages(3..5))));
        assert_eq!((self.registrations(), self.cache.stats().hits), (1, 199));
    }

    /// If it did not, the other scenarios would prove nothing.
    pub fn the_device_shows_old_pages_if_a_promise_is_broken(self) {
        let buffer = map(pages(0..1));
        // SAFETY: the promise is broken, but the device only reads, and only pages that it has pinned.
        let _promise = unsafe { vouch(buffer.clone()) };
        assert!(self.is_fresh(&buffer));
        assert!(!self.is_fresh(&map(buffer)));
    }

    /// Each thread takes the address the moment it is free, while the other is still inside `munmap`.
    /// `STALE_PAGES_ROUNDS` lowers the count for an emulated machine, where a round takes milliseconds.
    pub fn two_threads_that_remap_one_address_see_no_stale_data(self) {
        let rounds = env::var("STALE_PAGES_ROUNDS").map_or(100_000, |rounds| rounds.parse().unwrap());
        let (buffer, stale) = (pages(0..1), AtomicU64::new(0));
        let take_turns = |(own_turn, next_turn): (Receiver<()>, Sender<()>)| {
            for () in own_turn.iter().take(rounds as usize / 2) {
                while !try_map(&buffer, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1) {
                    thread::yield_now();
                }
                stale.fetch_add((!self.is_fresh(&buffer)).into(), Relaxed);
                next_turn.send(()).ok();
                unmap(&buffer);
            }
        };
        let [(to_first, first), (to_second, second)] = [channel(), channel()];
        to_first.send(()).unwrap();
        let players = [(first, to_second), (second, to_first)];
        thread::scope(|scope| players.map(|turns| drop(scope.spawn(move || take_turns(turns)))));
        assert_eq!(stale.into_inner(), 0);
        assert!(self.cache.stats().invalidations > rounds / 2, "little was kept: {:?}", self.cache.stats());
    }

    pub fn replaced_pages_are_not_stale(self) {
        let changes: [fn(Range<u64>); 5] = [
            |part| _ = map(part),
            |part| {
                unmap(&part);
                map(part);
            },
            |part| advise(&part, libc::MADV_DONTNEED),
            |part| [libc::MADV_FREE, libc::MADV_PAGEOUT].into_iter().for_each(|advice| advise(&part, advice)),
            // SAFETY: the area is the tests' own. The kernel sends no event for this replacement.
            |part| unsafe {
                let segment = libc::shmget(libc::IPC_PRIVATE, len(&part), 0o600);
                let at = libc::shmat(segment, part.start as _, libc::SHM_REMAP);
                libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
                assert_eq!((at as u64, libc::shmdt(at)), (part.start, 0));
                map(part);
            },
        ];
        let buffer = map(pages(0..4));
        self.assert_fresh_and_kept(&buffer);
        for change in changes {
            for part in [0..4, 0..1, 3..4].map(pages) {
                change(part);
                self.assert_fresh_and_kept(&buffer);
            }
        }
    }

    pub fn moved_pages_are_not_stale(self) {
        for keep_source in [0, libc::MREMAP_DONTUNMAP] {
            let (from, to) = (map(pages(0..4)), map(pages(8..12)));
            // Only a part of the source is registered, which must not keep the whole from moving.
            [pages(1..2), to.clone()].iter().for_each(|range| self.assert_fresh_and_kept(range));
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | keep_source;
            // SAFETY: the area is the tests' own.
            let moved = unsafe { libc::mremap(from.start as _, len(&from), len(&to), flags, to.start) };
            assert_eq!(moved as u64, to.start);
            if keep_source == 0 {
                map(from);
            }
            [pages(1..2), to].iter().for_each(|range| self.assert_fresh_and_kept(range));
        }
    }

    /// The allocator unmaps and trims with its own lock held, on several threads at once.
    pub fn reallocated_buffers_are_not_stale(self) {
        // SAFETY: it only sets a threshold, which would otherwise rise until nothing is given back.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
        let reallocate = || {
            let mut buffer = Vec::<u64>::new();
            for kibibytes in [4, 100, 200, 900, 150, 8, 0].repeat(30) {
                buffer.shrink_to(kibibytes << 7);
                buffer.reserve_exact(kibibytes << 7);
                let start = buffer.as_mut_ptr() as u64;
                assert!(kibibytes == 0 || self.is_fresh(&(start..start + (kibibytes << 10) as u64)));
            }
        };
        thread::scope(|scope| [scope.spawn(reallocate), scope.spawn(reallocate)].map(drop));
        assert!(self.cache.stats().invalidations > 0);
    }

    pub fn a_heap_that_shrinks_and_grows_is_not_stale(self) {
        let step = len(&pages(0..4)) as isize;
        // SAFETY: only the main thread allocates from the break, and it is waiting for this test.
        let move_break = |by| unsafe { libc::sbrk(by) } as u64;
        let start = move_break(step);
        self.assert_fresh_and_kept(&(start..move_break(0)));
        // What is added to a watched heap is a mapping of its own, so this buffer spans two.
        for _ in 0..3 {
            move_break(step);
            self.assert_fresh_and_kept(&(start..move_break(0)));
            move_break(-step);
        }
    }

    pub fn a_truncated_file_is_not_stale(self) {
        let buffer = pages(0..2);
        for sharing in [libc::MAP_SHARED, libc::MAP_PRIVATE] {
            // SAFETY: the name ends with a zero.
            let file = unsafe { libc::memfd_create(c"truncated".as_ptr(), 0) };
            assert!(try_map(&buffer, sharing | libc::MAP_FIXED, file));
            for _ in 0..3 {
                // SAFETY: the file is ours.
                assert_eq!([0, len(&buffer)].map(|len| unsafe { libc::ftruncate(file, len as _) }), [0, 0]);
                assert!(self.is_fresh(&buffer) && !self.cache.keeps(buffer.clone()));
            }
        }
    }

    pub fn a_fork_leaves_parent_and_child_their_own_pages(self) {
        let (idle, busy) = (map(pages(0..2)), map(pages(4..6)));
        self.assert_fresh_and_kept(&idle);
        let held = self.pin(&busy);
        // SAFETY: the C library and the cache keep their locks usable in a child, which ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let passed = catch_unwind(AssertUnwindSafe(|| {
                drop(held);
                let own = Self::new();
                own.assert_fresh_and_kept(&idle);
                own.assert_fresh_and_kept(&map(idle));
            }));
            // SAFETY: see above.
            unsafe { libc::_exit(passed.is_err().into()) };
        }
        assert!(self.is_fresh(&idle));
        let mut status = -1;
        // SAFETY: the child is ours.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        assert!(self.is_fresh(&idle) && self.is_fresh(&busy));
        assert_eq!(self.registrations(), 2);
    }
}
