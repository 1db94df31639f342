//! A node's shared file, as one rank sees it, and how ranks tell that a peer is alive.
//!
//! Each rank holds a POSIX lock on one byte of the file. The kernel drops it when the process ends,
//! however it ends, and a forked child does not inherit it. Asking who holds the lock works across
//! PID namespaces, and gives the holder's process id as this process sees it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::process::Resource;
use unisono_core::{Envelope, Error, PeerState, Result};
use unisono_memory::{Access, Mapping};

use crate::layout::{CPU_WORDS, Control, Layout, Letter, Status, WINDOW};
use crate::ring::Ring;

/// Address space is free, so a heap is as large as any machine's memory.
const HEAP_BYTES: u64 = 1 << 44;
/// The longest wait for a process to finish ending.
const TEARDOWN: Duration = Duration::from_millis(800);

/// Makes the file. It has no name, so nothing is left behind, and it takes no room in `/dev/shm`.
pub fn create_file(layout: &Layout) -> Result<OwnedFd> {
    // Growing a file past the limit raises a signal that kills the process.
    let limit = rustix::process::getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    if limit < layout.heaps() {
        let cause = format!("the file size limit is {limit} bytes; raise it with `ulimit -f unlimited`");
        return Err(Error::system("create shared memory", cause));
    }
    let create = || {
        let file = rustix::fs::memfd_create("unisono", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::fchmod(&file, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
        rustix::fs::ftruncate(&file, limit.min(layout.heaps() + layout.ranks as u64 * HEAP_BYTES))?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        io::Result::Ok(file)
    };
    create().map_err(|cause| Error::system("create shared memory", cause))
}

/// The file as one process holds it, for all its ranks.
pub struct NodeFile {
    descriptor: OwnedFd,
    /// Closing any descriptor of a file drops all the process's locks on it, so they close together.
    duplicates: Mutex<Vec<OwnedFd>>,
    identity: (u64, u64),
    len: u64,
    mapping: Mapping,
    layout: Layout,
    process: u32,
    own_ranks: Mutex<Vec<usize>>,
}

static OPEN_FILES: Mutex<Vec<Weak<NodeFile>>> = Mutex::new(Vec::new());

impl NodeFile {
    fn adopt(descriptor: OwnedFd, layout: Layout) -> Result<Arc<Self>> {
        let stat =
            rustix::fs::fstat(&descriptor).map_err(|cause| Error::system("read shared memory", cause))?;
        let (identity, len) = ((stat.st_dev, stat.st_ino), stat.st_size as u64);
        let mut open = OPEN_FILES.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|file| file.strong_count() > 0);
        if let Some(file) = open.iter().filter_map(Weak::upgrade).find(|file| file.identity == identity) {
            file.duplicates.lock().unwrap_or_else(PoisonError::into_inner).push(descriptor);
            return Ok(file);
        }
        if len < layout.heaps() {
            return Err(Error::system("map shared memory", "the node's first rank sent too short a file"));
        }
        let mapping = Mapping::new(&descriptor, 0..layout.mapped_bytes(), Access::Write)?;
        let (duplicates, own_ranks, process) = (Mutex::default(), Mutex::default(), std::process::id());
        let file =
            Arc::new(Self { descriptor, duplicates, identity, len, mapping, layout, process, own_ranks });
        open.push(Arc::downgrade(&file));
        Ok(file)
    }

    /// False in a forked child, which must leave its parent's shared state alone.
    pub fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    /// The part of the file that holds all ranks' shared buffers.
    pub fn heaps(&self) -> Range<u64> {
        self.layout.heaps()..self.len
    }

    fn region(&self, rank: usize) -> *mut u8 {
        assert!(rank < self.layout.ranks);
        self.mapping.base().wrapping_add(rank * self.layout.region_bytes)
    }

    pub fn status(&self, rank: usize) -> &Status {
        // SAFETY: a region starts with its status, which is all atomics and lives as long as the mapping.
        unsafe { &*self.region(rank).cast() }
    }

    fn lock_call(&self, command: i32, rank: usize) -> io::Result<libc::flock> {
        let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
        let mut lock = libc::flock { l_type, l_whence, l_start: rank as i64, l_len: 1, l_pid: 0 };
        // SAFETY: both commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(self.descriptor.as_raw_fd(), command, &raw mut lock) } {
            0 => Ok(lock),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for NodeFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Tells peers that this process ends by its own choice, so that only those who need it fail.
extern "C" fn note_exit() {
    let Ok(open) = OPEN_FILES.try_lock() else { return };
    for file in open.iter().filter_map(Weak::upgrade).filter(|file| file.is_ours()) {
        for &rank in file.own_ranks.try_lock().as_deref().into_iter().flatten() {
            file.status(rank).farewell.fetch_max(Status::EXITING, Release);
        }
    }
}

/// One rank's place on its node. Ranks are numbered within the node here.
pub struct Node {
    pub file: Arc<NodeFile>,
    pub layout: Layout,
    pub me: usize,
}

impl Node {
    /// Maps the file, and shows that this rank is alive and which cores it may use.
    pub fn join(descriptor: OwnedFd, layout: Layout, me: usize) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function that lives as long as this library.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(note_exit) });
        let file = NodeFile::adopt(descriptor, layout)?;
        file.lock_call(libc::F_SETLK, me).map_err(|cause| Error::system("lock shared memory", cause))?;
        file.own_ranks.lock().unwrap_or_else(PoisonError::into_inner).push(me);
        if layout.ranks > 1 {
            let start = me * layout.region_bytes;
            file.mapping.populate(start..start + layout.spill(0));
        }
        let node = Self { file, layout, me };
        node.publish_cores();
        Ok(node)
    }

    pub fn region(&self, rank: usize) -> *mut u8 {
        self.file.region(rank)
    }

    pub fn status(&self, rank: usize) -> &Status {
        self.file.status(rank)
    }

    pub fn control(&self, sender: usize, receiver: usize) -> &Control {
        assert!(receiver < self.layout.ranks);
        // SAFETY: the layout puts a `Control`, which is all atomics, at this offset of every region.
        unsafe { &*self.region(sender).add(self.layout.ring(receiver)).cast() }
    }

    /// # Safety
    /// The ring does not outlive the node, and each end of it is made only once, by its own rank.
    pub unsafe fn ring(&self, sender: usize, receiver: usize) -> Ring<Letter> {
        let slots = self.region(sender).wrapping_add(self.layout.ring(receiver) + size_of::<Control>());
        // SAFETY: a new file is zeroed, the layout gives a power of two, and the rest is the caller's promise.
        unsafe { Ring::new(slots.cast(), self.layout.slots, &self.control(sender, receiver).released) }
    }

    /// The part of the file that a rank's shared buffers come from.
    pub fn heap(&self, rank: usize) -> Range<u64> {
        let each = (self.file.len - self.layout.heaps()) / self.layout.ranks as u64 / WINDOW * WINDOW;
        let start = self.layout.heaps() + rank as u64 * each;
        start..start + each
    }

    /// The process of a rank that is alive. It is zero if that is outside our PID namespace.
    pub fn process(&self, rank: usize) -> Option<i32> {
        // Unlike F_GETLK, this also reports the locks of other ranks in this process.
        match self.file.lock_call(libc::F_OFD_GETLK, rank) {
            Ok(lock) => (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid),
            // Not knowing is no proof of death.
            Err(_) => Some(0),
        }
    }

    /// A process that ends loses its memory before its lock. After a failed read of a rank's memory, this
    /// waits for the lock to go too, so that a death is reported as one.
    #[cold]
    pub fn await_death(&self, rank: usize) {
        let start = Instant::now();
        while self.process(rank).is_some() && start.elapsed() < TEARDOWN {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn inspect(&self, rank: usize) -> PeerState {
        let alive = self.process(rank).is_some();
        let status = self.status(rank);
        match status.farewell.load(Acquire) {
            Status::CLOSED => PeerState::Left,
            _ if alive => PeerState::Alive(status.last_call.read().map(Envelope::from_words)),
            Status::EXITING => PeerState::Left,
            _ => PeerState::Dead,
        }
    }

    /// Ranks for each core that they may use between them, at least 1. All ranks must have joined.
    pub fn crowding(&self) -> f64 {
        let statuses = || (0..self.layout.ranks).map(|rank| self.status(rank));
        let union = |word: usize| statuses().fold(0, |all, status| all | status.cpus[word].load(Relaxed));
        let allowed: u32 = (0..CPU_WORDS).map(|word| union(word).count_ones()).sum();
        let quota = statuses().map(|status| status.quota.load(Relaxed)).max().unwrap_or(u32::MAX);
        (self.layout.ranks as f64 / f64::from(allowed.min(quota).max(1))).max(1.0)
    }

    fn publish_cores(&self) {
        let status = self.status(self.me);
        let allowed = rustix::thread::sched_getaffinity(None).ok();
        for cpu in (0..CPU_WORDS * 64).filter(|&cpu| allowed.is_none_or(|set| set.is_set(cpu))) {
            status.cpus[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
        let usable = std::thread::available_parallelism().map_or(u32::MAX, |cores| cores.get() as u32);
        let is_limited = allowed.is_some_and(|set| usable < set.count());
        status.quota.store(if is_limited { usable } else { u32::MAX }, Relaxed);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.file.is_ours() {
            self.status(self.me).farewell.store(Status::CLOSED, Release);
        }
    }
}
