//! Keeps the executable's variables in a file that the node's other PEs can map, and out of a forked child's hands.

use std::cell::Cell;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::fs::{MemfdFlags, Mode, SealFlags};
use unisono::raw::check_file_size;

use super::pages::{Replica, Witness};
use super::segments::{Executable, file_bytes};

pub static EXECUTABLE: LazyLock<Executable> = LazyLock::new(Executable::find);

/// The file under the variables. `None` while they are private.
static BACKING: Mutex<Option<Backing>> = Mutex::new(None);

/// The program does not know of the descriptor, and so may close it, and open another of that number.
struct Backing {
    descriptor: RawFd,
    identity: (u64, u64),
}

/// Before `main`, no other thread writes the variables while they move.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    // SAFETY: the handlers take no arguments, and this library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    if is_loaded_with_the_program() || is_only_thread() {
        // If it fails, `file` tries again, and says why.
        create_file().and_then(|file| move_to(file, &mut lock())).ok();
    }
}

/// A descriptor of the file. The variables move now if they have not, or if the program has closed ours.
pub fn file() -> io::Result<OwnedFd> {
    let mut backing = lock();
    if backing.as_ref().and_then(Backing::file).is_none() {
        let file = create_file()?;
        if !is_only_thread() {
            return Err(io::Error::other(
                "the program has other threads, and it has forked, closed descriptors or loaded this library late; \
                 call shmem_init before starting threads",
            ));
        }
        move_to(file, &mut backing)?;
    }
    backing.as_ref().and_then(Backing::file).expect("it is shared").try_clone_to_owned()
}

fn lock() -> MutexGuard<'static, Option<Backing>> {
    BACKING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Backing {
    fn file(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the number is only asked about, unless it proves to be our file's.
        let file = unsafe { BorrowedFd::borrow_raw(self.descriptor) };
        identity(file).is_ok_and(|found| found == self.identity).then_some(file)
    }

    fn witness(&self) -> Witness<'_> {
        self.file().map_or_else(Witness::of_shared_pages, Witness::Holes)
    }
}

fn identity(file: BorrowedFd<'_>) -> io::Result<(u64, u64)> {
    Ok(rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino))?)
}

/// What `dlopen` loads joins the program's scope only after its constructors have run.
fn is_loaded_with_the_program() -> bool {
    // SAFETY: a null name gives the program's handle, and the symbol is only looked for.
    unsafe { !libc::dlsym(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY), c"shmem_init".as_ptr()).is_null() }
}

fn is_only_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

fn create_file() -> io::Result<OwnedFd> {
    let bytes = file_bytes(&EXECUTABLE.segments);
    check_file_size(bytes)?;
    let file = rustix::fs::memfd_create("unisono-statics", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::ftruncate(&file, bytes)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    // Were it to keep the number of a closed standard stream, printing would overwrite the variables.
    Ok(rustix::io::fcntl_dupfd_cloexec(&file, 3)?)
}

fn replicas(file: Option<BorrowedFd<'_>>) -> io::Result<Vec<Replica>> {
    EXECUTABLE.segments.iter().map(|segment| Replica::new(segment, file)).collect()
}

/// Moves the variables to a new file. No other thread is writing them.
fn move_to(file: OwnedFd, backing: &mut Option<Backing>) -> io::Result<()> {
    let (replicas, identity) = (replicas(Some(file.as_fd()))?, identity(file.as_fd())?);
    let witness = backing.as_ref().map_or_else(Witness::of_private_pages, Backing::witness);
    let _quiet = SignalsBlocked::new();
    for replica in replicas {
        replica.fill(&witness);
        // SAFETY: neither another thread nor a signal handler runs meanwhile.
        unsafe { replica.install() }.unwrap_or_else(|cause| give_up("move", &cause));
    }
    *backing = Some(Backing { descriptor: file.into_raw_fd(), identity });
    Ok(())
}

/// While it lasts, no signal handler runs on this thread. It holds the mask to go back to.
struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    fn new() -> Self {
        let [mut all, mut before] = [MaybeUninit::zeroed(); 2];
        // SAFETY: zeros are a set, and the pointers are valid.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
    }
}

/// Ends a process whose variables are gone, or are its parent's.
fn give_up(action: &str, cause: &io::Error) -> ! {
    writeln!(io::stderr(), "unisono: error: cannot {action} the program's static variables: {cause}").ok();
    // SAFETY: it runs none of the program's code.
    unsafe { libc::_exit(1) }
}

/// What a thread holds across its fork.
struct Fork {
    backing: MutexGuard<'static, Option<Backing>>,
    /// The child's variables. The parent may write its own as soon as the child exists, so they are copied first.
    replicas: io::Result<Vec<Replica>>,
    /// Until the child has its copy, a handler of its would write the parent's variables. This is dropped last.
    quiet: SignalsBlocked,
}

thread_local! {
    /// Having no destructor, it also serves a thread that is ending.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    // The first use of a thread's variable may allocate.
    FORK.with(|fork| {
        let (quiet, backing) = (SignalsBlocked::new(), lock());
        let replicas = backing.as_ref().map_or(Ok(Vec::new()), |shared| {
            let witness = shared.witness();
            replicas(None).inspect(|replicas| replicas.iter().for_each(|replica| replica.fill(&witness)))
        });
        fork.set(Some(ManuallyDrop::new(Fork { backing, replicas, quiet })));
    });
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(Fork { mut backing, replicas, quiet }) = FORK.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    // SAFETY: this is the child's only thread, and none of the program's code has run in it.
    let installed =
        replicas.and_then(|all| all.into_iter().try_for_each(|replica| unsafe { replica.install() }));
    installed.unwrap_or_else(|cause| give_up("give a forked child its copy of", &cause));
    if let Some(parents) = backing.take().filter(|parents| parents.file().is_some()) {
        // SAFETY: the descriptor is ours, and nothing else knows of it.
        drop(unsafe { OwnedFd::from_raw_fd(parents.descriptor) });
    }
    drop((backing, quiet));
}
